package pagestore

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/page"
)

// Flush brings the sink up to the last record added, and empties the store.
// It syncs nothing.
func (s *Store) Flush(ctx context.Context) error {
	if err := s.Drain(ctx); err != nil {
		return err
	}
	return s.flush(ctx, false)
}

// flush is told if the store is merely full, since many of the pages will then be wanted again.
func (s *Store) flush(ctx context.Context, full bool) error {
	if err := s.quiesce(); err != nil {
		return err
	}
	if s.forks.len() > 0 {
		if err := s.cfg.BeforeWrite(ctx); err != nil {
			return err
		}
	}
	if s.cfg.Base != nil {
		if err := s.cfg.Base.Merge(ctx, &Overlay{store: s}); err != nil {
			return err
		}
	}
	forks := s.forks.sorted()
	if err := s.replaceUnprotected(ctx, forks); err != nil {
		return err
	}
	for _, f := range forks {
		if err := s.write(ctx, f, f.entries, full); err != nil {
			return err
		}
	}
	if err := s.drainFlushers(); err != nil {
		return err
	}
	if err := s.recordFreeSpace(ctx, forks); err != nil {
		return err
	}
	for _, f := range s.forks.byKey {
		if f.entries, f.freeSpace = nil, nil; f.missingLSN == 0 {
			s.forks.remove(f)
		}
	}
	s.table.reset()
	s.arena.reset()
	s.behind.queue = s.behind.queue[:0]
	return nil
}

// quiesce waits until no other goroutine uses a frame.
func (s *Store) quiesce() error { return cmp.Or(s.drainWorkers(), s.drainFlushers()) }

// write hands the dirty ones among some of f's entries to the flushers, in order.
func (s *Store) write(ctx context.Context, f *fork, ids []int32, wantedAgain bool) error {
	if err := s.materialise(ctx, f); err != nil {
		return err
	}
	entries := s.table.entries
	// With the block beside the id, sorting need not look at the entries.
	s.order = slices.Grow(s.order[:0], len(ids))
	for _, id := range ids {
		if e := &entries[id]; e.flags&dirty != 0 {
			s.order = append(s.order, uint64(e.block)<<32|uint64(id))
		}
	}
	slices.Sort(s.order)
	full := page.Number(s.cfg.Control.SegmentBlocks)
	var j *job
	for _, key := range s.order {
		id := int32(key)
		e := &entries[id]
		if j != nil && (len(j.pages) == s.flushers.jobPages || j.pages[0].block/full != e.block/full) {
			if err := s.submit(j); err != nil {
				return err
			}
			j = nil
		}
		if j == nil {
			j = s.flushers.newJob()
			j.ctx, j.fork, j.wantedAgain, j.withoutImages = ctx, f, wantedAgain, s.tearable
		}
		j.pages, e.flags = append(j.pages, s.jobPage(id)), e.flags&^dirty|beingWritten
	}
	if j == nil {
		return nil
	}
	return s.submit(j)
}

func (s *Store) jobPage(id int32) jobPage {
	e := &s.table.entries[id]
	p := jobPage{entry: id, block: e.block, pending: e.pending, tracked: e.flags&tracksFreeSpace != 0}
	if e.frame != noFrame {
		p.page, p.deferred = s.arena.page(e.frame), s.arena.deferred(e.frame)[:e.deferred]
	}
	return p
}

func (fl *flushers) newJob() *job {
	n := len(fl.idle)
	if n == 0 {
		return &job{}
	}
	j := fl.idle[n-1]
	fl.idle, j.pages = fl.idle[:n-1], j.pages[:0]
	return j
}

// submit hands a job to the flushers, first waiting for one if they have enough.
func (s *Store) submit(j *job) error {
	if s.flushers.out == cap(s.flushers.done) {
		if err := s.reap(<-s.flushers.done); err != nil {
			return err
		}
	}
	s.flushers.out++
	s.flushers.todo <- j
	return nil
}

// reap takes a finished job back.
func (s *Store) reap(j *job) error {
	s.flushers.out--
	s.flushers.idle = append(s.flushers.idle, j)
	if j.err == nil {
		s.account(j)
	}
	return j.err
}

// account notes what became of a job's pages, and frees their frames.
func (s *Store) account(j *job) {
	for i := range j.pages {
		p := &j.pages[i]
		s.arena.forget(&s.table.entries[p.entry])
		if p.missing != 0 {
			j.fork.miss(p.block, p.missing)
			continue
		}
		s.written++
		if p.tracked {
			j.fork.freeSpace = append(j.fork.freeSpace, fsm.Entry{Block: p.block, Category: p.category})
		}
	}
}

func (s *Store) drainFlushers() (err error) {
	for s.flushers.out > 0 {
		err = cmp.Or(err, s.reap(<-s.flushers.done))
	}
	return err
}
