// Package handover keeps a data directory ready for the server to take over: it
// owns pg_control, pg_wal and the settings, and ends recovery with a
// restartpoint, a shutdown checkpoint or a promotion.
//
// One rule orders every step. pg_control moves last, once all that a server
// starting from the new place needs is durable.
package handover

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Mode is the kind of recovery that a directory calls for.
type Mode int

// The modes.
const (
	// Crashed is a primary that stopped uncleanly. It replays pg_wal to its end.
	Crashed Mode = iota
	// Copied is a base backup or a standby without a signal file. It replays
	// pg_wal too, but another server may have gone on along its timeline.
	Copied
	// Signalled is archive or standby recovery.
	Signalled
)

// Dir is a data directory in recovery.
type Dir struct {
	Data *datadir.Dir
	FS   *durable.FS
	// Control is pg_control as it is on disk, and Label the backup's label
	// until it is retired.
	Control control.File
	Label   *backup.Label
	Mode    Mode
	Standby bool

	lock    *datadir.Lock // nil in a dry run
	changed bool
}

// OpenDir opens a stopped data directory, and locks it unless readOnly is set.
// It must be closed, also after an error, unless it is nil.
func OpenDir(ctx context.Context, e *aio.Engine, data *datadir.Dir, readOnly bool) (*Dir, error) {
	d := &Dir{Data: data, FS: durable.New(e, data.FileMode(), data.DirMode())}
	var err error
	if readOnly {
		err = data.CheckStopped()
	} else {
		d.lock, err = data.Lock()
	}
	if err != nil {
		return nil, err
	}
	d.Control = *data.Control
	return d, d.readMode(ctx)
}

// Watch returns a context that ends if the lock is lost.
func (d *Dir) Watch(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.lock == nil {
		return context.WithCancel(ctx)
	}
	return d.lock.Watch(ctx)
}

// Close gives the directory up. After a refusal it leaves no trace of the lock.
func (d *Dir) Close(refused bool) error {
	switch {
	case d.lock == nil:
		return nil
	case refused:
		return d.lock.Undo()
	}
	return d.lock.Release()
}

func (d *Dir) readMode(ctx context.Context) error {
	if d.Data.Has(backup.LabelFile) {
		data, err := d.FS.ReadFile(ctx, d.Data.Join(backup.LabelFile))
		if err != nil {
			return err
		}
		label, err := backup.ParseLabel(data)
		switch {
		case err != nil:
			return failure.Inconsistent.Mark(err)
		case label.Incremental:
			return failure.Inconsistent.Errorf("%s is an incremental backup: make a full one from it with pg_combinebackup, and recover that", d.Data.Path)
		case label.FromStandby && !d.Control.InRecovery():
			return failure.Inconsistent.Errorf("backup_label says that the backup is of a standby, and pg_control that it is not: the backup is damaged, so use another")
		}
		d.Label = &label
	}
	d.Standby = d.Data.Has(datadir.StandbySignal)
	switch c := &d.Control; {
	case d.Data.Signalled():
		d.Mode = Signalled
	case d.Label != nil || c.InRecovery():
		d.Mode = Copied
	case c.State == control.InCrashRecovery && c.MinRecoveryTimeline == c.Copy.Timeline:
		// It has a minimum recovery point, and not from a promotion.
		d.Mode = Copied
	}
	return nil
}

// Changed reports whether the run has changed the directory.
func (d *Dir) Changed() bool { return d.changed }

// NoteChange comes before a change that is made by other means than d's.
func (d *Dir) NoteChange() { d.changed = true }

// BeginChange is NoteChange, and fails if the directory is no longer ours.
func (d *Dir) BeginChange() error { return d.beginChange() }

// beginChange fails if the directory is no longer ours.
func (d *Dir) beginChange() error {
	d.changed = true
	return d.lock.Verify()
}

