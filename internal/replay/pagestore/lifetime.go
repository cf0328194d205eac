package pagestore

import (
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/redo/storage"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Create makes a fork's file at the next flush, unless it is dropped first. It
// never empties one that exists.
func (w *Store) Create(ctx context.Context, rel wal.Relation, which wal.Fork) error {
	if err := w.makeRoom(ctx); err != nil {
		return err
	}
	f, err := w.fork(rel, which)
	if err == nil {
		f.wanted = true
	}
	return err
}

// makeRoom flushes unless there is room for a relation's forks and a page.
func (w *Store) makeRoom(ctx context.Context) error {
	if err := w.takeIn(ctx); err != nil {
		return err
	}
	if w.arena.fits(1, 0) && w.table.fits((w.forks.len()+4)*forkCost) {
		return nil
	}
	return w.flush(ctx, true)
}

// Drop removes a relation's files at once, and its pages from the window.
func (w *Store) Drop(ctx context.Context, rel wal.Relation) error {
	if err := w.takeIn(ctx); err != nil {
		return err
	}
	if err := w.cfg.BeforeWrite(ctx); err != nil {
		return err
	}
	for which := wal.MainFork; which <= wal.InitFork; which++ {
		key := forkKey{rel, which}
		if f := w.forks.byKey[key]; f != nil {
			if err := w.discard(f); err != nil {
				return err
			}
		}
		if err := w.unlink(key); err != nil {
			return err
		}
	}
	return nil
}

// DiscardDatabase forgets a database's pages in one tablespace, whose
// directory the caller is about to remove.
func (w *Store) DiscardDatabase(ctx context.Context, tablespace, database wal.OID) error {
	if err := w.takeIn(ctx); err != nil {
		return err
	}
	for key, f := range w.forks.byKey {
		if key.relation.Tablespace == tablespace && key.relation.Database == database {
			if err := w.discard(f); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Store) discard(f *fork) error {
	if err := w.forgetFrom(f, 0); err != nil {
		return err
	}
	w.behind.drop(f)
	w.forks.remove(f)
	return nil
}

// forgetFrom throws away what the window knows of f's pages from a block on.
func (w *Store) forgetFrom(f *fork, from page.Number) error {
	if len(f.entries) > 0 {
		if err := w.quiesce(); err != nil {
			return err
		}
	}
	for _, id := range f.entries {
		if e := &w.table.entries[id]; e.block >= from {
			w.arena.forget(e)
		}
	}
	f.freeSpace = slices.DeleteFunc(f.freeSpace, func(e fsm.Entry) bool { return e.Block >= from })
	if f.missing >= from {
		f.missingLSN = 0
	}
	return nil
}

// Truncate shortens a relation's files at once. The maps go first, so that
// neither ever speaks of a block that the heap lacks.
func (w *Store) Truncate(ctx context.Context, t storage.Truncate) error {
	if err := w.Create(ctx, t.Relation, wal.MainFork); err != nil {
		return err
	}
	if err := w.cfg.BeforeWrite(ctx); err != nil {
		return err
	}
	for _, step := range []struct {
		wanted bool
		fork   wal.Fork
		cut    func(context.Context, *fork, page.Number) error
	}{
		{t.FreeSpace, wal.FreeSpaceFork, w.cutFreeSpace},
		{t.Visibility, wal.VisibilityFork, w.cutVisibility},
		{t.Heap, wal.MainFork, func(_ context.Context, f *fork, size page.Number) error { return w.cut(f, size) }},
	} {
		if !step.wanted {
			continue
		}
		f, err := w.fork(t.Relation, step.fork)
		if err != nil {
			return err
		}
		if err := step.cut(ctx, f, t.Blocks); err != nil {
			return err
		}
	}
	return nil
}

// cut shortens f to at most size pages.
func (w *Store) cut(f *fork, size page.Number) error {
	if err := w.forgetFrom(f, size); err != nil {
		return err
	}
	// The server's file would have reached its full length by now, and it
	// leaves an empty file for each segment that it cuts off.
	if full := page.Number(w.cfg.Dir.Control.SegmentBlocks); f.size > size && (f.size-1)/full > 0 {
		if err := w.materialise(f); err != nil {
			return err
		}
	}
	if f.size = min(f.size, size); f.onDisk <= size {
		return nil
	}
	return w.shorten(f, size)
}

func (w *Store) cutVisibility(ctx context.Context, f *fork, heapBlocks page.Number) error {
	keep, partial := vm.Cut(heapBlocks)
	if partial && keep <= f.size {
		e, err := w.mapEntry(ctx, f, keep-1, true)
		if err != nil {
			return err
		}
		vm.ClearFrom(w.arena.page(e.frame), heapBlocks)
		e.flags |= dirty
	}
	return w.cut(f, keep)
}

func (w *Store) cutFreeSpace(ctx context.Context, f *fork, heapBlocks page.Number) error {
	keep, _ := fsm.Cut(heapBlocks)
	if err := w.cut(f, keep); err != nil || f.size == 0 {
		return err
	}
	if err := w.flushFork(ctx, f, true); err != nil {
		return err
	}
	if err := w.drainLanes(); err != nil {
		return err
	}
	return w.editFreeSpace(ctx, f, func(get pageGetter) error { return fsm.ClearFrom(get, heapBlocks) })
}
