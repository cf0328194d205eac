package pagestore

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgahead/pgahead/page"
)

// A page is written early if it was built from nothing as one of a streak of
// near neighbours, and nothing has touched it for a while. That is a bulk load
// or an index build, which does not come back. A wrong guess costs one read and
// one write, once.
const (
	nearBlocks  = 64
	minStreak   = 256
	quietRounds = 2 * rounds
	behindPages = 1024 // written in one go
)

type forkPage struct {
	fork  uint32
	block page.Number
}

// A releasedPage has left its shard, with its frame.
type releasedPage struct {
	fork uint32
	jobPage
}

// behind is the pages on their way to being written early.
type behind struct {
	queue    []forkPage // that may be, oldest first
	released []releasedPage
}

// inStreak sees each page that is overwritten, and reports whether it may be written early.
func (s *Store) inStreak(f *fork, block page.Number) bool {
	if block == f.lastFresh { // as a sequence is
		return false
	} else if block-f.lastFresh+nearBlocks <= 2*nearBlocks {
		f.streak++
	} else {
		f.streak /= 2 // an index build returns to an inner page now and then
	}
	if f.lastFresh = block; f.streak < minStreak || s.cfg.Lazy || s.held(f, block) {
		return false
	}
	f.streak = min(f.streak, 64*minStreak)
	s.behind.queue = append(s.behind.queue, forkPage{f.id, block})
	return true
}

// writeBehind runs between rounds.
func (s *Store) writeBehind(ctx context.Context) error {
	for len(s.flushers.done) > 0 {
		if err := s.reap(<-s.flushers.done); err != nil {
			return err
		}
	}
	b := &s.behind
	if len(b.released) > 0 {
		if used := s.spills.bytes.Load(); used > 0 && !s.cfg.Spill.Fits(used, 0) { // the relations need the space
			return s.flush(ctx, true)
		}
		if err := s.writeReleased(ctx); err != nil {
			return err
		}
	}
	for len(b.queue) >= behindPages+quietRounds*int(s.pipeline.roundBytes)/page.Size {
		var f *fork
		for _, p := range b.queue[:behindPages] {
			if f == nil || f.id != p.fork {
				f = s.forks.byID[p.fork]
			}
			if f != nil {
				s.pipeline.ask(s.shardOf(f.key, p.block), release, f, p.block)
				f.released, f.releasedIn = true, s.pipeline.current
			}
		}
		b.queue = slices.Delete(b.queue, 0, behindPages)
	}
	return nil
}

func (sh *shard) release(b *batch, t *task) {
	e := sh.find(t.fork, t.block)
	if e.flags&candidate != 0 && !e.changedLately(b.number) {
		e.flags |= writtenBehind
		b.released = append(b.released, releasedPage{t.fork, sh.arena.detach(e)})
	}
}

// writeReleased takes one fork at a time. There are seldom more than two.
func (s *Store) writeReleased(ctx context.Context) error {
	b := &s.behind
	for len(b.released) > 0 {
		f := s.forks.byID[b.released[0].fork]
		s.order = s.order[:0]
		for i, p := range b.released {
			if p.fork == f.id {
				s.order = append(s.order, uint64(p.block)<<32|uint64(i))
			}
		}
		slices.Sort(s.order)
		if err := s.cfg.BeforeWrite(ctx); err != nil {
			return err
		}
		if err := s.materialise(ctx, f); err != nil {
			return err
		}
		if err := s.submitAll(job{ctx: ctx, fork: f}, func(i int) jobPage { return b.released[int32(s.order[i])].jobPage }); err != nil {
			return err
		}
		b.released = slices.DeleteFunc(b.released, func(p releasedPage) bool { return p.fork == f.id })
	}
	return nil
}

// stopWriting returns once no page of f from a block on is being written, or will be early.
func (s *Store) stopWriting(f *fork, from page.Number) error {
	if !f.released {
		return nil
	}
	err := s.finishRound(f.releasedIn)
	s.behind.released = slices.DeleteFunc(s.behind.released, func(p releasedPage) bool {
		gone := p.fork == f.id && p.block >= from
		if gone {
			s.arena.free = append(s.arena.free, p.frame)
		}
		return gone
	})
	if f.writing > 0 {
		err = cmp.Or(err, s.drainFlushers())
	}
	return err
}
