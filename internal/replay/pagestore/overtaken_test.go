package pagestore

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// These tests are about work that is still under way when a later record overtakes it.

func (h *history) truncate(id effect.ForkID, keep page.Number) {
	h.change(effect.Effect{Kind: effect.Truncate, ForkID: id, Keep: keep, HeapBlocks: keep})
}

// stride is wider under -short.
func stride(n int) int {
	if testing.Short() {
		return 3 * n
	}
	return n
}

// check replays the history with one worker and with several, and returns the most pages written.
func (h *history) check(t *testing.T) (writes int) {
	t.Helper()
	h.seal()
	for _, jobs := range []int{1, 4} {
		got := h.base.clone()
		must(t, replay(t, got.config(64<<20, jobs), h.steps, jobs > 1))
		if list := differences(got, h.want, exact); len(list) > 0 {
			t.Errorf("with %d workers:\n%s", jobs, strings.Join(list, "\n"))
		}
		writes = max(writes, got.writes)
	}
	return writes
}

func TestCutWhileWrittenEarly(t *testing.T) {
	id, early := forkID(12, wal.MainFork), false
	for pages := page.Number(2300); pages < 2700; pages += page.Number(stride(130)) { // the first are given up after 2304
		for _, drop := range []bool{false, true} {
			h := newHistory(t, uint64(pages))
			if h.load(id, pages); drop {
				h.change(effect.Effect{Kind: effect.Drop, ForkID: id})
			} else {
				h.truncate(id, 300)
			}
			h.load(id, 200)
			h.log(wal.Generic, nil, h.initialise(id, 1500)) // all between must be zeros
			early = h.check(t) > 1000 || early
		}
	}
	if !early {
		t.Error("no page was written early")
	}
}

func TestHotPageOvertaken(t *testing.T) {
	id := forkID(0, wal.MainFork)
	for name, overtake := range map[string]func(*history){
		"an image":     func(h *history) { h.log(wal.Generic, nil, h.image(id, 19)) },
		"a truncation": func(h *history) { h.truncate(id, 19); h.log(wal.Generic, nil, h.initialise(id, 19)) },
		"a drop": func(h *history) {
			h.change(effect.Effect{Kind: effect.Drop, ForkID: id})
			h.log(wal.Generic, nil, h.initialise(id, 19))
		},
	} {
		t.Run(name, func(t *testing.T) {
			for more := 0; more < 1000; more += stride(90) { // a round has about that many
				h := newHistory(t, uint64(more))
				for range maxPending/2000 + 1 + more {
					h.log(wal.Generic, nil, h.edit(id, 19, 2000))
				}
				overtake(h)
				for range 200 {
					h.log(wal.Generic, nil, h.edit(id, 19, 5))
				}
				h.check(t)
			}
		})
	}
}

// A shard finds that a page was never initialised only after the truncation has been added.
func TestMissingPageOvertaken(t *testing.T) {
	id := forkID(0, wal.MainFork)
	for more := 0; more < 1500; more += stride(150) {
		for keep, excused := range map[page.Number]bool{19: true, 20: false} {
			h := newHistory(t, 0)
			*h.base.page(id, 19) = page.Page{}
			for range maxPending/2000 + 1 + more {
				h.steps = append(h.steps, step{record: h.record(wal.Generic, nil, h.edit(id, 19, 2000))})
			}
			h.truncate(id, keep)
			err := replay(t, h.base.config(64<<20, 3), h.steps, true)
			if missing, ok := errors.AsType[*PageError](err); ok == excused || ok && missing.Block != 19 {
				t.Errorf("after %d more records and a truncation to %d pages: %v", more, keep, err)
			}
		}
	}
}

// One shard is held up by a damaged page, and relations are dropped and cut all the same.
func TestDropWaitsForNoShard(t *testing.T) {
	h, damaged := newHistory(t, 0), forkID(0, wal.MainFork)
	h.base.page(damaged, 19)[5000]++
	held, release := make(chan struct{}), make(chan struct{})
	cfg := h.base.config(64<<20, 4)
	hold := sync.OnceFunc(func() { close(held) })
	cfg.Damaged = func(*PageError) { hold(); <-release }
	s, err := New(cfg)
	must(t, err)
	defer s.Close()
	defer close(release)
	add := func(ref reference) { must(t, s.Add(t.Context(), h.record(wal.Generic, nil, ref))) }
	for range maxPending/2000 + 1 {
		add(h.edit(damaged, 19, 2000))
	}
	must(t, errors.Join(s.Drain(), s.readHot(t.Context()), s.dispatch()))
	<-held

	ctx, finished := context.WithCancelCause(t.Context())
	for block := range page.Number(20) {
		add(h.image(forkID(1, wal.MainFork), block))
	}
	go func() {
		finished(errors.Join(
			s.Change(ctx, effect.Effect{Kind: effect.Truncate, ForkID: damaged, Keep: 5}),
			s.Change(ctx, effect.Effect{Kind: effect.Drop, ForkID: forkID(1, wal.MainFork)})))
	}()
	defer time.AfterFunc(time.Minute, func() { finished(errors.New("the drop is still waiting")) }).Stop()
	if <-ctx.Done(); context.Cause(ctx) != context.Canceled {
		t.Error(context.Cause(ctx))
	}
}

// The pages that a flush would write there would get into the free space map, and then be cut off.
func TestNoFlushWithinATruncation(t *testing.T) {
	id := forkID(0, wal.MainFork)
	for images := range page.Number(MinMemory / page.Size) {
		h := newHistory(t, 0)
		s, err := New(h.base.config(MinMemory, 1))
		must(t, err)
		for block := range images {
			must(t, s.Add(t.Context(), h.record(wal.Generic, nil, h.image(id, block))))
		}
		must(t, s.Change(t.Context(), effect.Effect{Kind: effect.Create, ForkID: id}))
		before := h.base.writes
		for _, fork := range []wal.Fork{wal.VisibilityFork, wal.MainFork} {
			must(t, s.Change(t.Context(), effect.Effect{Kind: effect.Truncate, ForkID: forkID(0, fork), Keep: 1, HeapBlocks: 1}))
		}
		if must(t, s.Close()); h.base.writes != before {
			t.Errorf("after %d images, the truncation wrote %d pages", images, h.base.writes-before)
		}
	}
}

func TestQueueForEarlyWritesIsBounded(t *testing.T) {
	h, id := newHistory(t, 0), forkID(0, wal.MainFork)
	s, err := New(h.base.config(64<<20, 1))
	must(t, err)
	defer s.Close()
	for i := range page.Number(30000) {
		rec := h.record(wal.Generic, nil, h.initialise(id, i%2))
		rec.End, h.end = rec.LSN+100, rec.LSN+100
		must(t, s.Add(t.Context(), rec))
	}
	if n := len(s.behind.queue); n > 8000 {
		t.Errorf("%d pages are queued", n)
	}
}
