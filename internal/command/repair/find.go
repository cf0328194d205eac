package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/rebuild"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
	"github.com/pgahead/pgahead/wal"
)

// Page names a page as verify does: by its file within the data directory, and its
// block within that file.
type Page struct {
	File  string
	Block uint32
}

// ParsePage reads FILE:BLOCK.
func ParsePage(text string) (Page, error) {
	file, number, _ := strings.Cut(text, ":")
	block, err := strconv.ParseUint(number, 10, 32)
	p := Page{path.Clean(file), uint32(block)}
	if _, _, _, ok := datadir.ParsePath(p.File); !ok || err != nil {
		return p, errors.New("it must be a relation's file within the data directory and a block of that file, such as base/5/16384:3")
	}
	return p, nil
}

// findings is what the checks have found.
type findings struct {
	suspects []rebuild.Suspect
	hopeless []*rebuild.Outcome
	// unchecked says why the files' lengths could not be checked.
	unchecked error
	// unread says that some catalogs could not be read, which are the shared ones or those of unreadNames.
	unread      bool
	unreadNames []string
}

// add takes in some blocks, each by itself.
func (f *findings) add(s rebuild.Suspect, blocks uint32) {
	for range max(blocks, 1) {
		s.End = s.First + 1
		f.suspects = append(f.suspects, s)
		s.First++
	}
}

func (f *findings) giveUp(s rebuild.Suspect, why error) {
	f.hopeless = append(f.hopeless, &rebuild.Outcome{Suspect: s, Err: why})
}

func (j *job) find(ctx context.Context, r *rebuild.Rebuilder) (f findings, err error) {
	if len(j.Pages) > 0 {
		return f, j.findNamed(&f)
	}
	// A running server logs a drop or a truncation first, so a listing from before the
	// WAL is read lacks nothing that the WAL does not explain.
	listing, err := j.dir.Walk()
	if err != nil {
		return f, err
	}
	if err := j.findBadPages(ctx, &f); err != nil {
		return f, err
	}
	lengths, err := r.Lengths(ctx)
	if err != nil {
		return f, err
	}
	j.result.LengthsFrom, f.unchecked = lengths.Backup, lengths.Failure
	err = j.findShortFiles(ctx, r, &f, listing, lengths)
	return f, cmp.Or(context.Cause(ctx), err)
}

func (j *job) findNamed(f *findings) error {
	perFile := j.dir.Control.SegmentBlocks
	for _, p := range j.Pages {
		rel, fork, segment, _ := datadir.ParsePath(p.File)
		block := uint64(segment)*uint64(perFile) + uint64(p.Block)
		switch {
		case p.File != j.dir.ForkPath(rel, fork, segment) || block >= uint64(rebuild.ToEnd):
			return failure.Usage.Errorf("%s cannot be a file of this cluster", p.File)
		case p.Block >= perFile:
			return failure.Usage.Errorf("%s cannot have a block %d: count from the start of the file, as verify does. The server's block %[2]d is %s:%d",
				p.File, p.Block, j.dir.ForkPath(rel, fork, p.Block/perFile), p.Block%perFile)
		}
		f.add(rebuild.Suspect{ForkID: effect.ForkID{Relation: rel, Fork: fork}, First: page.Number(block), Reason: "named with --page"}, 1)
	}
	return nil
}

