// Package replay applies WAL to a data directory. It joins the parts: a cursor
// says which records, the page store and the cluster state apply them, and the
// hand-over keeps the directory ready for the server.
package replay

import (
	"context"
	"errors"
	"time"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/clusterstate"
	"github.com/pgahead/pgahead/internal/replay/datafiles"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/stage"
	"github.com/pgahead/pgahead/wal"
)

// Config describes a replay.
type Config struct {
	Start    *walcursor.Start
	Handover *handover.Handover
	Spaces   *tablespace.Set

	Promote, Follow bool
	RestartInterval time.Duration
	Memory          int64 // for the page store
	Jobs            int

	// Base, if set, is the backup whose files the directory is being made from.
	Base *basefiles.Set
	// Scratch says that no server will ever use the directory, so that nothing is
	// handed over or synced.
	Scratch bool
	// Salvage has a Scratch replay write what it has even if the WAL fails it.
	Salvage bool
	// Wants and Damaged are the page store's.
	Wants   func(wal.Relation) bool
	Damaged func(*pagestore.PageError)
	// Admit, if set, sees each record before it is replayed, with the outcome of one that
	// ends a transaction. It returns false to pass over the record.
	Admit func(*wal.Record, *xact.Outcome) bool

	Progress func(Progress) // may be nil
	Warn     func(message string)
}

// Progress is how far a replay has got.
type Progress struct {
	LSN, EstimatedEnd wal.LSN
	LastCommit        time.Time
	Waiting           bool
	Errors            int64
}

// Report is what a replay did, as far as it got.
type Report struct {
	Ending Ending // "" after an error
	walcursor.Position
	Timeline      wal.Timeline
	TargetReached bool
	LastFetch     string
	PagesWritten  int64
	ServerBytes   int64
	// Limits are the primary's in the WAL that is left to the server, if any is.
	Limits *control.Parameters
	// Unchecked says that a server which is no standby will go on past where the
	// run has stopped, and Trouble is what Follow was then waiting out.
	Unchecked bool
	Trouble   error
	// HeldBackInBackup says that records from before the backup's end were left to the server.
	HeldBackInBackup bool
	// Flushed says that a Scratch replay has written all that it applied.
	Flushed bool
	// Counters are the next transaction and multixact after a Scratch replay.
	Counters control.Checkpoint
	// Began says that replay got under way, so that an error is no refusal.
	Began bool
}

// replayer applies a cursor's records.
type replayer struct {
	cfg    *Config
	cursor *walcursor.Cursor
	pages  *pagestore.Store
	state  *clusterstate.State
	dir    *handover.Handover

	storage         storageChanges
	holdback        holdback
	progress        Progress
	nextReport      wal.LSN
	restartedAt     time.Time
	failed, flushed bool    // the page store, after which it is of no more use
	trouble         error   // that Follow is waiting out
	considered      wal.LSN // the last checkpoint that was weighed as a restartpoint
}

