package recovery

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/ledger"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/wal"
)

// beforeWrite makes it safe to change files on behalf of the records so far.
// The WAL must be durable, and since pages are written in no WAL order, a copy
// is not consistent until the server has replayed all of those records again.
func (r *replayer) beforeWrite(ctx context.Context) error {
	r.noteChange()
	if !r.wrote {
		if err := r.walSynced(); err != nil {
			return err
		}
		if err := r.keepHistories(ctx); err != nil {
			return err
		}
		r.wrote = true
	}
	point := max(r.end, r.pending.minPoint)
	if r.mode == crashed || r.control.MinRecoveryPoint >= point && r.control.State == control.InArchiveRecovery {
		return nil
	}
	if r.mode == copied && r.label == nil && r.control.MinRecoveryPoint >= point {
		return nil
	}
	if err := r.syncArchive(ctx); err != nil {
		return err
	}
	return r.updateControl(ctx, func(c *control.File) {
		if c.MinRecoveryPoint < point {
			c.MinRecoveryPoint, c.MinRecoveryTimeline = point, r.history.At(point-1)
		}
		if r.mode == signalled || r.label != nil {
			c.State = control.InArchiveRecovery
		}
	})
}

// updateControl changes pg_control durably. Its content fits one sector, which
// is why the server too writes it in place.
func (j *job) updateControl(ctx context.Context, change func(*control.File)) error {
	const sector = 512
	j.noteChange()
	next := j.control
	change(&next)
	next.Time = time.Now().Unix()
	if err := j.writeInPlace(ctx, j.dir.Join(control.Path), next.Encode()[:sector], 0); err != nil {
		return err
	}
	j.control = next
	return nil
}

func (j *job) writeInPlace(ctx context.Context, path string, data []byte, offset int64) error {
	file, err := j.fs.Open(path, os.O_RDWR)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(ctx, data, offset); err == nil {
		err = file.Sync(ctx)
	}
	return errors.Join(err, file.Close())
}

// persist makes everything replayed so far durable, as a checkpoint with this
// redo position needs. That includes files that replay did not write: a crashed
// server or a restore may have left them in the page cache only.
func (r *replayer) persist(ctx context.Context, redo wal.LSN) error {
	if err := r.beforeWrite(ctx); err != nil {
		return err
	}
	if err := r.ledger.Flush(ctx, redo); err != nil {
		return err
	}
	roots := []string{r.dir.Path, r.dir.Join("base"), r.dir.Join("global"), r.dir.Join("pg_wal"), r.dir.Join("pg_xact")}
	links, err := os.ReadDir(r.dir.Join("pg_tblspc"))
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Type()&os.ModeSymlink != 0 {
			roots = append(roots, r.dir.Join("pg_tblspc", link.Name()))
		}
	}
	if err := r.fs.SyncFileSystems(ctx, roots...); err != nil {
		return err
	}
	return r.fs.Sync(ctx)
}

// restart makes the newest checkpoint the one to start from. As in the server,
// it does not while WAL has met a page that is missing.
func (r *replayer) restart(ctx context.Context) error {
	if err := r.window.Flush(ctx); err != nil || r.window.Missing() != nil {
		return err
	}
	if err := r.persist(ctx, r.newest.Redo); err != nil {
		return err
	}
	if err := r.markUnsignalled(ctx); err != nil {
		return err
	}
	if err := r.startFrom(ctx, r.newest, r.pending, r.ledger); err != nil {
		return err
	}
	if err := r.markUnsignalled(ctx); err != nil {
		return err
	}
	r.restartedAt = time.Now()
	for len(r.copies) > 0 && r.copies[0].end <= r.current.Redo {
		r.copies = r.copies[1:]
	}
	if err := archive.RunHook(ctx, r.cleanupCommand, r.dir.Path, r.restartFile()); err != nil {
		r.warnf("archive_cleanup_command: %v", err)
	}
	return r.liftGuard(ctx)
}

// markUnsignalled tells the next run on a backup without a signal file that
// none has gone missing. A standby's label forbids that state until it is retired.
func (j *job) markUnsignalled(ctx context.Context) error {
	if j.mode != copied || j.opt.Promote || j.control.State == control.InCrashRecovery || j.label != nil && j.label.FromStandby {
		return nil
	}
	return j.updateControl(ctx, func(c *control.File) { c.State = control.InCrashRecovery })
}

// startFrom points pg_control at a checkpoint whose effects are durable, and
// then retires the backup's label and map, which would override it.
func (j *job) startFrom(ctx context.Context, to checkpoint, pending consistency, l *ledger.Ledger) error {
	err := j.updateControl(ctx, func(c *control.File) {
		c.Checkpoint, c.Copy, c.Parameters = to.lsn, to.Checkpoint, to.parameters
		c.BackupStart, c.BackupEnd, c.BackupEndRequired = pending.backupStart, pending.backupEnd, pending.endRequired
		if j.mode != crashed && c.MinRecoveryPoint < to.end {
			c.MinRecoveryPoint, c.MinRecoveryTimeline = to.end, to.Timeline
		}
	})
	if err != nil {
		return err
	}
	j.current, j.label = to, nil
	for _, name := range []string{backup.LabelFile, backup.MapFile} {
		if j.dir.Has(name) {
			if err := j.fs.Rename(ctx, j.dir.Join(name), j.dir.Join(name+".old")); err != nil {
				return err
			}
		}
	}
	return l.Settle(ctx, to.Checkpoint)
}

// markPrimary makes pg_control that of a primary that crashed right after its
// shutdown checkpoint. The server then finds nothing to redo, and still resets
// unlogged relations and discards statistics.
func (j *job) markPrimary(ctx context.Context) error {
	if j.control.MinRecoveryPoint == 0 && j.mode == crashed {
		return nil
	}
	return j.updateControl(ctx, func(c *control.File) {
		c.State, c.MinRecoveryPoint, c.MinRecoveryTimeline = control.InProduction, 0, 0
	})
}
