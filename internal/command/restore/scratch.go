package restore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/wal"
)

// newScratchJob returns a job in a temporary directory, which no server will use.
func newScratchJob(req *Request) (*job, error) {
	req.setDefaults()
	path, err := os.MkdirTemp("", "pgahead-")
	if err != nil {
		return nil, refusal{fmt.Errorf("%w: set TMPDIR to a directory for temporary files", err)}
	}
	to := newDestination(req, path)
	to.scratch = true
	return &job{req: req, to: to}, nil
}

// discard removes a temporary directory, all but WAL of which it may have the only copy.
func (d *destination) discard(ctx context.Context) error {
	if err := errors.Join(d.stopCommitting(), d.clear(ctx)); err != nil {
		return err
	}
	if d.holdsOnlyCopy {
		d.req.warnf("restore_command may have taken files out of the archive. They are in %s: put them back", d.join("pg_wal"))
		return nil
	}
	return os.Remove(d.path)
}

// DryRun returns what Run would do. It reads the WAL and the backup's small files, into
// a temporary directory.
func DryRun(ctx context.Context, req Request) (Result, error) {
	real, err := peekDestination(&req)
	if err != nil {
		return Result{}, refusal{Classify(err)}
	}
	j, err := newScratchJob(&req)
	if err != nil {
		return Result{}, err
	}
	err = j.planSubset(ctx, func(a *attempt, ctx context.Context) error { return a.plan(ctx, real) })
	if err = errors.Join(Classify(err), j.to.discard(ctx)); err != nil && ctx.Err() == nil {
		err = refusal{err}
	}
	return j.result, err
}

// prepareScratch takes the steps before replay.
func (a *attempt) prepareScratch(ctx context.Context, strategy basefiles.Strategy, wants func(wal.Relation) bool) error {
	if err := a.open(ctx); err != nil {
		return err
	}
	if err := a.lay(ctx, strategy, wants); err != nil {
		return err
	}
	if err := a.configure(ctx); err != nil {
		return err
	}
	return a.findStart(ctx)
}

func (a *attempt) plan(ctx context.Context, real *destination) (err error) {
	if err := a.prepareScratch(ctx, basefiles.Outline, a.req.wants()); err != nil {
		return err
	}
	if a.result.Report, a.result.Plan, err = replay.DryRun(ctx, a.replayConfig()); err != nil {
		return err
	}
	plan := a.result.Plan
	plan.SpaceBytes += a.files.Totals.Bytes + int64(a.dir.Control.SegmentSize)
	if choice := a.req.Choice; choice != nil {
		plan.SpaceBytes = choice.bytes + int64(a.dir.Control.SegmentSize)
	}
	needs := map[string]int64{real.path: a.files.Totals.Bytes}
	for _, t := range a.backup.Tablespaces() {
		place, err := real.placeOf(t)
		if plan.Paths = append(plan.Paths, place); err != nil {
			plan.Obstacles = append(plan.Obstacles, err)
		}
		needs[place] += a.files.Totals.ByTablespace[t.OID]
		needs[real.path] -= a.files.Totals.ByTablespace[t.OID]
	}
	if a.req.WALDir != "" {
		plan.Paths = append(plan.Paths, a.req.WALDir)
	}
	slices.Sort(plan.Paths)
	if a.req.Choice != nil {
		clear(needs)
	}
	if real.journal.backup == nil {
		plan.Obstacles = append(plan.Obstacles, lackOfSpace(append([]string{real.path}, plan.Paths...), needs, plan.SpaceBytes, volumeOf)...)
	}
	return nil
}