// Run replays to the end of WAL or the target, and hands the directory over.
func Run(ctx context.Context, cfg Config) (report Report, err error) {
	dir, settings := cfg.Handover.Dir, cfg.Handover.Settings
	cfg.Jobs = min(cfg.Jobs, max(2, int(cfg.Memory/memoryPerJob)))
	r := &replayer{cfg: &cfg, dir: cfg.Handover, restartedAt: time.Now()}
	if cfg.Start.DoubtsAnyEnd() {
		if report, plan, err := DryRun(ctx, cfg); err != nil {
			return report, err
		} else if len(plan.Obstacles) > 0 {
			return report, errors.Join(plan.Obstacles...)
		}
	}
	mappedUntil, err := prescanTablespaces(ctx, &cfg)
	if err != nil {
		return report, err
	}
	newChanges := func() walcursor.Changes { return new(pagestore.Changes) }
	if cfg.Admit != nil || !pagestore.Gathers(cfg.Memory, cfg.Jobs) {
		newChanges = nil
	}
	if r.cursor, err = cfg.Start.NewCursor(pagestore.Retain(cfg.Memory, cfg.Jobs), newChanges); err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, r.cursor.Close()) }()
	if r.state, err = clusterstate.Open(ctx, slru.Disk{FS: dir.FS}, dir.Data, r.dir.Current.Checkpoint, r.beforeWrite); err != nil {
		return report, err
	}
	files := &datafiles.Dir{
		Engine: cfg.Start.Log.Engine, FS: dir.FS, Data: dir.Data,
		InBackup: func() bool { return r.cursor.Pending.BackupStart != 0 },
	}
	store := pagestore.Config{
		Source: files, Sink: files, Control: dir.Data.Control, Memory: cfg.Memory, Jobs: cfg.Jobs,
		HintsLogged: settings.HintsLogged, BeforeWrite: r.beforeWrite, Wants: cfg.Wants, Damaged: cfg.Damaged,
	}
	if !cfg.Scratch {
		store.Spill = &datafiles.Spill{Engine: files.Engine, Data: dir.Data}
	}
	if cfg.Base != nil {
		store.Base, store.Sink, store.Lazy = cfg.Base, cfg.Base.Sink(files), cfg.Base.Discards()
		defer cfg.Base.Stop()
	}
	if r.pages, err = pagestore.New(store); err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, r.pages.Close()) }()
	r.storage = storageChanges{cfg: &cfg, cursor: r.cursor, pages: r.pages, dir: dir, mappedUntil: mappedUntil}
	r.holdback = newHoldback(&cfg)

	// The first record shows that the WAL is there and is this cluster's.
	first, err := r.cursor.Next(ctx)
	if err == nil && first == nil {
		if _, err := r.cursor.CheckStop(ctx); err != nil {
			return report, err
		}
	}
	var ending Ending
	if err == nil {
		stage.Serial.Do(ctx, func() { ending, err = r.run(ctx, first) })
	}
	if cfg.Salvage && err != nil && ctx.Err() == nil && !r.failed {
		_ = r.finishScratch(ctx) // the first error says more
	}
	report = newReport(&cfg, r.cursor, ending, r.dir.Current.Redo)
	report.PagesWritten, report.Began = r.pages.PagesWritten(), !errors.Is(err, wal.ErrForeign)
	report.Flushed = r.flushed
	report.HeldBackInBackup = r.holdback.holding && !r.holdback.mark.Consistent
	if stop := r.cursor.Stop; (stop == walcursor.AtSignal || stop == walcursor.AtDelay) && !dir.Standby {
		report.Unchecked, report.Trouble = true, r.trouble
	}
	if cfg.Scratch {
		report.Counters = r.state.Shutdown(r.cursor.End)
	}
	if ending == Promoted {
		report.Timeline = r.dir.Current.Timeline
	}
	return report, err
}

// Classify gives a kind to the errors of packages that know nothing of kinds.
func Classify(err error) error {
	if errors.Is(err, wal.ErrForeign) {
		return failure.ForeignWAL.Mark(err)
	}
	return datadir.Classify(err)
}

// newReport describes where a cursor has stopped, for a server that starts at redo.
func newReport(cfg *Config, c *walcursor.Cursor, ending Ending, redo wal.LSN) Report {
	r := Report{
		Ending: ending, Position: c.Position, TargetReached: c.Stop == walcursor.AtTarget, LastFetch: c.LastFetch(),
		Timeline: c.Log().History.At(max(c.Last, cfg.Start.Checkpoint.Redo)),
	}
	if ending == Restartpoint || ending == NoCheckpoint {
		r.ServerBytes, r.Limits = int64(c.End-redo), &r.Highest
	}
	return r
}

func (r *replayer) beforeWrite(ctx context.Context) error { return r.cfg.beforeWrite(ctx, r.cursor) }

func (cfg *Config) beforeWrite(ctx context.Context, c *walcursor.Cursor) error {
	if cfg.Scratch {
		return nil
	}
	return cfg.Handover.BeforeWrite(ctx, c)
}

func (r *replayer) run(ctx context.Context, first *wal.Record) (Ending, error) {
	if err := r.prepare(ctx); err != nil {
		return "", err
	}
	defer r.dir.SyncWAL(context.WithoutCancel(ctx), r.cursor.Log().History)()
	if r.cfg.Progress != nil {
		r.progress.EstimatedEnd = r.dir.EstimateEnd(ctx, r.cursor.Log())
	}
	if first != nil {
		if err := r.take(ctx, first); err != nil {
			return "", err
		}
	}
	// Under Follow, ending the context ends the waiting and not the work that
	// closes the run.
	stopped, replay := ctx, r.advance
	if r.cfg.Follow {
		ctx, replay = context.WithoutCancel(ctx), r.follow
	} else if r.dir.Sources.Primary != nil {
		replay = r.catchUp
	}
	if err := replay(ctx, stopped); err != nil {
		return "", err
	}
	// A standby that has not caught up keeps what it has gained.
	ending, err := r.finish(ctx)
	if err = errors.Join(r.cursor.Shortfall(), err); err != nil {
		return "", err
	}
	return ending, nil
}

// prepare makes the changes that must hold for the server, whenever it takes over.
func (r *replayer) prepare(ctx context.Context) error {
	if err := r.dir.Prepare(ctx); err != nil {
		return err
	}
	if err := r.cfg.Spaces.Relink(ctx, r.dir.Dir.NoteChange); err != nil {
		return err
	}
	if err := r.state.FinishCheckpoint(ctx, r.dir.Current.Checkpoint); err != nil {
		return err
	}
	return r.storage.liftGuard(ctx)
}

