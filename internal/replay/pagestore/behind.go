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
	fork  *fork
	block page.Number
}

// A releasedPage has left its shard, with its frame.
type releasedPage struct {
	fork *fork
	jobPage
}

// behind is the pages on their way to being written early.
type behind struct {
	queue    []forkPage // that may be, oldest first
	released []releasedPage
}

// inStreak sees each page that is overwritten, and reports whether it may be written early.
func (s *Store) inStreak(f *fork, block page.Number) bool {
	if block-f.lastFresh+nearBlocks <= 2*nearBlocks {
		f.streak++
	} else {
		f.streak /= 2 // an index build returns to an inner page now and then
	}
	if f.lastFresh = block; f.streak < minStreak || s.cfg.Lazy || s.held(f, block) {
		return false
	}
	f.streak = min(f.streak, 64*minStreak)
	s.behind.queue = append(s.behind.queue, forkPage{f, block})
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
	if len(b.queue) >= behindPages+quietRounds*int(s.pipeline.roundBytes)/page.Size {
		for _, p := range b.queue[:behindPages] {
			if !p.fork.dropped {
				s.queue(s.laneOf(p.fork.key, p.block), release, p.fork, p.block)
				p.fork.released, p.fork.releasedIn = true, s.pipeline.current
			}
		}
		b.queue = slices.Delete(b.queue, 0, behindPages)
	}
	return nil
}

func (sh *shard) release(b *batch, t *task) {
	e := sh.find(t.forkID, t.block)
	if e.flags&candidate != 0 && !e.changedLately(b.number) {
		e.flags |= writtenBehind
		b.released = append(b.released, releasedPage{t.fork, sh.arena.detach(e)})
	}
}

func (s *Store) writeReleased(ctx context.Context) error {
	due := s.behind.released
	if len(due) == 0 {
		return nil
	}
	err := s.cfg.BeforeWrite(ctx)
	slices.SortFunc(due, func(a, b releasedPage) int {
		return cmp.Or(cmp.Compare(a.fork.id, b.fork.id), cmp.Compare(a.block, b.block))
	})
	for len(due) > 0 && err == nil {
		f := due[0].fork
		if err = s.materialise(ctx, f); err == nil {
			err = s.submitAll(job{ctx: ctx, fork: f}, func(yield func(jobPage) bool) {
				for ; len(due) > 0 && due[0].fork == f && yield(due[0].jobPage); due = due[1:] {
				}
			})
		}
	}
	s.behind.released = s.behind.released[:0]
	return err
}

// stopWriting returns once no page of f from a block on is being written, or will be early.
func (s *Store) stopWriting(f *fork, from page.Number) error {
	if !f.released {
		return nil
	}
	err := s.finishRound(f.releasedIn)
	s.behind.released = slices.DeleteFunc(s.behind.released, func(p releasedPage) bool {
		gone := p.fork == f && p.block >= from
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
