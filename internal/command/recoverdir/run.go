package recoverdir

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/formats"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// run is one call of Run.
type run struct {
	opt    Options
	result Result
	// onlyLook makes a dry run pass over what pgahead alone cannot do.
	onlyLook bool
	// mends says that an earlier run has met a damaged page, and mended that this
	// one has rebuilt some.
	mends, mended bool
	repository    repo.Repository

	engine   *aio.Engine
	dir      *handover.Dir
	settings *handover.Settings
	hand     *handover.Handover
	spaces   *tablespace.Set
	// storeMemory is what a repository in S3 takes of the memory for WAL.
	storeMemory int64
}

func (r *run) do(outer context.Context) error {
	ctx, err := outer, r.openDir(outer)
	if err == nil {
		var stopWatching context.CancelFunc
		ctx, stopWatching = r.dir.Watch(outer)
		err = r.recover(ctx)
		if cause := context.Cause(ctx); err != nil && outer.Err() == nil && cause != nil {
			err = cause
		}
		defer stopWatching()
	}
	interrupted := outer.Err() != nil && (errors.Is(err, outer.Err()) || errors.Is(err, context.Cause(outer)))
	switch {
	case interrupted && r.opt.Follow:
		r.result.Ending, err = replay.NoCheckpoint, nil // it ended before the replay began
		if r.result.Unchecked = true; r.settings == nil || !r.settings.Stored() {
			r.result.BeforeStart = []string{"the run ended before the flags were stored for it: run again"}
		}
	case interrupted:
		err = failure.Interrupted.Errorf("interrupted: %w\n%s", err, r.describeState())
	case err != nil && ctx.Err() == nil && !r.mends && !r.result.Began && (r.dir == nil || !r.dir.Changed()):
		err = refusal{replay.Classify(err)}
	default:
		err = replay.Classify(err)
	}
	if err != nil && r.hand != nil {
		if slot := r.hand.SlotReliedOn(); slot != "" {
			err = fmt.Errorf("%w\nThe standby cannot open or be promoted until it has streamed again: keep the slot %q on the primary", err, slot)
		}
	}
	return errors.Join(err, r.close(ctx, err))
}

// describeState says what an interrupted run has left.
func (r *run) describeState() string {
	if r.hand == nil || !r.hand.Wrote() {
		return "No WAL has been applied to the directory yet. Run again, or start the server"
	}
	return fmt.Sprintf("The directory is partly recovered, and recovery goes on from %s. Run again, or start the server", r.hand.Current.Redo)
}

func (r *run) openDir(ctx context.Context) error {
	data, err := datadir.Open(r.opt.DataDir)
	if err != nil {
		return err
	}
	if r.engine, err = aio.New(r.opt.IO); err != nil {
		return err
	}
	if why := r.engine.Fallback(); why != nil {
		r.opt.Warn(fmt.Sprintf("using the %v I/O method: %v", r.engine.Method(), why))
	}
	r.dir, err = handover.OpenDir(ctx, r.engine, data, r.opt.DryRun)
	return err
}

// close ends a run that had this outcome. Fetched files that are left over are
// checked one by one if the archive may still answer, and else all kept.
func (r *run) close(ctx context.Context, outcome error) error {
	refused := errors.Is(outcome, ErrRefused)
	var errs []error
	if r.hand != nil {
		if ctx.Err() == nil && (outcome == nil || refused || r.opt.DryRun) {
			errs = append(errs, r.hand.Sources.Tidy(ctx))
		}
		errs = append(errs, r.hand.Sources.Close())
		r.result.Rescued = len(r.hand.Rescued)
	}
	if r.engine != nil {
		r.result.Method, r.result.IO = r.engine.Method(), r.engine.Stats()
		errs = append(errs, r.engine.Close())
	}
	if r.dir != nil {
		errs = append(errs, r.dir.Close(refused))
	}
	return errors.Join(errs...)
}

