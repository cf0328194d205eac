package pagestore

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/page"
)

// Flush brings the files up to the last record added, and empties the window.
// It syncs nothing.
func (w *Store) Flush(ctx context.Context) error {
	if err := w.takeIn(ctx); err != nil {
		return err
	}
	return w.flush(ctx, false)
}

// flush writes through the page cache if the window is merely full, since many
// of the pages will then be wanted again.
func (w *Store) flush(ctx context.Context, full bool) error {
	if err := w.quiesce(); err != nil {
		return err
	}
	if w.forks.len() > 0 {
		if err := w.cfg.BeforeWrite(ctx); err != nil {
			return err
		}
	}
	forks := w.forks.sorted()
	if err := w.replaceUnprotected(ctx, forks); err != nil {
		return err
	}
	for _, f := range forks {
		if err := w.flushFork(ctx, f, full); err != nil {
			return err
		}
	}
	if err := w.drainLanes(); err != nil {
		return err
	}
	if err := w.recordFreeSpace(ctx, forks); err != nil {
		return err
	}
	for _, f := range w.forks.byKey {
		if f.entries, f.freeSpace = nil, nil; f.missingLSN == 0 {
			w.forks.remove(f)
		}
	}
	w.table.reset()
	w.arena.reset()
	w.behind.reset()
	return nil
}

// quiesce waits until no other goroutine uses a frame.
func (w *Store) quiesce() error { return cmp.Or(w.settleWorkers(), w.drainLanes()) }

func (w *Store) flushFork(ctx context.Context, f *fork, cache bool) error {
	if err := w.materialise(f); err != nil {
		return err
	}
	return w.write(ctx, f, f.entries, cache)
}

// write hands the dirty ones among some of f's entries to the lanes, in order.
func (w *Store) write(ctx context.Context, f *fork, ids []int32, cache bool) error {
	entries := w.table.entries
	// With the block beside the id, sorting need not look at the entries.
	w.order = slices.Grow(w.order[:0], len(ids))
	for _, id := range ids {
		if e := &entries[id]; e.flags&dirty != 0 {
			w.order = append(w.order, uint64(e.block)<<32|uint64(id))
		}
	}
	slices.Sort(w.order)
	full := page.Number(w.cfg.Dir.Control.SegmentBlocks)
	var j *job
	for _, key := range w.order {
		id := int32(key)
		e := &entries[id]
		if j != nil && (len(j.pages) == w.lanes.jobPages || j.pages[0].block/full != e.block/full) {
			if err := w.submit(j); err != nil {
				return err
			}
			j = nil
		}
		if j == nil {
			j = w.lanes.newJob()
			j.ctx, j.fork, j.cache, j.singly = ctx, f, cache, w.tearable
		}
		p := jobPage{entry: id, block: e.block, chain: e.chain, tracked: e.flags&tracksFreeSpace != 0}
		if e.frame != noFrame {
			p.page, p.backlog = w.arena.page(e.frame), w.arena.backlog(e.frame)[:e.backlog]
		}
		j.pages, e.flags = append(j.pages, p), e.flags&^dirty|beingWritten
	}
	if j == nil {
		return nil
	}
	return w.submit(j)
}

func (l *lanes) newJob() *job {
	n := len(l.idle)
	if n == 0 {
		return &job{}
	}
	j := l.idle[n-1]
	l.idle, j.pages = l.idle[:n-1], j.pages[:0]
	return j
}

// submit hands a job to the lanes, first waiting for one if they have enough.
func (w *Store) submit(j *job) error {
	if w.lanes.out == cap(w.lanes.done) {
		if err := w.reap(<-w.lanes.done); err != nil {
			return err
		}
	}
	w.lanes.out++
	w.lanes.todo <- j
	return nil
}

// reap takes a finished job back, and frees its frames.
func (w *Store) reap(j *job) error {
	w.lanes.out--
	w.lanes.idle = append(w.lanes.idle, j)
	if j.err != nil {
		return j.err
	}
	for i := range j.pages {
		p := &j.pages[i]
		w.arena.forget(&w.table.entries[p.entry])
		if p.missing != 0 {
			j.fork.miss(p.block, p.missing)
			continue
		}
		w.written++
		if p.tracked {
			j.fork.freeSpace = append(j.fork.freeSpace, fsm.Entry{Block: p.block, Category: p.category})
		}
	}
	return nil
}

func (w *Store) drainLanes() (err error) {
	for w.lanes.out > 0 {
		err = cmp.Or(err, w.reap(<-w.lanes.done))
	}
	return err
}
