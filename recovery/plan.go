package recovery

import (
	"context"
	"errors"
	"math/bits"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// dryRun fills in the result that a run would have, and its Plan.
func (j *job) dryRun(ctx context.Context) error {
	s, err := j.takeSurvey(ctx, true)
	if s == nil || ctx.Err() != nil || errors.Is(err, wal.ErrForeign) {
		return err
	}
	if err == nil {
		err = s.check()
	}
	plan := &Plan{Timelines: j.history, Paths: s.outsidePaths(), SpaceBytes: s.copiedBytes}
	obstacles := []error{err, s.hollowTablespace()}
	for _, c := range s.created {
		obstacles = append(obstacles, j.spaces.CheckNew(c.Path))
	}
	ending := s.ending()
	if ending == Restartpoint || ending == NoCheckpoint {
		redo := j.current.Redo
		if ending == Restartpoint {
			redo = s.newest.Redo
		}
		if j.result.ServerBytes = int64(s.end - redo); j.source != j.local {
			plan.SpaceBytes += j.result.ServerBytes
		}
		if s.mappedUntil > redo {
			obstacles = append(obstacles, errNoCheckpointAfterMapping(s.mappedUntil))
		}
	}
	for id, pages := range s.forks {
		count, growth := measureFork(j.dir, id, pages)
		plan.Pages, plan.SpaceBytes = plan.Pages+count, plan.SpaceBytes+growth
	}
	if plan.Obstacles = slices.DeleteFunc(obstacles, func(err error) bool { return err == nil }); len(plan.Obstacles) == 0 {
		j.result.Ending = ending
	}
	j.result.Plan = plan
	s.report()
	if j.result.Ending == Promoted {
		j.result.Timeline = j.history.At(s.last)
	}
	return nil
}

// outsidePaths lists the directories outside the data directory that a run would write.
func (s *survey) outsidePaths() (paths []string) {
	for _, t := range s.spaces.Linked() {
		paths = append(paths, t.Path)
	}
	for _, c := range s.created {
		place, _ := s.spaces.Resolve(c.Path)
		paths = append(paths, place)
	}
	if info, err := os.Lstat(s.dir.Join("pg_wal")); err == nil && info.Mode()&os.ModeSymlink != 0 {
		path, _ := filepath.EvalSymlinks(s.dir.Join("pg_wal"))
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// measureFork counts a fork's pages, and the bytes by which they lengthen it.
func measureFork(dir *datadir.Dir, id forkID, pages pageSet) (count, growth int64) {
	for word, set := range pages {
		count += int64(bits.OnesCount64(set))
		growth = max(growth, (int64(word)*64+int64(bits.Len64(set)))*page.Size)
	}
	for segment := uint32(0); growth > 0; segment++ {
		info, err := os.Stat(dir.Join(dir.ForkPath(id.relation, id.fork, segment)))
		if err != nil {
			break
		}
		growth -= info.Size()
	}
	return count, max(growth, 0)
}
