package replay

import (
	"context"
	"errors"
	"math/bits"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Plan is what a dry run adds to its Report. Package recovery describes it.
type Plan struct {
	Timelines         wal.History
	Paths             []string
	Pages, SpaceBytes int64
	Obstacles         []error
}

// DryRun returns the report that Run would, and changes nothing.
func DryRun(ctx context.Context, cfg Config) (Report, *Plan, error) {
	s, err := readAhead(ctx, &cfg, true)
	if s == nil || ctx.Err() != nil || errors.Is(err, wal.ErrForeign) {
		return Report{}, nil, errors.Join(err, context.Cause(ctx))
	}
	c, dir := s.cursor, cfg.Handover.Dir.Data
	if err == nil {
		_, err = cfg.checkEnding(ctx, c)
		err = errors.Join(c.Shortfall(), err)
	}
	plan := &Plan{Timelines: c.Log().History, Paths: s.outsidePaths(), SpaceBytes: s.copiedBytes}
	obstacles := []error{err, MissingTablespaces(ctx, cfg.Spaces, s.mentioned)}
	for _, created := range s.created {
		obstacles = append(obstacles, cfg.Spaces.CheckNew(created))
	}
	ending, redo := cfg.ending(c), c.End
	switch ending {
	case Restartpoint:
		redo = c.Usable.Redo
	case NoCheckpoint:
		redo = cfg.Start.Checkpoint.Redo
	}
	if s.mappedUntil > redo {
		obstacles = append(obstacles, errNoCheckpointAfterMapping(s.mappedUntil))
	}
	kept, err := cfg.Handover.BytesToKeep(redo, c.End)
	plan.SpaceBytes += kept
	for id, pages := range s.forks {
		count, growth := measureFork(dir, id, pages)
		plan.Pages, plan.SpaceBytes = plan.Pages+count, plan.SpaceBytes+growth
	}
	report := newReport(&cfg, c, ending, redo)
	if plan.Obstacles = slices.DeleteFunc(append(obstacles, err), func(err error) bool { return err == nil }); len(plan.Obstacles) > 0 {
		report.Ending = ""
	}
	return report, plan, context.Cause(ctx)
}

// outsidePaths lists the directories outside the data directory that a run would write.
func (s *prescan) outsidePaths() (paths []string) {
	for _, t := range s.cfg.Spaces.Linked() {
		paths = append(paths, t.Path)
	}
	for _, created := range s.created {
		place, _ := s.cfg.Spaces.Resolve(created)
		paths = append(paths, place)
	}
	walDir := s.cfg.Handover.Dir.Data.Join("pg_wal")
	if info, err := os.Lstat(walDir); err == nil && info.Mode()&os.ModeSymlink != 0 {
		path, _ := filepath.EvalSymlinks(walDir)
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// measureFork counts a fork's pages, and the bytes by which they lengthen it.
func measureFork(dir *datadir.Dir, id effect.ForkID, pages pageSet) (count, growth int64) {
	for word, set := range pages {
		count += int64(bits.OnesCount64(set))
		growth = max(growth, (int64(word)*64+int64(bits.Len64(set)))*page.Size)
	}
	for segment := uint32(0); growth > 0; segment++ {
		info, err := os.Stat(dir.Join(dir.ForkPath(id.Relation, id.Fork, segment)))
		if err != nil {
			break
		}
		growth -= info.Size()
	}
	return count, max(growth, 0)
}
