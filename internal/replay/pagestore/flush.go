package pagestore

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/sys/cpucache"
	"github.com/pgahead/pgahead/page"
)

// Flush brings the sink up to the last record added, and empties the store.
// It syncs nothing.
func (s *Store) Flush(ctx context.Context) error {
	return s.flush(ctx, false)
}

// flush is told if the store is merely full. It then spills if it can, and otherwise
// expects that many of the pages will be wanted again.
func (s *Store) flush(ctx context.Context, full bool) (err error) {
	if err := s.Drain(); err != nil {
		return err
	}
	if err := cmp.Or(s.writeReleased(ctx), s.drainFlushers()); err != nil {
		return err
	}
	if s.forks.len() > 0 {
		if err := s.cfg.BeforeWrite(ctx); err != nil {
			return err
		}
	}
	forks, o, onlySpill := s.forks.sorted(), &Overlay{store: s}, full && s.maySpill()
	if onlySpill || s.spills.count > 0 {
		err = s.spill(ctx, forks)
	}
	if err == nil && !onlySpill && s.spills.count == 0 {
		err = o.mergeBase(ctx)
	}
	if err == nil {
		err = s.writeAll(ctx, forks, full)
	}
	if err == nil && !onlySpill && s.spills.count > 0 {
		err = s.mergeSpills(ctx, o, forks)
	}
	if err == nil {
		err = s.recordFreeSpace(ctx, forks)
	}
	for _, f := range s.forks.byKey {
		if f.shards, f.released, f.freeSpace = 0, false, nil; f.missingLSN == 0 && len(f.stretches) == 0 {
			s.forks.remove(f)
		}
	}
	s.empty()
	return err
}

// writeAll writes the dirty pages that are in memory.
func (s *Store) writeAll(ctx context.Context, forks []*fork, wantedAgain bool) error {
	if err := s.replaceUnprotected(ctx, forks); err != nil {
		return err
	}
	for _, f := range forks {
		if err := s.write(ctx, f, wantedAgain); err != nil {
			return err
		}
	}
	return s.drainFlushers()
}

// mergeSpills writes the spilled pages, and uses the arena's memory to do so.
func (s *Store) mergeSpills(ctx context.Context, o *Overlay, forks []*fork) error {
	if s.cfg.Base != nil {
		o.Buffers = s.arena.split(2*int(s.spills.stretchPages)*page.Size, cap(s.flushers.buffers))
	}
	if err := o.mergeBase(ctx); err != nil {
		return err
	}
	if err := o.writeSpilled(ctx, forks); err != nil {
		return err
	}
	for _, f := range forks {
		f.stretches = nil
	}
	return s.emptySpills()
}

func (s *Store) emptySpills() error {
	if s.spills.count == 0 {
		return nil
	}
	s.spills.count = 0
	s.spills.bytes.Store(0)
	s.spills.cost.Store(0)
	return s.cfg.Spill.Empty()
}

// write hands f's dirty pages to the flushers, in order.
func (s *Store) write(ctx context.Context, f *fork, wantedAgain bool) error {
	s.order = s.order[:0]
	s.appendDirty(f)
	creates := s.fitsOneWrite(f)
	if creates {
		f.exists, f.onDisk = true, f.size
	} else if err := s.materialise(ctx, f); err != nil {
		return err
	}
	return s.submitAll(job{ctx: ctx, fork: f, creates: creates, wantedAgain: wantedAgain}, func(i int) jobPage {
		cpucache.Claim(&s.entries[int32(s.order[min(i+16, len(s.order)-1)])])
		return s.arena.detach(&s.entries[int32(s.order[i])])
	})
}

// submitAll makes jobs like model of the pages of s.order, which take gives up.
func (s *Store) submitAll(model job, take func(i int) jobPage) error {
	full := page.Number(s.cfg.Control.SegmentBlocks)
	var j *job
	for i := range s.order {
		p := take(i)
		if j != nil && (len(j.pages) == s.flushers.jobPages || j.pages[0].block/full != p.block/full) {
			if err := s.submit(j); err != nil {
				return err
			}
			j = nil
		}
		if j == nil {
			j = s.flushers.newJob()
			model.pages, model.withoutImages = j.pages, s.tearable
			*j = model
		}
		j.pages = append(j.pages, p)
	}
	if j == nil {
		return nil
	}
	return s.submit(j)
}

// fitsOneWrite reports whether f is a new fork that one flusher can make from s.order.
func (s *Store) fitsOneWrite(f *fork) bool {
	pages := len(s.order)
	return !f.exists && !s.cfg.Lazy && pages > 0 && pages == int(f.size) && pages <= min(s.flushers.jobPages, int(s.cfg.Control.SegmentBlocks)) &&
		!slices.ContainsFunc(s.order, func(key uint64) bool { return s.entries[int32(key)].frame == noFrame })
}

// appendDirty appends f's dirty entries to s.order, by their blocks.
// With the block beside the id, sorting need not look at the entries.
func (s *Store) appendDirty(f *fork) {
	first := len(s.order)
	for id, e := range s.pagesOf(f) {
		if e.flags&dirty != 0 {
			s.order = append(s.order, uint64(e.block)<<32|uint64(id))
		}
	}
	slices.Sort(s.order[first:])
}

func blockOf(key uint64) page.Number { return page.Number(key >> 32) }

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
	j.fork.writing++
	s.flushers.todo <- j
	return nil
}

// reap takes a finished job back.
func (s *Store) reap(j *job) error {
	s.flushers.out--
	j.fork.writing--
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
		if p.frame != noFrame {
			s.arena.free = append(s.arena.free, p.frame)
		}
		s.noteWritten(j.fork, p)
	}
}

func (s *Store) noteWritten(f *fork, p *jobPage) {
	if p.missing != 0 {
		f.miss(p.block, p.missing)
		return
	}
	s.written++
	if p.tracked {
		f.freeSpace = append(f.freeSpace, fsm.Entry{Block: p.block, Category: p.category})
	}
}

func (s *Store) drainFlushers() (err error) {
	for s.flushers.out > 0 {
		err = cmp.Or(err, s.reap(<-s.flushers.done))
	}
	return err
}
