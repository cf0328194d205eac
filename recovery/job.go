package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/durable"
	"github.com/pgahead/pgahead/internal/machine"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/tablespace"
	"github.com/pgahead/pgahead/internal/window"
	"github.com/pgahead/pgahead/wal"
)

// mode is the kind of recovery that a directory calls for.
type mode int

const (
	// crashed is a primary that stopped uncleanly. It replays pg_wal to its end.
	crashed mode = iota
	// copied is a base backup or a standby without a signal file. It replays
	// pg_wal too, but another server may have gone on along its timeline.
	copied
	// signalled is archive or standby recovery.
	signalled
)

// job is one run.
type job struct {
	opt    Options
	result Result
	// changed is set before the first change to the directory.
	changed bool

	engine *aio.Engine
	fs     *durable.FS
	dir    *datadir.Dir
	lock   *datadir.Lock
	spaces *tablespace.Set

	mode    mode
	standby bool
	label   *backup.Label
	control control.File // as it is on disk
	settings

	local, source archive.Source // pg_wal alone, and every source in turn
	inPlace       *inPlaceSource // nil unless an archive is read in place
	history       wal.History
	// current is the checkpoint from which the server would start now.
	current checkpoint
	goal    consistency
}

// open checks the options, locks the directory and reads what it asks for.
func (j *job) open(ctx context.Context) error {
	opt := &j.opt
	opt.Memory = cmp.Or(opt.Memory, machine.DefaultMemory())
	opt.IO.CombineLimit = cmp.Or(opt.IO.CombineLimit, aio.LargestCombineLimit)
	opt.Jobs = cmp.Or(opt.Jobs, runtime.GOMAXPROCS(0))
	opt.RestartInterval = cmp.Or(opt.RestartInterval, 5*time.Minute)
	switch {
	case opt.Memory < window.MinMemory:
		return fmt.Errorf("recovery needs at least %d MB of memory", window.MinMemory>>20)
	case opt.Jobs < 0:
		return fmt.Errorf("cannot work with %d jobs", opt.Jobs)
	case opt.Archive != "" && opt.RestoreCommand != "":
		return errors.New("name either an archive or a restore command, not both")
	case opt.Follow && opt.DryRun:
		return errors.New("a dry run cannot follow the WAL")
	}
	var err error
	if j.dir, err = datadir.Open(opt.DataDir); err != nil {
		return err
	}
	if j.engine, err = aio.New(opt.IO); err != nil {
		return err
	}
	if why := j.engine.Fallback(); why != nil {
		j.warnf("using the %v I/O method: %v", j.engine.Method(), why)
	}
	if opt.DryRun {
		err = j.dir.CheckStopped()
	} else {
		j.lock, err = j.dir.Lock()
	}
	if err != nil {
		return err
	}
	j.fs, j.control = durable.New(j.engine, j.dir.FileMode(), j.dir.DirMode()), *j.dir.Control
	j.local = localSource{archive.OpenWAL(j.dir.Join("pg_wal"), j.control.SegmentSize)}
	j.source = j.local
	if err := j.readMode(ctx); err != nil {
		return err
	}
	if j.spaces, err = tablespace.Open(ctx, j.fs, j.dir, opt.TablespaceMapping, j.label != nil); err != nil {
		return err
	}
	return j.readSettings()
}

func (j *job) close(refused bool) error {
	var errs []error
	if j.source != nil {
		errs = append(errs, j.source.Close())
	}
	if j.engine != nil {
		errs = append(errs, j.engine.Close())
	}
	switch {
	case j.lock == nil:
	case refused:
		errs = append(errs, j.lock.Undo())
	default:
		errs = append(errs, j.lock.Release())
	}
	return errors.Join(errs...)
}

func (j *job) warnf(format string, args ...any) {
	if j.opt.Warn != nil {
		j.opt.Warn(fmt.Sprintf(format, args...))
	}
}

func (j *job) readMode(ctx context.Context) error {
	if j.dir.Has(backup.LabelFile) {
		data, err := j.fs.ReadFile(ctx, j.dir.Join(backup.LabelFile))
		if err != nil {
			return err
		}
		label, err := backup.ParseLabel(data)
		switch {
		case err != nil:
			return err
		case label.Incremental:
			return fmt.Errorf("%s is an incremental backup: make a full one from it with pg_combinebackup, and recover that", j.dir.Path)
		case label.FromStandby && !j.wasInRecovery():
			return errors.New("backup_label says that the backup is of a standby, and pg_control that it is not: the backup is damaged, so use another")
		}
		j.label = &label
	}
	j.standby = j.dir.Has(datadir.StandbySignal)
	switch {
	case j.dir.Signalled():
		j.mode = signalled
	case j.label != nil || j.wasInRecovery():
		j.mode = copied
	case j.control.State == control.InCrashRecovery && j.control.MinRecoveryTimeline == j.control.Copy.Timeline:
		// It has a minimum recovery point, and not from a promotion.
		j.mode = copied
	}
	return nil
}

