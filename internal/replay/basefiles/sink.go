package basefiles

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/datafiles"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// sink is a directory's files, and tells the Set what happens to them.
type sink struct {
	*datafiles.Dir
	set *Set
}

// Sink returns what the page store has to use in place of the directory's files.
func (s *Set) Sink(files *datafiles.Dir) pagestore.Sink {
	files.Sparse = s.Discards()
	return sink{files, s}
}

func (k sink) pathOf(id effect.ForkID, block page.Number) string {
	return k.Data.ForkPath(id.Relation, id.Fork, uint32(block/k.set.segmentPages()))
}

func (k sink) Write(ctx context.Context, r *pagestore.Run) error {
	s := k.set
	if !s.stores(r.Relation) && r.Fork == wal.MainFork {
		s.mu.Lock()
		g, _ := s.locate(r.ForkID, r.Blocks[0])
		for i := 0; g != nil && i < len(r.Blocks); i++ {
			g.markWritten(r.Blocks[i] % s.segmentPages())
		}
		// DamagedPages reads a suspect again if the file has been written whole.
		needless := s.last && (g != nil || s.suspects[k.pathOf(r.ForkID, r.Blocks[0])].none())
		if s.mu.Unlock(); needless {
			return nil
		}
	}
	if r.WantedAgain && r.Fork == wal.MainFork { // it goes through the page cache, which direct writes must not meet
		if err := s.awaitEarly(&r.Relation); err != nil {
			return err
		}
	}
	if finished := s.cfg.To.Finished(); len(finished) > 0 && !r.Creates && s.flushes.Load() <= 1 {
		if _, ok := finished[k.pathOf(r.ForkID, r.Blocks[0])]; ok {
			return k.writeDiffering(ctx, r)
		}
	}
	return k.Dir.Write(ctx, r)
}

// writeDiffering spares a file that an earlier run has finished. It probably has these pages.
func (k sink) writeDiffering(ctx context.Context, r *pagestore.Run) error {
	there, pages := *r, make([]page.Page, len(r.Pages)+1)
	there.Pages, there.Spare = nil, &pages[len(r.Pages)]
	for i := range r.Pages {
		there.Pages = append(there.Pages, &pages[i])
	}
	if err := k.Read(ctx, &there); err != nil {
		return err
	}
	differing := *r
	differing.Blocks, differing.Pages = nil, nil
	for i, p := range r.Pages {
		if *p != pages[i] {
			differing.Blocks, differing.Pages = append(differing.Blocks, r.Blocks[i]), append(differing.Pages, p)
		}
	}
	if len(differing.Blocks) == 0 {
		return nil
	}
	return k.Dir.Write(ctx, &differing)
}

func (k sink) Shorten(ctx context.Context, id effect.ForkID, from, to page.Number) error {
	if err := k.set.awaitEarly(&id.Relation); err != nil {
		return err
	}
	if err := k.Dir.Shorten(ctx, id, from, to); err != nil {
		return err
	}
	return k.set.measure(id)
}

func (k sink) Apply(ctx context.Context, e effect.Effect) error {
	s, only := k.set, &e.Relation
	if e.Kind == effect.CopyDatabase || e.Kind == effect.DropDatabase {
		only = nil
	}
	if err := s.awaitEarly(only); err != nil {
		return err
	}
	if e.Kind == effect.CopyDatabase {
		inSource := func(g *segment) bool { return effect.ForkID{Relation: g.relation}.In(e.From) }
		if err := s.fetch(ctx, s.pick(inSource), nil, storeHeld); err != nil {
			return err
		}
	}
	if err := k.Dir.Apply(ctx, e); err != nil {
		return err
	}
	switch e.Kind {
	case effect.Drop:
		return s.measure(e.ForkID)
	case effect.CopyDatabase, effect.DropDatabase:
		s.mu.Lock()
		maps.DeleteFunc(s.held, func(id segmentID, _ *segment) bool { return effect.ForkID{Relation: id.relation}.In(e.Relation) })
		s.mu.Unlock()
	}
	if e.Kind == effect.CopyDatabase {
		s.copySuspects(k.Data, e)
	}
	return nil
}

// measure follows a truncation or a drop: the backup's pages past a file's end are not wanted.
func (s *Set) measure(id effect.ForkID) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for number := uint32(0); id.Fork == wal.MainFork && number <= s.lastSegment[id.Relation]; number++ {
		g := s.held[segmentID{id.Relation, number}]
		if g == nil {
			continue
		}
		switch info, err := os.Stat(s.join(g.path)); {
		case err == nil && info.Size() > 0:
			g.keep = min(g.keep, info.Size())
		case err == nil || errors.Is(err, fs.ErrNotExist):
			delete(s.held, g.segmentID)
		default:
			return err
		}
	}
	return nil
}

// copySuspects follows the copy of a database, whose source may yet be dropped.
func (s *Set) copySuspects(dir *datadir.Dir, e effect.Effect) {
	from, to := dir.DatabasePath(e.From.Tablespace, e.From.Database), dir.DatabasePath(e.Relation.Tablespace, e.Relation.Database)
	for _, name := range slices.Collect(maps.Keys(s.suspects)) {
		if copied := path.Join(to, path.Base(name)); path.Dir(name) == from {
			s.suspect(copied, s.suspects[name])
			s.cfg.To.Finish(copied, s.suspects[name])
		}
	}
}
