package pagestore

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Visibility maps are small and their changes cheap, and records change them
// without naming their pages. So the caller's goroutine reads those pages when
// they are first needed and changes them itself, in WAL order.

// mapEntry returns the entry of a page of a visibility map, with a frame. As in
// the server, a damaged page reads as zeros, which is always safe.
func (w *Store) mapEntry(ctx context.Context, f *fork, block page.Number, read bool) (*entry, error) {
	e := &w.table.entries[w.table.find(f, block)]
	if e.frame != noFrame {
		return e, nil
	}
	e.frame = w.arena.takeFrame()
	if !read {
		return e, nil
	}
	return e, w.readMapPage(ctx, f, block, w.arena.page(e.frame))
}

func (w *Store) readMapPage(ctx context.Context, f *fork, block page.Number, p *page.Page) error {
	err := w.readPage(ctx, f, block, p)
	if err == nil && p.Verify(block, w.cfg.Dir.Control.Checksums) != nil {
		clear(p[:])
	}
	return err
}

func (w *Store) applyToMap(ctx context.Context, f *fork, rec *wal.Record, blk *wal.Block, whole bool) error {
	e, err := w.mapEntry(ctx, f, blk.Number, !whole)
	if err != nil {
		return err
	}
	changed, err := w.player.apply(rec, blk, w.arena.page(e.frame))
	if errors.Is(err, rmgr.ErrNewPage) {
		f.miss(blk.Number, rec.LSN)
		return nil
	}
	if changed {
		e.flags |= dirty
	}
	if whole {
		e.flags |= imaged
	}
	return err
}

// clearVisibility clears the bits that rec clears without naming their page.
func (w *Store) clearVisibility(ctx context.Context, rec *wal.Record) (err error) {
	if w.clears, err = heap.AppendClears(w.clears[:0], rec); err != nil {
		return fmt.Errorf("the record at %s: %w", rec.LSN, err)
	}
	for _, c := range w.clears {
		f, err := w.fork(c.Relation, wal.VisibilityFork)
		if err != nil {
			return err
		}
		block := vm.PageOf(c.Block)
		if err := w.growMap(ctx, f, block); err != nil {
			return err
		}
		e, err := w.mapEntry(ctx, f, block, true)
		if err != nil {
			return err
		}
		if c.Apply(w.arena.page(e.frame)) {
			e.flags |= dirty
		}
	}
	return nil
}

// growMap extends a map to hold block. PostgreSQL 15 initialises the new
// pages, and later versions leave them zero.
func (w *Store) growMap(ctx context.Context, f *fork, block page.Number) error {
	if block < f.size {
		return nil
	}
	from := f.size
	if err := f.grow(block); err != nil || w.cfg.Dir.Control.Version > 15 {
		return err
	}
	if err := w.cfg.BeforeWrite(ctx); err != nil {
		return err
	}
	if err := w.materialise(f); err != nil {
		return err
	}
	for p := &w.player.env.Scratch; from <= block; from++ {
		p.Init(0)
		if err := w.writePage(ctx, f, from, p); err != nil {
			return err
		}
	}
	return nil
}

// maxReplaced is the length in pages of the longest map that is replaced whole.
// It covers a table of 128 GB.
const maxReplaced = 512

// replaceUnprotected writes as new files the visibility maps in which a torn
// write would spoil the checksum of a page that the WAL has no image of.
func (w *Store) replaceUnprotected(ctx context.Context, forks []*fork) error {
	if !w.cfg.Dir.Control.Checksums || w.tearable {
		return nil
	}
	var writers errgroup.Group
	writers.SetLimit(8)
	for _, f := range forks {
		if f.key.fork != wal.VisibilityFork || f.size > min(maxReplaced, page.Number(w.cfg.Dir.Control.SegmentBlocks)) {
			continue
		}
		var changed []*entry
		unprotected := false
		for _, id := range f.entries {
			if e := &w.table.entries[id]; e.flags&dirty != 0 {
				changed, unprotected = append(changed, e), unprotected || e.flags&imaged == 0 && e.block < f.onDisk
			}
		}
		if unprotected {
			f.onDisk, w.written = f.size, w.written+int64(len(changed))
			writers.Go(func() error { return w.replace(ctx, f, changed) })
		}
	}
	return writers.Wait()
}

func (w *Store) replace(ctx context.Context, f *fork, changed []*entry) error {
	path := segmentPath(w.cfg.Dir, f.key, 0)
	old, err := w.cfg.FS.ReadFile(ctx, path)
	if err != nil {
		return err
	}
	content := make([]byte, int(f.size)*page.Size)
	copy(content, old)
	for _, e := range changed {
		p := (*page.Page)(content[int(e.block)*page.Size:])
		*p, e.flags = *w.arena.page(e.frame), e.flags&^dirty
		seal(w.cfg.Dir, e.block, p)
	}
	// PostgreSQL's tools pass over a file with this prefix, should a kill leave it.
	temp := filepath.Join(filepath.Dir(path), "pgsql_tmp."+filepath.Base(path))
	if err := w.cfg.FS.Stage(ctx, temp, content); err != nil {
		return err
	}
	return w.cfg.FS.Rename(ctx, temp, path)
}
