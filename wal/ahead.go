package wal

import (
	"context"

	"github.com/pgahead/pgahead/internal/sys/stage"
)

// indexedAhead is how many chunks ahead of the Reader are indexed. Many more would have
// left the shared cache by the time that it gets there. A caller with more cores and
// memory retains more.
func indexedAhead(retain int) int { return max(4, retain>>21) }

// A helper is a goroutine that starts the read of one chunk, which for a cached file
// is a copy, and indexes the chunk once the Reader is near.
type helper struct {
	running, told bool
	turn          chan bool // whether to index
	done          chan struct{}
	instant       bool // the read did not have to wait for a device
}

func (f *feed) startHelper(ctx context.Context, c *chunk) {
	h := &c.helper
	if h.turn == nil {
		h.turn, h.done = make(chan bool, 1), make(chan struct{}, 1)
	}
	h.running, h.told = true, false
	data, reads := c.data, c.inFlight
	go func() {
		stage.Read.Enter()
		if reads {
			f.engine.Submit(ctx, &c.op)
		}
		h.instant = !reads || c.op.Done()
		if <-h.turn {
			if reads {
				n, _ := c.op.Wait() // the Reader gets the error from its own Wait
				data = data[:n]
			}
			c.index.build(data, c.start, f.opt.SegmentSize)
		}
		h.done <- struct{}{}
	}()
}

// indexNext has the first chunks of the queue indexed.
func (f *feed) indexNext() {
	for _, c := range f.queue[:min(len(f.queue), f.ahead)] {
		if h := &c.helper; h.running && !h.told {
			c.index, h.told = f.emptyIndex(), true
			h.turn <- true
		}
	}
}

// wait returns once the helper has ended. If it was not told to index, it will not.
func (h *helper) wait() {
	if !h.running {
		return
	}
	if !h.told {
		h.turn <- false
	}
	<-h.done
	h.running = false
}

// withoutIndexes keeps every page's header in place, until restore is called.
func (f *feed) withoutIndexes() (restore func()) {
	ahead := f.ahead
	f.discard()
	f.ahead = 0
	return func() { f.ahead = ahead }
}

// dropIndex keeps the memory of c's index for another chunk.
func (f *feed) dropIndex(c *chunk) {
	if c.index != nil {
		c.index.reset()
		f.indexes, c.index = append(f.indexes, c.index), nil
	}
}

func (f *feed) emptyIndex() (x *index) {
	if n := len(f.indexes); n > 0 {
		x, f.indexes = f.indexes[n-1], f.indexes[:n-1]
		return x
	}
	if d, ok := f.source.(digester); ok {
		return &index{digest: d.NewDigest()}
	}
	return new(index)
}
