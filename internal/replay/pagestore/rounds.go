package pagestore

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pgahead/pgahead/internal/sys/cpucache"
	"github.com/pgahead/pgahead/internal/sys/stage"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const (
	rounds        = 8 // in flight at once
	minRoundBytes = 512 << 10
	bytesPerTask  = 128 // a round of smaller records is shorter
)

// Retain is how far behind the newest record a store with so much memory and so many
// jobs may still be using the bytes of another.
func Retain(memory int64, jobs int) int {
	return rounds * max(minRoundBytes, int(min(int64(min(jobs, maxShards))<<17, memory/32/rounds)))
}

// round is the tasks that come from a short stretch of WAL.
type round struct {
	start   wal.LSN
	tasks   int
	changes []change // that nobody else keeps
	batches []batch  // one a shard
	left    atomic.Int32
	done    chan struct{}
}

// A cut is a truncation that the shards may not have reached. It excuses the pages that
// they will find missing until they do.
type cut struct {
	fork  uint32
	from  page.Number
	lsn   wal.LSN
	round uint32
}

// A pipeline gathers tasks in rounds, and hands each shard its batch. Every shard has a
// goroutine and a queue of its own, so that they never wait for each other.
type pipeline struct {
	ring       [rounds]round
	roundBytes wal.LSN
	end        wal.LSN // of the last record
	current    uint32  // the number of the round being filled
	finished   uint32  // every round before this one is done
	queues     []chan *batch
	cuts       []cut
	err        error // the first from any batch
	running    sync.WaitGroup
}

// start has the caller's goroutine run the batches itself if there is one job.
func (p *pipeline) start(cfg *Config, shards []quota) {
	p.roundBytes = wal.LSN(Retain(cfg.Memory, cfg.Jobs) / rounds)
	for i := range p.ring {
		p.ring[i].batches, p.ring[i].done = make([]batch, len(shards)), make(chan struct{}, 1)
	}
	if cfg.Jobs == 1 {
		return
	}
	for i := range shards {
		queue, sh := make(chan *batch, rounds), shards[i].shard
		p.queues = append(p.queues, queue)
		p.running.Go(func() {
			stage.Apply.Enter()
			for b := range queue {
				sh.run(b)
			}
		})
	}
}

// stop returns once no batch is running.
func (p *pipeline) stop() {
	for _, queue := range p.queues {
		close(queue)
	}
	p.running.Wait()
}

func (p *pipeline) filling() *round { return &p.ring[p.current%rounds] }

// due reports whether the current round is full.
func (p *pipeline) due() bool {
	r := p.filling()
	return p.end-r.start >= p.roundBytes || r.tasks >= int(p.roundBytes/bytesPerTask)
}

// done reports whether the round with that number has been finished.
func (p *pipeline) done(round uint32) bool { return round-p.finished > p.current-p.finished }

// keep copies a change, to last as long as the current round.
func (p *pipeline) keep(c change) *change {
	r := p.filling()
	r.changes = append(r.changes, c)
	return &r.changes[len(r.changes)-1]
}

// queue adds a task to the current round, and returns its batch.
func (p *pipeline) queue(q *quota, t task) *batch {
	r := p.filling()
	b := &r.batches[q.number]
	if n := len(b.tasks) + 16; n%4 == 0 && n < cap(b.tasks) { // the shard's core has had this memory last
		cpucache.Claim(&b.tasks[:n+1][n])
	}
	r.tasks, b.tasks = r.tasks+1, append(b.tasks, t)
	return b
}

// ask queues a task that comes from no record.
func (p *pipeline) ask(q *quota, do action, f *fork, block page.Number) {
	p.queue(q, task{p.keep(change{action: do, block: block}), f.id, noFrame})
}

// dispatch hands the current round out. It takes back those that are done, and waits for
// those whose records could expire before the next one is due.
func (s *Store) dispatch() error {
	p := &s.pipeline
	r := p.filling()
	r.left.Store(1)
	for i := range r.batches {
		b := &r.batches[i]
		if len(b.tasks) == 0 {
			continue
		}
		b.round, b.number = r, uint8(p.current)
		if r.left.Add(1); p.queues == nil {
			s.shards[i].shard.run(b)
		} else {
			p.queues[i] <- b
		}
	}
	r.leave()
	for p.current++; p.finished != p.current; s.finishOldest() {
		oldest := &p.ring[p.finished%rounds]
		if len(oldest.done) == 0 && p.current-p.finished < rounds && p.end-oldest.start <= (rounds-1)*p.roundBytes {
			break
		}
	}
	p.filling().start = p.end
	return p.err
}

func (r *round) leave() {
	if r.left.Add(-1) == 0 {
		r.done <- struct{}{}
	}
}

// finishOldest waits for a round that has been handed out, and takes in its results.
func (s *Store) finishOldest() {
	p := &s.pipeline
	r := &p.ring[p.finished%rounds]
	<-r.done
	for i := range r.batches {
		b := &r.batches[i]
		if len(b.tasks) == 0 {
			continue
		}
		p.err = cmp.Or(p.err, b.err)
		s.shards[i].entries += b.promisedEntries - b.addedEntries
		s.arena.promised -= b.promisedBytes
		s.arena.free = append(s.arena.free, b.freed...)
		s.behind.released = append(s.behind.released, b.released...)
		s.hot = append(s.hot, b.hot...)
		for _, m := range b.missing {
			excuses := func(c cut) bool { return c.fork == m.fork && m.block >= c.from && m.lsn < c.lsn }
			if f := s.forks.byID[m.fork]; f != nil && !slices.ContainsFunc(p.cuts, excuses) {
				f.miss(m.block, m.lsn)
			}
		}
		if b.reset(); cap(b.tasks) > 8*int(p.roundBytes)/bytesPerTask/len(r.batches) { // a hot page has had the round to itself
			b.tasks = nil
		}
	}
	r.tasks, r.changes = 0, r.changes[:0]
	for len(p.cuts) > 0 && p.cuts[0].round == p.finished {
		p.cuts = p.cuts[1:]
	}
	p.finished++
}

// finishRound returns once the round with that number is done.
func (s *Store) finishRound(round uint32) error {
	p := &s.pipeline
	if round == p.current && p.filling().tasks > 0 {
		_ = s.dispatch() // the error is kept
	}
	for !p.done(round) && p.finished != p.current {
		s.finishOldest()
	}
	return p.err
}

// Drain waits until every record has been applied or copied, so that none is in use.
func (s *Store) Drain() error { return s.finishRound(s.pipeline.current) }
