package pagestore

import "sync"

// A crew runs the shares of the batches that have been handed out. A track's
// shares run in order and one at a time, which keeps a frame's changes in
// order, but any member may take any track. The window's own goroutine is a
// member whenever it would otherwise wait, so no core idles while there is work.
type crew struct {
	ring   *[batches]batch
	arena  *arena
	player *player // of the window's goroutine

	mu       sync.Mutex
	work     sync.Cond // a track may have become free
	progress sync.Cond // a share is done
	handed   uint32    // every batch before this one has been handed out
	tracks   []track
	stopping bool
	running  sync.WaitGroup
}

type track struct {
	next uint32 // the batch whose share runs next
	busy bool
}

func (c *crew) start(cfg *Config) {
	c.work.L, c.progress.L = &c.mu, &c.mu
	for range cfg.Jobs - 1 {
		c.running.Go(func() {
			own := newPlayer(cfg)
			c.mu.Lock()
			defer c.mu.Unlock()
			for !c.stopping {
				if !c.runOne(own) {
					c.work.Wait()
				}
			}
		})
	}
}

// stop returns once no share is running.
func (c *crew) stop() {
	c.mu.Lock()
	c.stopping = true
	c.mu.Unlock()
	c.work.Broadcast()
	c.running.Wait()
}

// handOut releases the next batch.
func (c *crew) handOut() {
	c.mu.Lock()
	c.handed++
	c.mu.Unlock()
	c.work.Broadcast()
}

// runOne runs a share of the free track that is furthest behind, and reports
// whether there was one. The caller holds c.mu, which is released meanwhile.
func (c *crew) runOne(pl *player) bool {
	var t *track
	var s *share
	for i := range c.tracks {
		if o := &c.tracks[i]; !o.busy && o.next != c.handed && (t == nil || c.handed-o.next > c.handed-t.next) {
			t, s = o, &c.ring[o.next%batches].shares[i]
		}
	}
	if t == nil {
		return false
	}
	b := &c.ring[t.next%batches]
	if len(s.tasks) > 0 {
		t.busy = true
		c.mu.Unlock()
		s.run(pl, c.arena, b.records)
		c.mu.Lock()
	}
	t.next, t.busy = t.next+1, false
	if b.left--; b.left == 0 {
		c.progress.Signal()
	}
	return true
}

// await works until b is done. When no share is free it warms the arena.
func (c *crew) await(b *batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for b.left > 0 {
		if c.runOne(c.player) {
			c.work.Signal() // for the rest of that track
			continue
		}
		c.mu.Unlock()
		busy := c.arena.warm()
		c.mu.Lock()
		if !busy && b.left > 0 {
			c.progress.Wait()
		}
	}
}
