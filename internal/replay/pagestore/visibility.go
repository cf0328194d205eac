package pagestore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Visibility maps are small and their changes cheap, and records change them
// without naming their pages. So the caller's goroutine reads those pages when
// they are first needed and changes them itself, in WAL order. It also takes the
// images of free space maps, which it edits at a truncation.

// mapEntry returns the entry of a page of a map, with a frame. As in
// the server, a damaged page reads as zeros, which is always safe.
func (s *Store) mapEntry(ctx context.Context, f *fork, block page.Number, read bool) (*entry, error) {
	f.shards |= 1 << s.maps.number
	e := s.maps.shard.find(f.id, block)
	if e.frame != noFrame {
		return e, nil
	}
	e.frame = s.arena.takeFrame(s.maps.span)
	if !read {
		return e, nil
	}
	return e, s.readMapPage(ctx, f, block, s.arena.page(e.frame))
}

func (s *Store) readMapPage(ctx context.Context, f *fork, block page.Number, p *page.Page) error {
	err := s.readPage(ctx, f, block, p)
	if err == nil && p.Verify(block, s.cfg.Control.Checksums) != nil {
		clear(p[:])
	}
	return err
}

func (s *Store) applyToMap(ctx context.Context, rec *wal.Record, blk *wal.Block, whole bool) error {
	if err := s.needFrame(ctx, s.maps); err != nil {
		return err
	}
	f, err := s.fork(ctx, effect.ForkOf(blk))
	if err != nil {
		return err
	}
	f.wanted = true
	if found, err := f.reach(blk.Number, rec.LSN, rmgr.Creates(rec, blk)); !found {
		return err
	}
	e, err := s.mapEntry(ctx, f, blk.Number, !whole)
	if err != nil {
		return err
	}
	changed, err := s.maps.shard.applier.apply(rec, blk, s.arena.page(e.frame))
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
func (s *Store) clearVisibility(ctx context.Context, rec *wal.Record) (err error) {
	if s.clears, err = effect.AppendClears(s.clears[:0], rec); err != nil {
		return fmt.Errorf("the record at %s: %s", rec.LSN, err)
	}
	for i := 0; i < len(s.clears) && err == nil; i++ {
		err = s.clearBits(ctx, s.clears[i])
	}
	return err
}

func (s *Store) clearBits(ctx context.Context, c vm.Clear) error {
	if err := s.needFrame(ctx, s.maps); err != nil {
		return err
	}
	f, err := s.fork(ctx, effect.ForkID{Relation: c.Relation, Fork: wal.VisibilityFork})
	if err != nil {
		return err
	}
	block := vm.PageOf(c.Block)
	if err := s.growMap(ctx, f, block); err != nil {
		return err
	}
	e, err := s.mapEntry(ctx, f, block, true)
	if err == nil && c.Apply(s.arena.page(e.frame)) {
		e.flags |= dirty
	}
	return err
}

// growMap extends a map to hold block. PostgreSQL 15 initialises the new
// pages, and later versions leave them zero.
func (s *Store) growMap(ctx context.Context, f *fork, block page.Number) error {
	if block < f.size {
		return nil
	}
	from := f.size
	if err := f.grow(block); err != nil || s.cfg.Control.Version > 15 {
		return err
	}
	if err := s.cfg.BeforeWrite(ctx); err != nil {
		return err
	}
	for p := &s.maps.shard.applier.env.Scratch; from <= block; from++ {
		p.Init(0)
		if err := s.writePage(ctx, f, from, p); err != nil {
			return err
		}
	}
	return nil
}

// replaceUnprotected asks the sink to replace the visibility maps in which a torn
// write would spoil the checksum of a page that the WAL has no image of.
func (s *Store) replaceUnprotected(ctx context.Context, forks []*fork) error {
	var writers errgroup.Group
	var written atomic.Int64
	writers.SetLimit(8)
	for _, f := range forks {
		if f.key.Fork == wal.VisibilityFork && s.cfg.Control.Checksums && !s.tearable && s.unprotected(f) {
			writers.Go(func() error { return s.replace(ctx, f, &written) })
		}
	}
	err := writers.Wait()
	s.written += written.Load()
	return err
}

func (s *Store) unprotected(f *fork) bool {
	for _, e := range s.pagesOf(f) {
		if e.flags&(dirty|imaged) == dirty && e.block < f.onDisk {
			return true
		}
	}
	return false
}

func (s *Store) replace(ctx context.Context, f *fork, written *atomic.Int64) error {
	r := &Run{ForkID: f.key}
	for _, e := range s.pagesOf(f) {
		if e.flags&dirty != 0 {
			r.add(e.block, s.cfg.seal(e.block, s.arena.page(e.frame)))
		}
	}
	done, err := s.cfg.Sink.Replace(ctx, r, f.size)
	if done {
		f.onDisk, f.shards = f.size, 0
		written.Add(int64(len(r.Blocks)))
	}
	return err
}
