package recoverdir

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/replay/rebuild"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/units"
)

// mayMend reports whether another run may get past the page at which this one has
// stopped. Looking for such pages takes a second reading of the WAL, so a run does that
// only after one has been met.
func (r *run) mayMend(ctx context.Context, outcome error) bool {
	_, badPage := errors.AsType[*pagestore.PageError](outcome)
	return badPage && ctx.Err() == nil && r.repository != nil && (!r.mends || r.mended && r.opt.Follow)
}

// resumesMending reports whether a run that was stopped may have left half a page, which
// without checksums replay would not notice.
func (r *run) resumesMending() bool {
	if r.opt.DryRun || !rebuild.Interrupted(r.dir.Data) {
		return false
	} else if r.repository == nil {
		r.opt.Warn("a repair was stopped while it wrote pages: run pgahead repair before you start the server")
	}
	return r.repository != nil
}

func (r *run) adviseOnPage(err error) error {
	if _, badPage := errors.AsType[*pagestore.PageError](err); badPage && r.repository == nil {
		return fmt.Errorf("%w\nTo rebuild the page from a backup, run again with --repo", err)
	}
	return err
}

// mend rebuilds the damaged pages that replay will need, as of a moment that the
// directory has to pass anyway. Of those that it cannot rebuild it only warns, since a
// later record may yet overwrite them.
func (r *run) mend(ctx context.Context, start *walcursor.Start, memory int64) (err error) {
	sources := r.hand.Sources
	if r.dir.Mode != handover.Signalled { // replay reads pg_wal alone
		sources = sources.WithoutArchive()
		defer func() { err = errors.Join(err, sources.Tidy(ctx), sources.Close()) }()
		opts := walsource.Options{Memory: memory, Jobs: r.opt.Jobs, Fetches: r.opt.Fetches, Warn: r.opt.Warn}
		if err := r.hand.LookIntoArchive(sources, opts); err != nil {
			return err
		}
	}
	at := start.Checkpoint
	b := rebuild.New(rebuild.Config{
		Engine: r.engine, Dir: r.dir.Data, Sources: sources, Repository: r.repository, History: start.Log.History,
		End: rebuild.End{Checkpoint: at.Checkpoint, CheckpointLSN: at.LSN, LSN: start.Goal.MinPoint, BackupStart: start.Goal.BackupStart},
	})
	defer func() { err = errors.Join(err, b.Close()) }()
	earlier, err := b.Unfinished(ctx)
	if err != nil {
		return err
	}
	suspects, end, err := b.Needed(ctx, start)
	if err != nil {
		return err
	}
	if r.dir.Mode == handover.Crashed {
		b.End.LSN = end
	}
	outcomes, err := b.Rebuild(ctx, append(suspects, earlier.Suspects...))
	if err != nil {
		return err
	}
	if err := r.hand.SyncWAL(ctx, start.Log.History)(); err != nil {
		return err
	}
	saved, err := b.Write(ctx, outcomes, r.dir.BeginChange)
	if err != nil {
		return err
	}
	if r.mended = saved != "" && len(suspects) > 0; r.reportMending(outcomes, saved) {
		return b.Finish(ctx, earlier)
	}
	return nil
}

// reportMending warns of each outcome, and reports whether all have been rebuilt.
func (r *run) reportMending(outcomes []*rebuild.Outcome, saved string) (all bool) {
	const shown = 10
	dir, pages, left := r.dir.Data, 0, 0
	for i, o := range outcomes {
		place := fmt.Sprintf("block %d of %s", o.First, dir.ForkPath(o.Relation, o.Fork, uint32(o.First)/dir.Control.SegmentBlocks))
		switch pages += len(o.Blocks); {
		case o.Err != nil:
			if left++; left <= shown {
				r.opt.Warn(fmt.Sprintf("%s cannot be rebuilt: %v", place, o.Err))
			}
		case i-left >= shown || !o.Changes():
		case o.Origin == rebuild.FromBackup:
			r.opt.Warn(fmt.Sprintf("rebuilt %s from the backup %s: %s", place, o.Backup, o.Reason))
		default:
			r.opt.Warn(fmt.Sprintf("rebuilt %s from the WAL: %s", place, o.Reason))
		}
	}
	if saved != "" {
		r.opt.Warn(fmt.Sprintf("rebuilt %s that replay needs; the old bytes are in %s. Other pages may be damaged too: run pgahead repair afterwards", units.Count(pages, "page"), saved))
	}
	return left == 0
}