func (r *run) recover(ctx context.Context) error {
	opt, dir := &r.opt, r.dir
	overrides := opt.Overrides
	overrides.Unconfigured = r.onlyLook
	if err := r.openRepository(ctx, &overrides); err != nil {
		return err
	}
	settings, err := handover.ReadSettings(ctx, dir, overrides, opt.Reconfigured)
	if r.settings = settings; err != nil {
		return err
	}
	if r.spaces, err = tablespace.Open(ctx, dir.FS, dir.Data, opt.TablespaceMapping, dir.Label != nil); err != nil {
		return err
	}
	if opt.Unattended && !dir.Standby {
		opt.Stream = false // it has been promoted since the script was written
	} else if opt.Stream && !dir.Standby {
		return failure.Usage.Errorf("only a standby streams, and %s has no %s", dir.Data.Path, datadir.StandbySignal)
	}
	r.hand = handover.New(dir, settings, walsource.NewSet(r.engine, dir.Data.Join("pg_wal"), dir.Control.SegmentSize), opt.Warn)
	if p, err := r.hand.InterruptedPromotion(ctx, r.engine); err != nil {
		return err
	} else if p != nil {
		return r.resumePromotion(ctx, p)
	}
	intent := handover.Intent{Promote: opt.Promote, Follow: opt.Follow, StayPrimary: opt.StayPrimary, AcceptsEnd: opt.AcceptEnd != 0, Unattended: opt.Unattended}
	if err := r.hand.CheckRequest(ctx, &intent); err != nil {
		return err
	}
	if opt.Follow = intent.Follow; !r.onlyLook {
		if err := r.hand.CheckAllowed(intent); err != nil {
			return err
		}
	}
	if dir.Mode == handover.Crashed && dir.Control.State == control.ShutDown {
		if err := dir.Data.CheckFolders(); err != nil {
			return failure.MissingData.Mark(err)
		}
		return r.leaveClean(ctx)
	}
	if err := dir.Data.CheckFolders("pg_xact"); err != nil { // of which the WAL has more to say
		return failure.MissingData.Mark(err)
	}
	if r.onlyLook {
		settings.Delay = 0
	} else if settings.Delay > 0 && opt.Promote {
		opt.Warn("recovery_min_apply_delay does not hold back a promotion")
		settings.Delay = 0
	}
	return r.replay(ctx)
}

// openRepository makes the repository that the options name, if any, the source of WAL.
func (r *run) openRepository(ctx context.Context, o *handover.Overrides) error {
	opt := &r.opt
	if !opt.namesRepository() {
		return nil
	}
	opened, err := formats.Open(ctx, r.engine, opt.Repository, repo.Options{Stanza: opt.Stanza, Memory: formats.ReadAhead(opt.Memory), Warn: opt.Warn})
	if err != nil {
		return err
	}
	if opened.Store.Remote() {
		r.storeMemory = formats.ReadAhead(opt.Memory)
	}
	switch r.repository, o.Backups = opened.Repository, true; {
	case o.Archive+o.RestoreCommand != "":
		return nil
	case r.dir.Mode == handover.Crashed: // its backups are of use without any WAL
		o.Repository, err = opened.Archive(ctx, r.dir.Control.SystemID)
	default:
		o.Repository, err = opened.WAL(ctx, r.dir.Control.SystemID)
	}
	if o.Repository != nil {
		o.RepositoryCommand = opened.RestoreCommand()
	}
	return err
}