// MakeFolders makes the empty directories that a copy has lost.
func (d *Dir) MakeFolders(ctx context.Context) error {
	missing := d.Data.MissingFolders()
	for _, path := range missing {
		if err := errors.Join(d.beginChange(), d.FS.MkdirAll(path)); err != nil {
			return err
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return d.FS.Sync(ctx)
}

// needsMinPoint reports whether raiseMinPoint has anything to do.
func (d *Dir) needsMinPoint(point wal.LSN) bool {
	c := &d.Control
	marked := c.State == control.InArchiveRecovery || d.Mode == Copied && d.Label == nil
	return d.Mode != Crashed && (c.MinRecoveryPoint < point || !marked)
}

// raiseMinPoint keeps a server from opening before it has replayed up to point.
func (d *Dir) raiseMinPoint(ctx context.Context, point wal.LSN, tli wal.Timeline) error {
	return d.updateControl(ctx, func(c *control.File) {
		if c.MinRecoveryPoint < point {
			c.MinRecoveryPoint, c.MinRecoveryTimeline = point, tli
		}
		if d.Mode == Signalled || d.Label != nil {
			c.State = control.InArchiveRecovery
		}
	})
}

// updateControl changes pg_control durably. Its content fits one sector, which
// is why the server too writes it in place.
func (d *Dir) updateControl(ctx context.Context, change func(*control.File)) error {
	const sector = 512
	if err := d.beginChange(); err != nil {
		return err
	}
	next := d.Control
	change(&next)
	next.Time = time.Now().Unix()
	if err := d.writeInPlace(ctx, d.Data.ControlFile(), next.Encode()[:sector], 0); err != nil {
		return err
	}
	d.Control = next
	return nil
}

func (d *Dir) writeInPlace(ctx context.Context, path string, data []byte, offset int64) error {
	file, err := d.FS.Open(path, os.O_RDWR)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(ctx, data, offset); err == nil {
		err = file.Sync(ctx)
	}
	return errors.Join(err, file.Close())
}

// retireLabel renames the backup's label and map, which would override pg_control.
func (d *Dir) retireLabel(ctx context.Context) error {
	d.Label = nil
	for _, name := range []string{backup.LabelFile, backup.MapFile} {
		if d.Data.Has(name) {
			if err := d.FS.Rename(ctx, d.Data.Join(name), d.Data.Join(name+".old")); err != nil {
				return err
			}
		}
	}
	return nil
}

// remove durably removes files from the data directory.
func (d *Dir) remove(ctx context.Context, names ...string) error {
	if err := d.beginChange(); err != nil {
		return err
	}
	for _, name := range names {
		if err := d.FS.Remove(d.Data.Join(name)); err != nil {
			return err
		}
	}
	return d.FS.Sync(ctx)
}

// syncAll makes every file durable, also those that replay did not write: a
// crashed server or a restore may have left them in the page cache only.
func (d *Dir) syncAll(ctx context.Context) error {
	data := d.Data
	roots := []string{data.Path, data.Join("base"), data.Join("global"), data.Join("pg_wal"), data.Join("pg_xact")}
	links, err := os.ReadDir(data.Join("pg_tblspc"))
	if err != nil {
		return err
	}
	for _, link := range links {
		if link.Type()&os.ModeSymlink != 0 {
			roots = append(roots, data.Join("pg_tblspc", link.Name()))
		}
	}
	if err := d.FS.SyncFileSystems(ctx, roots...); err != nil {
		return err
	}
	return d.FS.Sync(ctx)
}

// readRecord reads one of pgahead's own small files, whose format names its version.
func (d *Dir) readRecord(ctx context.Context, name, format string, fields ...any) error {
	data, err := d.FS.ReadFile(ctx, d.Data.Join(name))
	if err != nil {
		return err
	}
	if _, err := fmt.Sscanf(string(data), format, fields...); err != nil {
		return d.errBadRecord(name)
	}
	return nil
}

func (d *Dir) errBadRecord(name string) error {
	return fmt.Errorf("%s is damaged or from a newer pgahead", d.Data.Join(name))
}
