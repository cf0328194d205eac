package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/formats"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// attempt is a job's work with one backup.
type attempt struct {
	*job
	info     repo.Info
	hasOlder bool // another backup is left to try

	backup  repo.Backup  // nil once all of it has been written
	archive repo.Archive // nil unless the WAL is the repository's
	files   *basefiles.Set
	dir     *handover.Dir
	hand    *handover.Handover
	spaces  *tablespace.Set
	start   *walcursor.Start
	memory  budget

	backupDone, walDone, walTotal atomic.Int64
}

// budget divides the memory that a job may use.
type budget struct {
	files      int // read at once
	pages, wal int64
}

const (
	// fileMemory is for a file that is being read: its buffers and a decoder.
	fileMemory = basefiles.JobMemory + 6<<20
	// listMemory is for a file in the backup's lists and in ours.
	listMemory = 512
)

func (o *Options) budget() (b budget) {
	memory := o.Memory
	if b.files = 2*o.Jobs + 2; o.Remote {
		b.files, memory = max(b.files, 32), memory-2*formats.ReadAhead(memory)
	}
	b.pages, b.wal = replay.ShareMemory(memory, o.RestoreCommand == "")
	b.files = max(1, min(b.files, int(b.pages/3/fileMemory)))
	b.pages = max(b.pages-int64(b.files)*fileMemory, b.pages/2)
	return b
}

// open finds the backup's files and the WAL that goes with it.
func (a *attempt) open(ctx context.Context) (err error) {
	req := a.req
	if !a.to.journal.merged {
		if a.backup, err = req.Repository.Open(ctx, a.info.Label); err != nil {
			return err
		}
		a.to.spaces = a.backup.Tablespaces
	}
	if a.memory = req.budget(); req.Archive == "" && req.RestoreCommand == "" {
		a.archive, err = req.Repository.Archive(ctx, a.info.SystemID)
	}
	return err
}

// lay writes the backup's small files, and opens the directory.
func (a *attempt) lay(ctx context.Context, strategy basefiles.Strategy, wants func(wal.Relation) bool) (err error) {
	req := a.req
	cfg := basefiles.Config{
		Backup: a.backup, To: a.to, Engine: req.Engine, Strategy: strategy, Jobs: a.memory.files, Wants: wants,
		Progress: func(done int64) {
			a.backupDone.Store(done)
			a.showProgress()
		},
	}
	if req.KeepDamaged {
		cfg.Damaged = a.to.damagedObject
	}
	if a.files, err = basefiles.New(cfg); err != nil {
		return err
	}
	if a.backup != nil {
		if err := a.files.Lay(ctx); err != nil {
			return err
		}
		if err := a.checkLaid(); err != nil {
			return err
		}
		if err := a.to.finishLaying(ctx); err != nil {
			return err
		}
	}
	a.result.Files = a.files.Totals
	a.memory.pages = max(a.memory.pages-a.files.Totals.Files*listMemory, a.memory.pages/2, pagestore.MinMemory)
	data, err := datadir.OpenUnfinished(a.to.path)
	if err != nil {
		return err
	}
	a.files.Use(data.Control)
	a.dir, err = handover.OpenDir(ctx, req.Engine, data, false)
	return err
}

// checkLaid refuses files that are not a base backup's.
func (a *attempt) checkLaid() error {
	for _, needed := range [][2]string{{datadir.HiddenControl, "pg_control"}, {"PG_VERSION", "PG_VERSION"}, {backup.LabelFile, backup.LabelFile}} {
		if _, err := os.Lstat(a.to.join(needed[0])); err != nil {
			return repo.Damaged("the backup "+a.info.Label, "has no %s", needed[1])
		}
	}
	return nil
}

func (a *attempt) showProgress() {
	bytes := a.info.Bytes
	if bytes > 0 {
		bytes += a.walTotal.Load()
	}
	done := a.backupDone.Load() + a.walDone.Load()
	a.req.Progress(done, max(bytes, min(done, 2*bytes)))
}

// configure reads the backup's configuration, and lays the request over it.
func (a *attempt) configure(ctx context.Context) (err error) {
	req, dir := a.req, a.dir
	inclusive := !req.Point.Exclusive
	flags := handover.Overrides{
		Restoring: true, Archive: req.Archive, RestoreCommand: req.RestoreCommand, ArchiveOff: req.ArchiveOff,
		HasTarget: true, TargetKind: req.Point.Kind, TargetValue: req.Point.Value, Inclusive: &inclusive, Timeline: req.Point.Timeline,
	}
	if req.Database != "" {
		flags.ArchiveOff, flags.ForGood = true, partialSettings
	}
	if a.archive != nil {
		flags.Repository, flags.RepositoryCommand = a.archive, req.Repository.RestoreCommand()
	}
	report := req.Reconfigured
	if report == nil {
		report = func(string) {}
	}
	settings, err := handover.ReadSettings(ctx, dir, flags, report)
	if err != nil {
		return err
	}
	if settings.Target.Kind != target.None {
		a.result.Target = settings.Target.String()
	}
	if a.spaces, err = tablespace.Open(ctx, dir.FS, dir.Data, req.Tablespaces, dir.Label != nil && !a.to.scratch); err != nil {
		return err
	}
	// Replay links whatever tablespace_map names.
	for _, t := range a.spaces.Linked() {
		if !a.to.owns(t.Path) {
			return failure.ForeignTablespace.Errorf("tablespace %d would be at %s, which this restore has not made: the backup %s lacks that tablespace, or its directory has been emptied or unmounted since", t.OID, t.Path, a.info.Label)
		}
	}
	a.hand = handover.New(dir, settings, walsource.NewSet(req.Engine, dir.Data.Join("pg_wal"), dir.Control.SegmentSize), req.Warn)
	return nil
}