// advance replays records until the cursor stops or stopped ends.
func (r *replayer) advance(ctx, stopped context.Context) error {
	const reportEvery = 1 << 20
	for {
		if err := r.skip(ctx); err != nil {
			r.failed = true
			return err
		}
		rec, err := r.cursor.Next(stopped)
		switch {
		case err != nil && stopped.Err() != nil:
			return errors.Join(ignoreCancel(err, stopped), context.Cause(stopped))
		case rec == nil && err == nil && r.holdback.holding && r.endsHere():
			err = r.resume(ctx, true)
		case rec == nil:
			return err
		default:
			err = r.take(ctx, rec)
		}
		if r.failed = err != nil; r.failed {
			return err
		}
		if r.cursor.End >= r.nextReport {
			r.nextReport = r.cursor.End + reportEvery
			r.report(false)
			if stopped.Err() != nil {
				return context.Cause(stopped)
			}
		}
	}
}

// skip applies a run of records that other cores have read, unless somebody has to see each.
func (r *replayer) skip(ctx context.Context) error {
	if r.holdback.holding || len(r.storage.copies) > 0 || r.dir.WatchesRecords() {
		return nil
	}
	run := r.cursor.Skip()
	if run == nil {
		return nil
	}
	if err := r.state.Pass(ctx, run.XID, run.Ended); err != nil {
		return err
	}
	return r.pages.AddChanges(ctx, run.Changes.(*pagestore.Changes), run.From, run.To, r.cursor.End)
}

// ignoreCancel drops an error that says no more than that ctx has ended.
func ignoreCancel(err error, ctx context.Context) error {
	if err == ctx.Err() || err == context.Cause(ctx) {
		return nil
	}
	return err
}

func (r *replayer) report(waiting bool) {
	if r.cfg.Progress != nil {
		r.progress.LSN, r.progress.LastCommit, r.progress.Waiting = r.cursor.End, r.cursor.LastCommit, waiting
		r.cfg.Progress(r.progress)
	}
}

// take applies a record, unless replay is held back.
func (r *replayer) take(ctx context.Context, rec *wal.Record) error {
	r.dir.NoteForSlots(rec, r.cursor)
	switch h := &r.holdback; {
	case !h.holding && h.wants(rec, r):
		return r.hold()
	case !h.holding:
		return r.apply(ctx, rec)
	case r.dir.CanRestart(r.cursor) && r.cursor.Usable.Redo > h.mark.Last:
		return r.resume(ctx, false)
	}
	return nil
}

func (r *replayer) apply(ctx context.Context, rec *wal.Record) error {
	if r.cfg.Admit != nil && !r.cfg.Admit(rec, &r.cursor.Outcome) {
		return nil
	}
	if len(r.storage.copies) > 0 {
		if err := r.storage.checkCopySources(rec); err != nil {
			return err
		}
	}
	if err := r.pages.Add(ctx, rec); err != nil {
		return err
	}
	if err := r.state.Apply(ctx, rec, &r.cursor.Outcome); err != nil {
		return err
	}
	if !r.state.FullPageWrites() {
		r.pages.WithoutImages()
		r.holdback.withoutImages = true
	}
	switch rec.Rmgr {
	case wal.Transaction:
		if len(r.cursor.Outcome.Dropped) > 0 {
			return r.storage.apply(ctx, rec)
		}
	case wal.Storage, wal.Database, wal.Tablespace, wal.RelMap:
		return r.storage.apply(ctx, rec)
	case wal.XLOG, wal.Standby:
		if usable := r.cursor.Usable.LSN; usable != r.considered && !r.cfg.Scratch && r.dir.CanRestart(r.cursor) {
			if r.considered = usable; r.restartDue() {
				return r.restart(ctx)
			}
			return r.dir.Passed(r.cursor)
		}
	}
	return nil
}

func (r *replayer) restartDue() bool {
	redo := r.cursor.Usable.Redo
	return time.Since(r.restartedAt) >= r.cfg.RestartInterval ||
		r.storage.waitsFor(redo) || r.holdback.waitsFor(redo) || r.dir.Sources.Crowded()
}

// restart makes the usable checkpoint the one to start from. As in the server,
// it does not while WAL has met a page that is missing.
func (r *replayer) restart(ctx context.Context) error {
	if err := r.pages.Flush(ctx); err != nil || r.pages.Missing() != nil {
		return err
	}
	if err := r.dir.Restartpoint(ctx, r.cursor, r.state, r.cfg.Promote); err != nil {
		return err
	}
	r.restartedAt, r.holdback.removedAt = time.Now(), 0
	return r.storage.restarted(ctx)
}
