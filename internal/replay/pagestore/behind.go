package pagestore

import (
	"context"
	"slices"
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

type candidate struct {
	fork  *fork
	entry int32
}

// behind is the pages that may be written early, oldest first.
type behind struct {
	queue []candidate
	ids   []int32
}

func (b *behind) drop(f *fork) {
	b.queue = slices.DeleteFunc(b.queue, func(c candidate) bool { return c.fork == f })
}

// noteFresh sees each page that gets a frame without being read.
func (s *Store) noteFresh(f *fork, id int32) {
	e := &s.table.entries[id]
	if e.block-f.lastFresh+nearBlocks <= 2*nearBlocks {
		f.streak++
	} else {
		f.streak /= 2 // an index build returns to an inner page now and then
	}
	if f.lastFresh = e.block; f.streak >= minStreak && e.flags&writtenBehind == 0 && !s.cfg.Lazy && !s.held(f, e.block) {
		f.streak = min(f.streak, 64*minStreak)
		e.flags |= writtenBehind
		s.behind.queue = append(s.behind.queue, candidate{f, id})
	}
}

// writeBehind runs between rounds.
func (s *Store) writeBehind(ctx context.Context) error {
	for len(s.flushers.done) > 0 {
		if err := s.reap(<-s.flushers.done); err != nil {
			return err
		}
	}
	b := &s.behind
	if len(b.queue) < behindPages+quietRounds*roundBytes/8192 {
		return nil
	}
	if err := s.cfg.BeforeWrite(ctx); err != nil {
		return err
	}
	if used := s.spills.bytes.Load(); used > 0 && !s.cfg.Spill.Fits(used, 0) { // the relations need the space
		return s.flush(ctx, true)
	}
	due := b.queue[:behindPages]
	slices.SortStableFunc(due, func(a, b candidate) int { return int(a.fork.id) - int(b.fork.id) })
	for len(due) > 0 {
		f := due[0].fork
		for b.ids = b.ids[:0]; len(due) > 0 && due[0].fork == f; due = due[1:] {
			if e := &s.table.entries[due[0].entry]; e.frame != noFrame && s.workers.done(e.round) {
				b.ids = append(b.ids, due[0].entry)
			}
		}
		if err := s.write(ctx, f, b.ids, false); err != nil {
			return err
		}
	}
	b.queue = slices.Delete(b.queue, 0, behindPages)
	return nil
}
