package pagestore

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/fsm"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Change carries out an effect on a fork or a database, after the records added so
// far. A new fork is made at the next flush, and all else happens at once. A truncation
// follows the creation that its record implies.
func (s *Store) Change(ctx context.Context, e effect.Effect) error {
	if e.Relation.File != 0 && !s.wants(e.Relation) {
		return nil
	}
	if e.Kind == effect.Create {
		return s.create(ctx, e.ForkID)
	}
	if e.Kind != effect.Drop || e.Fork == wal.MainFork { // once for a relation's forks
		if err := s.cfg.BeforeWrite(ctx); err != nil {
			return err
		}
	}
	var err error
	switch e.Kind {
	case effect.Truncate:
		return s.truncate(ctx, e)
	case effect.Drop:
		if f := s.forks.byKey[e.ForkID]; f != nil {
			err = s.discard(f)
		}
	case effect.CopyDatabase, effect.DropDatabase:
		for key, f := range s.forks.byKey {
			if err == nil && key.In(e.Relation) {
				err = s.discard(f)
			}
		}
	}
	if err == nil && e.Kind == effect.CopyDatabase {
		err = s.flush(ctx, false)
	}
	if err != nil {
		return err
	}
	return s.cfg.Sink.Apply(ctx, e)
}

// create also makes room for the truncations that may follow in its record. A flush between
// those would enter pages that are about to go in a free space map that has been cleared of them.
func (s *Store) create(ctx context.Context, key effect.ForkID) error {
	for _, q := range [...]*quota{&s.shards[0], s.maps} { // a fork takes room in the first
		if err := s.needFrame(ctx, q); err != nil {
			return err
		}
	}
	f, err := s.fork(ctx, key)
	if err == nil {
		f.wanted = true
	}
	return err
}

func (s *Store) discard(f *fork) error {
	err := s.forgetFrom(f, 0)
	s.forks.remove(f)
	return err
}

// forgetFrom throws away what the store knows of f's pages from a block on. The shards
// do so in their own time. It waits only if f is being written.
func (s *Store) forgetFrom(f *fork, from page.Number) error {
	if err := s.stopWriting(f, from); err != nil {
		return err
	}
	p := &s.pipeline
	for q := range s.shardsOf(f) {
		if q == s.maps {
			s.arena.free = q.shard.forgetFrom(f.id, from, s.arena.free)
		} else {
			p.ask(q, forget, f, from)
		}
	}
	if f.shards != 0 && !isMap(f.key.Fork) {
		p.cuts = append(p.cuts, cut{f.id, from, p.end, p.current})
	}
	s.forgetSpilled(f, from)
	f.freeSpace = slices.DeleteFunc(f.freeSpace, func(e fsm.Entry) bool { return e.Block >= from })
	if f.missing >= from {
		f.missingLSN = 0
	}
	return nil
}

// truncate cuts a fork. What is left of a map stops speaking of the blocks that are gone.
func (s *Store) truncate(ctx context.Context, t effect.Effect) error {
	f, err := s.fork(ctx, t.ForkID)
	if err != nil {
		return err
	}
	if _, partial := vm.Cut(t.HeapBlocks); t.Fork == wal.VisibilityFork && partial && t.Keep <= f.size {
		e, err := s.mapEntry(ctx, f, t.Keep-1, true)
		if err != nil {
			return err
		}
		vm.ClearFrom(s.arena.page(e.frame), t.HeapBlocks)
		e.flags |= dirty
	}
	if err := s.cut(ctx, f, t.Keep); err != nil || t.Fork != wal.FreeSpaceFork || f.size == 0 {
		return err
	}
	if err := cmp.Or(s.write(ctx, f, true), s.drainFlushers()); err != nil {
		return err
	}
	return s.editFreeSpace(ctx, f, func(get pageGetter) error { return fsm.ClearFrom(get, t.HeapBlocks) })
}

// cut shortens f to at most size pages.
func (s *Store) cut(ctx context.Context, f *fork, size page.Number) error {
	if err := s.forgetFrom(f, size); err != nil {
		return err
	}
	// The server's file would have reached its full length by now, and it
	// leaves an empty file for each segment that it cuts off.
	if full := page.Number(s.cfg.Control.SegmentBlocks); f.size > size && (f.size-1)/full > 0 {
		if err := s.materialise(ctx, f); err != nil {
			return err
		}
	}
	if f.size = min(f.size, size); f.onDisk <= size {
		return nil
	}
	from := f.onDisk
	f.onDisk = size
	return s.cfg.Sink.Shorten(ctx, f.key, from, size)
}