// findStart opens the WAL, and makes sure that this is the backup to use.
func (a *attempt) findStart(ctx context.Context) (err error) {
	req, hand := a.req, a.hand
	if err := a.dir.MakeFolders(ctx); err != nil {
		return err
	}
	if err := hand.OpenSources(ctx, walsource.Options{Memory: a.memory.wal, Jobs: req.Jobs, Fetches: req.Fetches, Warn: req.Warn}); err != nil {
		return err
	}
	if req.Stream {
		how := handover.Streaming{Engine: req.Engine, Provisional: a.to.scratch}
		a.memory.pages, how.Memory = replay.ShareWithStream(a.memory.pages)
		if err := hand.OpenPrimary(ctx, how); err != nil {
			return err
		}
	}
	want := hand.Request()
	want.Promote, want.AcceptEnd, want.CheckAhead, want.Warn = !req.Standby, req.AcceptEnd, req.Jobs > 1, req.Warn
	want.WholeSegments = a.files.Discards()
	if want.HotStandby = want.HotStandby && req.Standby; want.Label != nil && hand.Sources.HasArchive() {
		a.noteLaterBackups(want)
	}
	if a.start, err = walcursor.FindStart(ctx, req.Engine, hand.Sources, want); errors.Is(err, walcursor.ErrNoTimeline) {
		return failure.TargetNotReached.Errorf("%w. pgahead backups lists the timelines", err)
	} else if err != nil {
		return asMisfit(err)
	}
	if err := hand.StartAt(ctx, a.start); err != nil {
		return err
	}
	if err := cmp.Or(replay.CheckFolders(ctx, a.dir.Data, a.start), a.checkFit(ctx)); err != nil {
		return err
	}
	req.Note("using " + describe(a.info))
	if !hand.Sources.HasArchive() && !req.Standby {
		req.warnf("the only WAL is what the backup carries, so nothing after its end is restored. --archive or --restore-command names more")
	}
	a.start.WarnOfOtherBranches(ctx)
	a.result.StartLSN = cmp.Or(a.info.Start, a.start.Checkpoint.Redo)
	return a.to.choose(ctx)
}

func describe(b repo.Info) string {
	text := fmt.Sprintf("the %s backup %s, from %s on timeline %d", b.Type, b.Label, b.Start, b.Timeline)
	if at := cmp.Or(b.Ended, b.Began); !at.IsZero() {
		text += ", taken at " + at.UTC().Format("2006-01-02 15:04:05-07")
	}
	return text
}

func (a *attempt) replayConfig() replay.Config {
	req, redo := a.req, a.start.Checkpoint.Redo
	cfg := replay.Config{
		Start: a.start, Handover: a.hand, Spaces: a.spaces, Promote: !req.Standby, Base: a.files, Wants: req.wants(), Scratch: a.to.scratch,
		RestartInterval: cmp.Or(a.restartEvery, math.MaxInt64), Memory: a.memory.pages, Jobs: req.Jobs, Warn: req.Warn,
		Progress: func(p replay.Progress) {
			a.walDone.Store(int64(p.LSN - redo))
			a.walTotal.Store(int64(max(p.EstimatedEnd, p.LSN) - redo))
			a.showProgress()
		},
	}
	if req.KeepDamaged {
		cfg.Damaged = a.to.damagedPage
	}
	return cfg
}

func (a *attempt) close(ctx context.Context) error {
	var errs []error
	if a.hand != nil {
		if ctx.Err() == nil {
			errs = append(errs, a.hand.Sources.Tidy(ctx))
		}
		errs = append(errs, a.hand.Sources.Close())
		a.to.holdsOnlyCopy = a.to.holdsOnlyCopy || len(a.hand.Rescued) > 0 || a.hand.Sources.Consumes() || errors.Join(errs...) != nil
	}
	if a.dir != nil {
		errs = append(errs, a.dir.Close(false))
	}
	if a.files != nil {
		errs = append(errs, a.files.Close())
	}
	if a.backup != nil {
		errs = append(errs, a.backup.Close())
	}
	return errors.Join(errs...)
}
