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
	nearBlocks   = 64
	minStreak    = 256
	quietBatches = 2 * batches
	behindPages  = 1024 // written in one go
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

func (b *behind) reset() { b.queue = b.queue[:0] }

func (b *behind) drop(f *fork) {
	b.queue = slices.DeleteFunc(b.queue, func(c candidate) bool { return c.fork == f })
}

// noteFresh sees each page that gets a frame without being read.
func (w *Store) noteFresh(f *fork, id int32) {
	e := &w.table.entries[id]
	if e.block-f.lastFresh+nearBlocks <= 2*nearBlocks {
		f.streak++
	} else {
		f.streak /= 2 // an index build returns to an inner page now and then
	}
	if f.lastFresh = e.block; f.streak >= minStreak && e.flags&writtenBehind == 0 {
		f.streak = min(f.streak, 64*minStreak)
		e.flags |= writtenBehind
		w.behind.queue = append(w.behind.queue, candidate{f, id})
	}
}

// writeBehind runs between batches.
func (w *Store) writeBehind(ctx context.Context) error {
	for len(w.lanes.done) > 0 {
		if err := w.reap(<-w.lanes.done); err != nil {
			return err
		}
	}
	b := &w.behind
	if len(b.queue) < behindPages+quietBatches*batchBytes/8192 {
		return nil
	}
	if err := w.cfg.BeforeWrite(ctx); err != nil {
		return err
	}
	due := b.queue[:behindPages]
	slices.SortStableFunc(due, func(a, b candidate) int { return int(a.fork.id) - int(b.fork.id) })
	for len(due) > 0 {
		f := due[0].fork
		for b.ids = b.ids[:0]; len(due) > 0 && due[0].fork == f; due = due[1:] {
			if e := &w.table.entries[due[0].entry]; e.frame != noFrame && w.workers.done(e.batch) {
				b.ids = append(b.ids, due[0].entry)
			}
		}
		if err := w.materialise(f); err != nil {
			return err
		}
		if err := w.write(ctx, f, b.ids, false); err != nil {
			return err
		}
	}
	b.queue = slices.Delete(b.queue, 0, behindPages)
	return nil
}
