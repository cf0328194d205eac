package pagestore

import (
	"context"
	"iter"
	"sync"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
)

// A Base is pages that the Source does not have yet, because they are read in an order
// of their own, as a backup is. The store neither reads nor writes them before a flush.
type Base interface {
	Holds(id effect.ForkID, block page.Number) bool
	// Meanwhile is called now and then between flushes, with the length of the WAL so far
	// and the pages that wait to be written. It may begin to store pages as they are.
	Meanwhile(ctx context.Context, replayed int64, changed iter.Seq2[effect.ForkID, page.Number])
	// Merge begins each flush. It has to pass through o, and store, at least the held
	// pages that o is waiting for. The flush then writes what o has not seen.
	Merge(ctx context.Context, o *Overlay) error
}

// held reports whether the Source lacks a page's old state.
func (s *Store) held(f *fork, block page.Number) bool {
	return s.spilled(f, block) || s.inBase(f, block)
}

func (s *Store) inBase(f *fork, block page.Number) bool {
	return s.cfg.Base != nil && s.cfg.Base.Holds(f.key, block)
}

// changed yields the pages that wait in memory or in the spills, some of them twice.
func (s *Store) changed(yield func(effect.ForkID, page.Number) bool) {
	_ = s.Drain() // the error is kept for the next round
	for key, f := range s.forks.byKey {
		for _, e := range s.pagesOf(f) {
			if !yield(key, e.block) {
				return
			}
		}
		for number, st := range f.stretches {
			for i, m := range st.marks {
				if m != 0 && !yield(key, number*s.spills.stretchPages+page.Number(i)) {
					return
				}
			}
		}
	}
}

// Overlay lays the store's changes over base pages as they go by, so that both are
// written together. Several goroutines may use it at once, on different pages.
type Overlay struct {
	// Buffers, if set, each hold two chunks. Apply must then be called for a part of
	// one chunk at a time, counted from the start of a segment.
	Buffers chan []byte

	store    *Store
	appliers sync.Pool
	mu       sync.Mutex // guards the store's accounts
}

func (o *Overlay) mergeBase(ctx context.Context) error {
	if o.store.cfg.Base == nil {
		return nil
	}
	return o.store.cfg.Base.Merge(ctx, o)
}

func (o *Overlay) applier() *applier {
	if ap, ok := o.appliers.Get().(*applier); ok {
		return ap
	}
	return newApplier(&o.store.cfg)
}

// Waiting yields the pages whose records need their old content, in a store with no Spill.
func (o *Overlay) Waiting() iter.Seq2[effect.ForkID, page.Number] {
	return func(yield func(effect.ForkID, page.Number) bool) {
		for key, f := range o.store.forks.byKey {
			for _, e := range o.store.pagesOf(f) {
				if e.pending.first != 0 && !yield(key, e.block) {
					return
				}
			}
		}
	}
}

// Apply brings consecutive base pages up to date in place, and sets changed[i] for
// each page i that the WAL has changed. The caller must store those. A nil Overlay
// changes nothing.
func (o *Overlay) Apply(ctx context.Context, id effect.ForkID, first page.Number, pages []byte, changed []bool) (err error) {
	if clear(changed); o == nil || o.store.forks.byKey[id] == nil {
		return nil
	}
	s := o.store
	if s.spills.count > 0 {
		return o.applySpilled(ctx, s.forks.byKey[id], first, pages, changed)
	}
	ap := o.applier()
	defer o.appliers.Put(ap)
	j := job{fork: s.forks.byKey[id]}
	for i := range len(pages) / page.Size {
		block := first + page.Number(i)
		e := s.shardOf(id, block).shard.lookUp(j.fork.id, block)
		if e == nil || e.flags&dirty == 0 {
			continue
		}
		p := s.arena.detach(e)
		if changed[i], err = ap.finish(&s.cfg, s.arena, id, &p, pageAt(pages, i)); err != nil {
			return err
		}
		j.pages = append(j.pages, p)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	s.account(&j)
	return nil
}
