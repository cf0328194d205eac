package pagestore

import (
	"context"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/sys/cpucache"
	"github.com/pgahead/pgahead/internal/sys/stage"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// minFlusherBytes is the least memory for the pages that one flusher reads.
const minFlusherBytes = 16 * page.Size

// job is some pages of one segment, in order, to be finished and written.
type job struct {
	ctx                                 context.Context
	fork                                *fork // a flusher reads only its key
	pages                               []jobPage
	creates, wantedAgain, withoutImages bool // for the Run

	err error
}

type jobPage struct {
	block    page.Number
	frame    frame // with none, the page must be read
	deferred uint16
	pending  pending
	tracked  bool

	category uint8
	missing  wal.LSN
}

// flushers carry jobs out. There are more of them than cores, so that some wait
// for the disk while others compute.
type flushers struct {
	todo, done chan *job
	out        int // jobs handed out and not yet taken back
	idle       []*job
	jobPages   int
	staging    *aio.Arena
	buffers    chan []byte // the flushers' memory, for other work while they have no job
	running    sync.WaitGroup
}

type flusher struct {
	cfg     *Config
	arena   *arena
	cores   chan struct{}
	staging []byte // a page for each of a job's, and one for the gaps
	applier *applier
	run     Run
}

func startFlushers(cfg *Config, a *arena, memory int64) (*flushers, error) {
	count := min(2*cfg.Jobs+4, int(memory/minFlusherBytes))
	fl := &flushers{todo: make(chan *job, count), done: make(chan *job, 2*count), buffers: make(chan []byte, count)}
	fl.jobPages = min(aio.LargestCombineLimit/page.Size, int(memory)/count/page.Size-1)
	each := (fl.jobPages + 1) * page.Size
	var err error
	if fl.staging, err = aio.NewArena(count * each); err != nil {
		return nil, err
	}
	cores := make(chan struct{}, cfg.Jobs)
	for i := range count {
		one := &flusher{cfg: cfg, arena: a, applier: newApplier(cfg), cores: cores, staging: fl.staging.Bytes()[i*each:][:each:each]}
		fl.buffers <- one.staging
		fl.running.Go(func() {
			stage.Write.Enter()
			for j := range fl.todo {
				j.err = one.carryOut(j)
				fl.done <- j
			}
		})
	}
	return fl, nil
}

func (fl *flushers) stop() error {
	close(fl.todo)
	fl.running.Wait()
	return fl.staging.Close()
}

func (fl *flusher) carryOut(j *job) (err error) {
	r := &fl.run
	r.reset(j.fork.key)
	r.Spare, r.WantedAgain, r.WithoutImages = (*page.Page)(fl.staging), j.wantedAgain, j.withoutImages
	r.Creates = j.creates
	for i := range j.pages {
		if p := &j.pages[i]; p.frame == noFrame {
			r.add(p.block, fl.staged(i))
		}
	}
	if len(r.Blocks) > 0 {
		err = fl.cfg.Source.Read(j.ctx, r)
	}
	if err == nil {
		err = fl.finishPages(j)
	}
	if err != nil || len(r.Blocks) == 0 {
		return err
	}
	return fl.cfg.Sink.Write(j.ctx, r)
}

// staged is the place of a job's page i. Frames are copied there too, since a
// device takes one stretch of memory faster than many scattered pages.
func (fl *flusher) staged(i int) *page.Page { return pageAt(fl.staging, i+1) }

// finishPages applies the pending and deferred records, sets the checksums, and leaves
// the pages to write in fl.run.
func (fl *flusher) finishPages(j *job) error {
	fl.cores <- struct{}{}
	defer func() { <-fl.cores }()
	fl.run.reset(j.fork.key)
	for i := range j.pages {
		p, staged := &j.pages[i], fl.staged(i)
		if next := j.pages[i+1:]; len(next) > 0 && next[0].frame != noFrame {
			cpucache.FetchAll(fl.arena.deferred(next[0].frame)[:next[0].deferred])
			cpucache.FetchAll(fl.arena.page(next[0].frame)[:1024]) // the processor follows on by itself
		}
		if write, err := fl.applier.finish(fl.cfg, fl.arena, j.fork.key, p, staged); err != nil {
			return err
		} else if write {
			fl.run.add(p.block, staged)
		}
	}
	return nil
}

// finish makes a page's last state in staged, which holds the old one unless the page
// has a frame. It reports whether there is anything to write.
func (ap *applier) finish(cfg *Config, a *arena, id effect.ForkID, p *jobPage, staged *page.Page) (write bool, err error) {
	if p.frame != noFrame {
		*staged = *a.page(p.frame)
		p.missing, err = ap.catchUp(a.deferred(p.frame)[:p.deferred], staged)
	} else if err = cfg.verify(id, p.block, staged); err == nil {
		p.missing, err = a.replay(ap, p.pending, staged)
	} else if cfg.tolerates(err) {
		p.tracked = false
		return false, nil
	}
	if err != nil || p.missing != 0 && p.frame == noFrame { // the source has the empty page already
		return false, err
	}
	if p.tracked {
		p.category = fsm.Category(staged)
	}
	cfg.seal(p.block, staged)
	return true, nil
}