// checkNamedExist keeps a mistyped block from passing for a sound one. It is for a run
// that found nothing to rebuild, so the history has no such page either.
func (j *job) checkNamedExist() error {
	for _, p := range j.Pages {
		info, err := os.Stat(j.dir.Join(p.File))
		if errors.Is(err, os.ErrNotExist) || err == nil && int64(p.Block) >= info.Size()/page.Size {
			return failure.Usage.Errorf("%s has no block %d, and by its history should have none: check the numbers", p.File, p.Block)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (j *job) findBadPages(ctx context.Context, f *findings) error {
	found, err := verify.Run(ctx, verify.Options{DataDir: j.dir.Path, Engine: j.Engine, Jobs: j.Jobs, Memory: j.Memory, Progress: j.Progress})
	if err != nil {
		return err
	}
	for _, warning := range found.Warnings {
		j.Warn(warning)
	}
	j.result.PagesChecked = found.Pages
	suspect := func(p verify.Problem) rebuild.Suspect {
		rel, fork, _, _ := datadir.ParsePath(p.File)
		return rebuild.Suspect{ForkID: effect.ForkID{Relation: rel, Fork: fork}, First: p.ForkBlock, End: p.ForkBlock + 1, Reason: p.Reason}
	}
	for _, p := range found.Problems {
		if s := suspect(p); p.Block == j.dir.Control.SegmentBlocks {
			f.giveUp(s, failure.Unsupported.Errorf("repair does not cut files: copy %s, then cut it to a segment's length", p.File))
		} else {
			// A run of zeros stays whole, since only some of its pages need have held data.
			s.HeldData, s.End = p.Blocks > 0, s.First+page.Number(max(p.Blocks, 1))
			f.suspects = append(f.suspects, s)
		}
	}
	// A standby would overwrite these by itself, but pg_checksums does not know that.
	for _, p := range found.Pending {
		if s := suspect(p); j.dir.Control.State == control.ShutDownInRecovery {
			s.Optional = true
			f.add(s, p.Blocks)
		}
	}
	for _, p := range found.ZeroRuns {
		s := suspect(p)
		s.Optional, s.MayBeUnused = true, true
		f.add(s, p.Blocks)
	}
	return nil
}

// findShortFiles holds the files against the lengths that their history gives, and against the
// catalogs and the visibility maps.
func (j *job) findShortFiles(ctx context.Context, r *rebuild.Rebuilder, f *findings, listing *datadir.Listing, lengths rebuild.Lengths) error {
	has := map[effect.ForkID]int64{}
	for _, file := range listing.Files {
		if id := (effect.ForkID{Relation: file.Relation, Fork: file.Fork}); file.Size > 0 || file.Segment == 0 {
			has[id] = int64(file.Segment)*int64(j.dir.Control.SegmentBlocks)*page.Size + file.Size
		}
	}
	unlogged := func(rel wal.Relation) bool {
		_, ok := has[effect.ForkID{Relation: rel, Fork: wal.InitFork}]
		return ok
	}
	missing := func(id effect.ForkID) rebuild.Suspect {
		return rebuild.Suspect{ForkID: id, End: rebuild.ToEnd, Reason: "the file is missing"}
	}
	cutShort := func(id effect.ForkID) rebuild.Suspect {
		return rebuild.Suspect{ForkID: id, First: page.Number(has[id] / page.Size), End: rebuild.ToEnd, Reason: "the file is cut short"}
	}
	names := j.newFinder()
	defer names.Close()
	exact, owned := names.Exact(ctx), map[wal.Relation]bool{}
	sound, unsound := names.Each(ctx, func(rel *catalog.Relation) {
		if owned[rel.Files] {
			return
		}
		owned[rel.Files] = true
		id := effect.ForkID{Relation: rel.Files}
		_, there := has[id]
		switch _, expected := lengths.Sizes[id]; {
		case there || !exact && !expected:
		case !rel.Unlogged:
			f.suspects = append(f.suspects, missing(id))
		case j.dir.Control.State == control.ShutDown: // after a crash the server makes it again
			f.giveUp(missing(id), rebuild.ErrUnlogged)
		}
	})
	unread := exact && (len(unsound) > 0 || len(sound) == 0)
	if unread && lengths.Backup == "" {
		j.Warn(fmt.Sprintf("some catalogs cannot be read, so a missing file may have gone unnoticed (databases: %q). Run again afterwards, or name a backup with --repo", unsound))
	}
	f.unread, f.unreadNames = unread, unsound
	// A crash leaves the files of an unfinished transaction behind, and anyone may remove
	// those. A prepared transaction's are not in the catalogs either.
	prepared, _ := os.ReadDir(j.dir.Join("pg_twophase"))
	for id, size := range lengths.Sizes {
		actual, there := has[id]
		orphan := exact && len(prepared) == 0 && sound[id.Relation.Database] && !owned[id.Relation]
		switch {
		case !isLogged(id.Fork) || orphan || id.Fork == wal.MainFork && unlogged(id.Relation):
		case actual >= size && (there || !exact || sound[id.Relation.Database]): // an empty one may have been dropped
		case there:
			s := cutShort(id)
			s.MayBeUnused = true
			f.suspects = append(f.suspects, s)
		case exact || j.dir.Has(j.dir.DatabasePath(id.Relation.Tablespace, id.Relation.Database)): // a standby's drop of a database may be ahead
			f.suspects = append(f.suspects, missing(id))
		}
	}
	for id := range has {
		if _, mapped := has[effect.ForkID{Relation: id.Relation, Fork: wal.VisibilityFork}]; !mapped || id.Fork != wal.MainFork || !owned[id.Relation] {
			continue
		}
		s := cutShort(id)
		if lost, err := r.HasVisibleFrom(ctx, id.Relation, s.First); err != nil {
			return err
		} else if lost {
			f.suspects = append(f.suspects, s)
		}
	}
	return nil
}
