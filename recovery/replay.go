package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/ledger"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/window"
	"github.com/pgahead/pgahead/wal"
)

// replayer applies the records of a course to the directory.
type replayer struct {
	*course
	window *window.Window
	ledger *ledger.Ledger

	walSynced   func() error // waits for pg_wal to be durable
	wrote       bool
	restartedAt time.Time
	copies      []databaseCopy // since the current checkpoint
	mappedUntil wal.LSN        // the end of the last creation of a mapped tablespace

	estimate   wal.LSN
	nextReport wal.LSN
	errors     int64
}

func (j *job) replay(ctx context.Context) (err error) {
	r := &replayer{restartedAt: time.Now()}
	if r.mappedUntil, err = j.surveyTablespaces(ctx); err != nil {
		return err
	}
	if r.course, err = j.newCourse(window.Retain); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.reader.Close()) }()
	if r.ledger, err = ledger.Open(ctx, j.fs, j.dir, j.current.Checkpoint, r.beforeWrite); err != nil {
		return err
	}
	memory, _ := j.opt.shareMemory()
	r.window, err = window.New(window.Config{
		Engine: j.engine, FS: j.fs, Dir: j.dir, Memory: memory, Jobs: j.opt.Jobs,
		HintsLogged: j.hintsLogged, BeforeWrite: r.beforeWrite,
	})
	if err != nil {
		return err
	}
	defer func() {
		r.report()
		j.result.PagesWritten = r.window.PagesWritten()
		err = errors.Join(err, r.window.Close())
	}()

	// The first record shows that the WAL is there and is this cluster's.
	first, err := r.next(ctx)
	if errors.Is(err, wal.ErrForeign) {
		return err
	}
	if err == nil && first == nil {
		if err := r.check(); err != nil {
			return err
		}
	}
	if err == nil {
		err = r.run(ctx, first)
	}
	if err != nil && !(errors.Is(err, wal.ErrForeign) && !j.changed) {
		return stop{err}
	}
	return err
}

func (r *replayer) run(ctx context.Context, first *wal.Record) error {
	if err := r.prepare(ctx); err != nil {
		return err
	}
	r.walSynced = r.syncWAL(context.WithoutCancel(ctx))
	defer r.walSynced()
	r.estimate = r.estimateEnd(ctx)
	if first != nil {
		if err := r.apply(ctx, first); err != nil {
			return err
		}
	}
	// Under Follow, ending the context ends the waiting and not the work that
	// closes the run.
	stopped, replay := ctx, r.advance
	if r.opt.Follow {
		ctx, replay = context.WithoutCancel(ctx), r.follow
	}
	if err := replay(ctx, stopped); err != nil {
		return err
	}
	return r.finish(ctx)
}

// prepare makes the changes that must hold for the server, whenever it takes over.
func (r *replayer) prepare(ctx context.Context) error {
	if err := r.spaces.Relink(ctx, r.noteChange); err != nil {
		return err
	}
	if r.mode == signalled {
		if err := r.amendConfiguration(ctx, r.overrides); err != nil {
			return err
		}
	} else if err := archive.RescueSpools(ctx, r.dir.Join("pg_wal"), r.control.SegmentSize, archive.Options{}); err != nil {
		return err
	}
	if err := r.ledger.Settle(ctx, r.current.Checkpoint); err != nil {
		return err
	}
	return r.liftGuard(ctx)
}

// advance replays records until the course halts or stopped ends.
func (r *replayer) advance(ctx, stopped context.Context) error {
	const reportEvery = 1 << 20
	for {
		rec, err := r.next(stopped)
		if err != nil && stopped.Err() != nil {
			return context.Cause(stopped)
		} else if rec == nil {
			return err
		}
		if err := r.apply(ctx, rec); err != nil {
			return err
		}
		if r.end >= r.nextReport {
			r.nextReport = r.end + reportEvery
			r.progress(false)
			if stopped.Err() != nil {
				return context.Cause(stopped)
			}
		}
	}
}

