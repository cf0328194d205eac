package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/durable"
	"github.com/pgahead/pgahead/internal/machine"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/tablespace"
	"github.com/pgahead/pgahead/internal/window"
	"github.com/pgahead/pgahead/wal"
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

// settle fills in the defaults, and refuses options that contradict each other.
func (opt *Options) settle() error {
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
	return nil
}

// open checks the options, locks the directory and reads what it asks for.
func (j *job) open(ctx context.Context) error {
	opt := &j.opt
	err := opt.settle()
	if err != nil {
		return err
	}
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