func (r *run) replay(ctx context.Context) error {
	opt, settings := &r.opt, r.hand.Settings
	pageMemory, sourceMemory := replay.ShareMemory(opt.Memory, settings.ReadsInPlace())
	err := r.hand.OpenSources(ctx, walsource.Options{
		Follow: opt.Follow, Memory: sourceMemory - r.storeMemory, Jobs: opt.Jobs, Fetches: opt.Fetches, Provisional: opt.DryRun, Warn: opt.Warn,
	})
	if err != nil {
		return err
	}
	if opt.Stream {
		how := handover.Streaming{Engine: r.engine, Follow: opt.Follow, Provisional: opt.DryRun}
		pageMemory, how.Memory = replay.ShareWithStream(pageMemory)
		if err := r.hand.OpenPrimary(ctx, how); err != nil {
			return err
		}
	}
	req := r.hand.Request()
	req.Promote, req.Follow, req.AcceptEnd, req.AnyRecord = opt.Promote, opt.Follow, opt.AcceptEnd, r.onlyLook
	req.HotStandby, req.CheckAhead, req.Warn = req.HotStandby && !opt.Promote, opt.Jobs > 1, opt.Warn
	if req.Target.Kind != target.None {
		r.result.Target = req.Target.String()
	}
	start, err := walcursor.FindStart(ctx, r.engine, r.hand.Sources, req)
	if err != nil {
		return err
	}
	if err := r.hand.StartAt(ctx, start); err != nil {
		return err
	}
	redo := start.Checkpoint.Redo
	r.result.Start, r.result.End, r.result.Timeline = redo, redo, start.Checkpoint.Timeline
	if err := r.spaces.CheckLinked(r.hand.BackupTime()); err != nil {
		return failure.ForeignTablespace.Mark(err)
	}
	if err := replay.CheckFolders(ctx, r.dir.Data, start); err != nil {
		return err
	}
	start.WarnOfOtherBranches(ctx)
	if r.mends || r.resumesMending() {
		if err := r.mend(ctx, start, sourceMemory-r.storeMemory); err != nil {
			return err
		}
	}

	cfg := replay.Config{
		Start: start, Handover: r.hand, Spaces: r.spaces, Promote: opt.Promote, Follow: opt.Follow,
		RestartInterval: opt.RestartInterval, Memory: pageMemory, Jobs: opt.Jobs, Warn: opt.Warn,
	}
	if opt.Progress != nil {
		cfg.Progress = func(p replay.Progress) { opt.Progress(redo, p, r.engine.Stats()) }
	}
	var report replay.Report
	if opt.DryRun {
		report, r.result.Plan, err = replay.DryRun(ctx, cfg)
	} else if report, err = replay.Run(ctx, cfg); err != nil && r.spaces.Guarded() {
		err = fmt.Errorf("%w\nUntil a run gets past the mapped tablespaces, %s keeps the server from starting", err, r.dir.Data.Join(tablespace.GuardFile))
	}
	r.note(report)
	return r.adviseOnPage(err)
}

// note fills in the result.
func (r *run) note(report replay.Report) {
	res := &r.result
	if report.End == 0 {
		res.Began, res.Unchecked, res.Trouble = report.Began, report.Unchecked, report.Trouble
		return
	}
	res.Report = report
	if res.Ending == replay.NothingToDo {
		res.Start, res.Records = report.End, 0
	}
	if res.Ending != "" && !r.onlyLook {
		res.BeforeStart = r.hand.BeforeStart(report.Limits)
	}
	if report.Trouble != nil {
		res.BeforeStart = append(res.BeforeStart, fmt.Sprintf("it would promote where the WAL breaks off: %v", report.Trouble))
	}
}

// leaveClean ends a run on a cluster that was shut down cleanly.
func (r *run) leaveClean(ctx context.Context) error {
	res, at := &r.result, r.dir.Control.Checkpoint
	missing := replay.MissingTablespaces(ctx, r.spaces, nil)
	if r.opt.DryRun {
		res.Plan = &replay.Plan{Timelines: wal.History{{Timeline: r.dir.Control.Copy.Timeline}}}
		if missing != nil {
			res.Plan.Obstacles = []error{missing}
		}
	} else if missing != nil {
		return missing
	} else if err := r.hand.Prepare(ctx); err != nil {
		return err
	} else if err := r.spaces.Relink(ctx, r.dir.NoteChange); err != nil {
		return err
	}
	res.Ending, res.Start, res.End, res.Timeline = replay.NothingToDo, at, at, r.dir.Control.Copy.Timeline
	if !r.onlyLook {
		res.BeforeStart = r.hand.BeforeStart(nil)
	}
	return nil
}

func (r *run) resumePromotion(ctx context.Context, p *handover.Promotion) error {
	err := r.hand.CheckResumed(ctx, p)
	switch {
	case err != nil:
	case r.opt.DryRun:
		r.result.Plan = &replay.Plan{Timelines: p.History}
	default:
		if err = r.hand.ResumePromotion(ctx, p); err == nil {
			err = r.spaces.Unguard(ctx)
		}
	}
	if err == nil {
		r.result.Ending, r.result.Start, r.result.End, r.result.Timeline = replay.Promoted, p.Fork(), p.Fork(), p.Final.Timeline
		r.result.BeforeStart = r.hand.BeforeStart(nil)
	}
	return err
}