func (r *replayer) progress(waiting bool) {
	if r.opt.Progress != nil {
		r.opt.Progress(Progress{r.result.StartLSN, r.end, r.estimate, r.lastCommit, waiting, r.errors, r.engine.Stats()})
	}
}

func (r *replayer) apply(ctx context.Context, rec *wal.Record) error {
	if len(r.copies) > 0 {
		if err := r.checkCopySources(rec); err != nil {
			return err
		}
	}
	if err := r.window.Add(ctx, rec); err != nil {
		return err
	}
	if err := r.ledger.Apply(ctx, rec); err != nil {
		return err
	}
	if !r.ledger.FullPageWrites() {
		r.window.WithoutImages()
	}
	switch rec.Rmgr {
	case wal.Transaction:
		if xact.Ends(rec) {
			return r.dropRelations(ctx, r.outcome.Dropped)
		}
	case wal.Storage, wal.Database, wal.Tablespace:
		return r.changeStorage(ctx, rec)
	case wal.XLOG:
		if r.newest.lsn == rec.LSN && r.canRestart() && r.restartDue() {
			return r.restart(ctx)
		}
	}
	return nil
}

func (r *replayer) restartDue() bool {
	return time.Since(r.restartedAt) >= r.opt.RestartInterval ||
		len(r.copies) > 0 && r.copies[0].end <= r.newest.Redo ||
		r.spaces.Guarded() && r.mappedUntil <= r.newest.Redo
}

// finish hands the directory over, now that the course has halted.
func (r *replayer) finish(ctx context.Context) error {
	if err := r.window.Settle(ctx); err != nil {
		return err
	}
	if err := r.check(); err != nil {
		return err
	}
	var err error
	ending := r.ending()
	switch ending {
	case Finished:
		err = r.closeWAL(ctx)
	case Promoted:
		err = r.promote(ctx)
	case Restartpoint, NoCheckpoint:
		err = r.handBack(ctx)
	}
	if err != nil {
		return err
	}
	if err := r.liftGuard(ctx); err != nil {
		return err
	}
	if r.spaces.Guarded() {
		return errNoCheckpointAfterMapping(r.mappedUntil)
	}
	if ending == Finished && r.mode == crashed {
		if err := r.markShutDown(ctx); err != nil {
			return err
		}
	}
	r.result.Ending = ending
	return nil
}

func errNoCheckpointAfterMapping(end wal.LSN) error {
	return fmt.Errorf("no checkpoint follows the mapped tablespace that the WAL creates before %s, so the server would replay its creation and use the old path: use --promote, or supply more WAL", end)
}

// handBack leaves the last stretch to the server. What the window holds is of
// no use without a restartpoint, since the server would replay it all again.
func (r *replayer) handBack(ctx context.Context) error {
	if r.canRestart() {
		if err := r.restart(ctx); err != nil {
			return err
		}
		if err := r.checkWhole(); err != nil && r.consistent {
			return err
		}
	}
	r.result.ServerBytes = int64(r.end - r.current.Redo)
	if !r.wrote || r.source == r.local {
		return nil
	}
	return r.keepSegments(ctx, r.current.Redo, r.end)
}

// checkWhole refuses to hand over a flushed directory in which WAL has met
// pages or tablespaces that are not there.
func (r *replayer) checkWhole() error {
	if err := r.window.Missing(); err != nil {
		return fmt.Errorf("%w\nThe directory lacks data that the WAL does not restore. After a crash the server skips such changes silently; from a backup it stops", err)
	}
	if path := r.spaces.StandIn(); path != "" && r.mode != crashed && !r.allowInPlace {
		return fmt.Errorf("%s is a directory, not a link, and the server would refuse it: restore that tablespace and its link, or set allow_in_place_tablespaces", path)
	}
	return nil
}
