package pagestore

import (
	"cmp"
	"errors"
	"sync"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const (
	// Retain is how far behind the newest record the workers may still be
	// using the bytes of another.
	Retain = rounds * roundBytes

	rounds       = 8
	roundBytes   = 512 << 10
	roundRecords = 4096

	// framesPerShard gives each huge page of the arena to one shard, so
	// that only one core waits for the kernel to supply it.
	framesPerShard = 256
	shardsPerJob   = 2
)

// task is one reference of a round's record, and the frame that it changes.
type task struct {
	frame    frame
	record   int32
	deferred uint16 // to apply first
	block    uint8
	whole    bool // the page's old content does not matter
}

// round is the changes to frames in a short stretch of WAL. The records point
// into the reader's buffers.
type round struct {
	start   wal.LSN
	records []wal.Record
	blocks  []wal.Block
	batches []batch // one a shard
	left    int     // batches yet to run
}

// A shard is the frames whose batches run in order.
type shard struct {
	next uint32 // the round whose batch runs next
	busy bool
}

// batch is one shard's part of a round.
type batch struct {
	tasks   []task
	missing []missingPage
	err     error
	touched byte
	_       [64]byte // keeps the next batch off these cache lines
}

type missingPage struct {
	key   effect.ForkID
	block page.Number
	lsn   wal.LSN
}

// A workerPool gathers changes to frames in rounds, and runs their batches. A shard's
// batches run in order and one at a time, which keeps a frame's changes in order, but
// any worker may take any shard. The store's own goroutine is a worker whenever it
// would otherwise wait, so no core idles while there is work.
type workerPool struct {
	ring     [rounds]round
	current  uint32 // the number of the round being filled
	finished uint32 // every round before this one is done
	missing  []missingPage
	arena    *arena
	applier  *applier // of the store's goroutine

	mu       sync.Mutex
	work     sync.Cond // a shard may have become free
	progress sync.Cond // a batch is done
	handed   uint32    // every round before this one has been handed out
	shards   []shard
	stopping bool
	running  sync.WaitGroup
}

// startWorkers counts the caller's goroutine, which uses ap, as one of the jobs.
func startWorkers(cfg *Config, ap *applier, a *arena) *workerPool {
	w := &workerPool{arena: a, applier: ap, shards: make([]shard, shardsPerJob*cfg.Jobs)}
	for i := range w.ring {
		w.ring[i].batches = make([]batch, len(w.shards))
	}
	w.work.L, w.progress.L = &w.mu, &w.mu
	for range cfg.Jobs - 1 {
		w.running.Go(func() {
			own := newApplier(cfg)
			w.mu.Lock()
			defer w.mu.Unlock()
			for !w.stopping {
				if !w.runOne(own) {
					w.work.Wait()
				}
			}
		})
	}
	return w
}

func (b *batch) run(ap *applier, a *arena, records []wal.Record) {
	for i, t := range b.tasks {
		if i%touchAhead == 0 {
			b.touched = touch(a, b.tasks[i:min(i+touchAhead, len(b.tasks))])
		}
		rec, p := &records[t.record], a.page(t.frame)
		blk := &rec.Blocks[t.block]
		missing, err := ap.catchUp(a.deferred(t.frame)[:t.deferred], p)
		if err == nil {
			_, err = ap.apply(rec, blk, p)
		}
		switch {
		case err == nil:
		case errors.Is(err, rmgr.ErrNewPage):
			b.missing = append(b.missing, missingPage{effect.ForkOf(blk), blk.Number, cmp.Or(missing, rec.LSN)})
		default:
			b.err = err
			return
		}
	}
}

const touchAhead = 8

// touch loads the header and line pointers of the next tasks' pages, so that
// the processor waits for them together and not in turn. The result only keeps
// the compiler from dropping the loads.
func touch(a *arena, tasks []task) (sum byte) {
	for _, t := range tasks {
		if p := a.page(t.frame); !t.whole {
			sum += p[0] + p[64] + p[128] + p[192]
		}
	}
	return sum
}

// queue adds a task for rec to the current round, whose number it returns.
// queued remembers the record's place for its other references.
func (w *workerPool) queue(rec *wal.Record, t task, queued *int32) uint32 {
	r := &w.ring[w.current%rounds]
	if *queued < 0 {
		*queued = int32(len(r.records))
		r.records, r.blocks = appendRecord(r.records, r.blocks, rec)
	}
	t.record = *queued
	b := &r.batches[uint32(t.frame)/framesPerShard%uint32(len(r.batches))]
	b.tasks = append(b.tasks, t)
	return w.current
}

// done reports whether the round with that number has been applied.
func (w *workerPool) done(round uint32) bool { return round-w.finished > w.current-w.finished }

// due reports whether the current round is full, with WAL read up to end.
func (w *workerPool) due(end wal.LSN) bool {
	r := &w.ring[w.current%rounds]
	return end-r.start >= roundBytes || len(r.records) >= roundRecords
}

// dispatch hands the current round out, and waits for those whose records
// could expire before the next one is due.
func (w *workerPool) dispatch(end wal.LSN) error {
	r := &w.ring[w.current%rounds]
	r.left = len(r.batches)
	w.mu.Lock()
	w.handed++
	w.mu.Unlock()
	w.work.Broadcast()
	w.current++
	var err error
	for w.finished != w.current && (w.current-w.finished == rounds || end-w.ring[w.finished%rounds].start > Retain-roundBytes) {
		err = cmp.Or(err, w.finishOldest())
	}
	w.ring[w.current%rounds].start = end
	return err
}

func (w *workerPool) finishOldest() (err error) {
	r := &w.ring[w.finished%rounds]
	w.await(r)
	for i := range r.batches {
		b := &r.batches[i]
		err, w.missing = cmp.Or(err, b.err), append(w.missing, b.missing...)
		b.tasks, b.missing, b.err = b.tasks[:0], b.missing[:0], nil
	}
	r.records, r.blocks = r.records[:0], r.blocks[:0]
	w.finished++
	return err
}

func (w *workerPool) drain() error {
	var err error
	if r := &w.ring[w.current%rounds]; len(r.records) > 0 {
		err = w.dispatch(r.records[len(r.records)-1].End)
	}
	for w.finished != w.current {
		err = cmp.Or(err, w.finishOldest())
	}
	return err
}

// stop returns once no batch is running.
func (w *workerPool) stop() {
	w.mu.Lock()
	w.stopping = true
	w.mu.Unlock()
	w.work.Broadcast()
	w.running.Wait()
}

// runOne runs a batch of the free shard that is furthest behind, and reports
// whether there was one. The caller holds w.mu, which is released meanwhile.
func (w *workerPool) runOne(ap *applier) bool {
	var s *shard
	var b *batch
	for i := range w.shards {
		if o := &w.shards[i]; !o.busy && o.next != w.handed && (s == nil || w.handed-o.next > w.handed-s.next) {
			s, b = o, &w.ring[o.next%rounds].batches[i]
		}
	}
	if s == nil {
		return false
	}
	r := &w.ring[s.next%rounds]
	if len(b.tasks) > 0 {
		s.busy = true
		w.mu.Unlock()
		b.run(ap, w.arena, r.records)
		w.mu.Lock()
	}
	s.next, s.busy = s.next+1, false
	if r.left--; r.left == 0 {
		w.progress.Signal()
	}
	return true
}

// await works until r is done. When no batch is free it warms the arena.
func (w *workerPool) await(r *round) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for r.left > 0 {
		if w.runOne(w.applier) {
			w.work.Signal() // for the rest of that shard
			continue
		}
		w.mu.Unlock()
		busy := w.arena.warm()
		w.mu.Lock()
		if !busy && r.left > 0 {
			w.progress.Wait()
		}
	}
}