func (j *job) wasInRecovery() bool {
	return j.control.State == control.InArchiveRecovery || j.control.State == control.ShutDownInRecovery
}

func (j *job) run(ctx context.Context) error {
	if done, err := j.resumePromotion(ctx); done || err != nil {
		return err
	}
	if err := j.checkMode(); err != nil {
		return err
	}
	if j.mode == crashed && j.control.State == control.ShutDown {
		return j.leaveClean(ctx)
	}
	if err := j.openSources(); err != nil {
		return err
	}
	if err := j.findStart(ctx); err != nil {
		return err
	}
	if j.opt.DryRun {
		return j.dryRun(ctx)
	}
	err := j.replay(ctx)
	if err != nil && j.spaces.Guarded() {
		err = fmt.Errorf("%w\nUntil a run gets past the mapped tablespaces, %s keeps the server from starting", err, j.dir.Join(tablespace.GuardFile))
	}
	return err
}

// leaveClean ends a run on a cluster that was shut down cleanly.
func (j *job) leaveClean(ctx context.Context) error {
	at := j.control.Checkpoint
	j.result.Ending, j.result.StartLSN, j.result.EndLSN, j.result.Timeline = NothingToDo, at, at, j.control.Copy.Timeline
	if j.opt.DryRun {
		j.result.Plan = &Plan{Timelines: wal.History{{Timeline: j.result.Timeline}}}
		return nil
	}
	return j.spaces.Relink(ctx, j.noteChange)
}

func (j *job) noteChange() { j.changed = true }

// checkMode refuses what the directory's mode cannot honour.
func (j *job) checkMode() error {
	switch {
	case j.mode == signalled:
		return j.checkSignalled()
	case len(j.overrides) > 0 || j.opt.Follow:
		if j.opt.Promote && j.mode == crashed && j.control.Copy.PrevTimeline != j.control.Copy.Timeline {
			j.opt.Follow = false // the same command again, after it has promoted
			return nil
		}
		return fmt.Errorf("%s has no signal file, so the server would ignore a target, a timeline and an archive: create %s or %s in it first", j.dir.Path, datadir.RecoverySignal, datadir.StandbySignal)
	case j.label == nil && j.wasInRecovery() && !j.opt.Promote:
		return fmt.Errorf("pg_control says that %s is a standby or in archive recovery, but it has no signal file: create %s or %s to go on, or use --promote to end recovery on its own timeline", j.dir.Path, datadir.StandbySignal, datadir.RecoverySignal)
	case j.label == nil && (j.control.BackupStart != 0 || j.control.BackupEndRequired):
		return fmt.Errorf("%s is a backup that is not yet consistent, and has lost its signal file: create %s or %s in it", j.dir.Path, datadir.RecoverySignal, datadir.StandbySignal)
	}
	return nil
}

func (j *job) checkSignalled() error {
	slots, err := j.logicalSlots()
	switch {
	case err != nil:
		return err
	case len(slots) > 0:
		return fmt.Errorf("the logical replication slot %q may be invalidated by the WAL, which only the server can tell: let the server recover this directory, or drop the slot", slots[0].name)
	case os.Geteuid() == 0 && (j.restoreCommand != j.opt.RestoreCommand || j.cleanupCommand != "" || j.endCommand != ""):
		return fmt.Errorf("the commands in a directory's configuration are never run as root: give %s to the user that PostgreSQL runs as, and run as that user", j.dir.Path)
	case j.control.Parameters.WALLevel == control.Minimal:
		return errMinimal
	case j.opt.Follow && j.opt.Promote && !j.hasTarget():
		return errors.New("following the WAL never reaches its end: to promote, give a target, or run again without --follow")
	case !j.standby && j.opt.Archive == "" && j.restoreCommand == "" && !j.opt.Promote:
		j.warnf("the server will not start with %s and no restore_command: set one in %s", datadir.RecoverySignal, conf.MainFile)
	}
	return nil
}

var errMinimal = errors.New("the WAL was written with wal_level=minimal, so it lacks data and cannot be used for archive recovery: use a backup taken after wal_level was raised")
