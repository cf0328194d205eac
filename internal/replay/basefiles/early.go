package basefiles

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// The disk has nothing to do while the WAL is read. So once the WAL has shown which files
// it changes, the others are written. A wrong guess costs a second write of the changed pages.
const (
	minSample   = 64 << 20 // of WAL
	sampleShare = 8        // and it must be this part of the backup's size
	quietShare  = 32       // a file is quiet if less than this part of it has changed
	mostPercent = 30       // of the backup is written on a guess
)

// earlyCopy is the writing of the quiet files.
type earlyCopy struct {
	relations map[wal.Relation]bool
	finished  map[string]Suspects
	cancel    context.CancelFunc
	done      chan struct{}
	err       error
}

// Meanwhile is pagestore.Base's.
func (s *Set) Meanwhile(ctx context.Context, replayed int64, changed iter.Seq2[effect.ForkID, page.Number]) {
	if s.early.Load() != nil || replayed < max(minSample, s.Totals.Bytes/sampleShare) ||
		s.cfg.Strategy != WALFirst || s.cfg.Wants != nil || s.cfg.Backup == nil || !s.cfg.Backup.Seekable() {
		return
	}
	changes := map[*segment]int64{}
	for id, block := range changed {
		if g, n := s.locate(id, block); g != nil && g.holds(n) {
			changes[g] += page.Size
		}
	}
	quiet := s.pick(func(g *segment) bool { return g.keep > durable.SmallFile && changes[g] < g.keep/quietShare })
	c := &earlyCopy{relations: map[wal.Relation]bool{}, finished: map[string]Suspects{}, done: make(chan struct{})}
	room := s.Totals.Bytes / 100 * mostPercent
	for _, g := range slices.SortedFunc(maps.Keys(quiet), func(a, b *segment) int { return cmp.Compare(b.keep, a.keep) }) {
		if g.keep > room {
			delete(quiet, g)
		} else {
			c.relations[g.relation], room = true, room-g.keep
		}
	}
	ctx, c.cancel = context.WithCancel(ctx)
	s.early.Store(c)
	s.finish = func(path string, found Suspects) { c.finished[path] = found }
	go func() {
		defer close(c.done)
		c.err = s.fetch(ctx, quiet, nil, storeAll)
	}()
}

// awaitEarly comes before any other use of the backup, and before a quiet file is cut or
// removed. With a relation, it waits only if that has a quiet file.
func (s *Set) awaitEarly(only *wal.Relation) error {
	c := s.early.Load()
	if c == nil || only != nil && !c.relations[*only] {
		return nil
	}
	<-c.done
	return c.err
}

// endEarly lets the quiet files count as finished. Until then a replay that fails
// leaves nothing worth keeping.
func (s *Set) endEarly() error {
	err := s.awaitEarly(nil)
	if c := s.early.Load(); c != nil {
		s.finish = s.cfg.To.Finish
		for path, found := range c.finished {
			s.finish(path, found)
		}
		c.finished = nil
	}
	return err
}

// Stop returns when nothing is being written. It is for a replay that has ended, well or not.
func (s *Set) Stop() {
	if c := s.early.Load(); c != nil {
		c.cancel()
		<-c.done
	}
}
