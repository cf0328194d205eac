package scan

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/wal"
)

// ErrNeedsRecovery matches the error of Open for a directory whose files are
// not yet what a server would show.
var ErrNeedsRecovery = errors.New("has WAL still to replay")

// checkReplayed accepts a directory that was shut down cleanly, or whose log
// ends with the shutdown checkpoint that pg_control names, as recover leaves it.
func (c *Cluster) checkReplayed(ctx context.Context) error {
	if err := c.dir.CheckStopped(); err != nil {
		return err
	}
	file, standby := c.dir.Control, c.dir.Has(datadir.StandbySignal)
	command := "pgahead recover"
	if c.dir.Signalled() {
		command += " --promote"
	}
	refuse := func(why string) error {
		return fmt.Errorf("%s %w (%s): run %q on it first, or on a copy to keep it as it is", c.dir.Path, ErrNeedsRecovery, why, command)
	}
	switch {
	case c.dir.Has(backup.LabelFile) || file.BackupStart != 0:
		return refuse("it is a base backup")
	case c.dir.Has(datadir.RecoverySignal) && !standby:
		return refuse("it has a recovery.signal")
	case file.State == control.ShutDown && !standby:
		return nil
	case file.Copy.Redo != file.Checkpoint:
		return refuse(fmt.Sprintf("its state is %q, and replay starts at %s", file.State, file.Copy.Redo))
	}
	if why, err := c.pendingWAL(ctx); err != nil {
		return err
	} else if why != "" {
		return refuse(why)
	}
	if standby {
		c.options.Warn("this is a standby: it is read as of %s, and its primary may have gone on since", file.Checkpoint)
	}
	return nil
}

// pendingWAL says why the checkpoint is not a shutdown at the end of the log,
// or returns "" if it is.
func (c *Cluster) pendingWAL(ctx context.Context) (why string, err error) {
	file := c.dir.Control
	reader, err := wal.NewReader(c.options.Engine, wal.Dir(c.dir.Join("pg_wal"), file.SegmentSize), wal.Options{
		Start: file.Checkpoint, History: wal.History{{Timeline: file.Copy.Timeline}},
		SegmentSize: file.SegmentSize, SystemID: file.SystemID,
	})
	if err != nil {
		return "", err
	}
	defer reader.Close()
	rec, err := reader.Next(ctx)
	switch {
	case err == io.EOF:
		return fmt.Sprintf("its checkpoint at %s is not in pg_wal", file.Checkpoint), nil
	case err != nil:
		return err.Error(), ctx.Err()
	case rec.Rmgr != wal.XLOG || xlog.Type(rec) != xlog.CheckpointShutdown:
		return fmt.Sprintf("its state is %q, and replay starts at %s", file.State, file.Copy.Redo), nil
	case file.MinRecoveryPoint > rec.End:
		return fmt.Sprintf("it is not consistent before %s", file.MinRecoveryPoint), nil
	}
	switch rec, err = reader.Next(ctx); {
	case err == io.EOF:
		return "", nil
	case err != nil:
		return err.Error(), ctx.Err()
	}
	return fmt.Sprintf("its state is %q, and its log goes on at %s", file.State, rec.LSN), nil
}

var errChanged = errors.New("changed during the scan, so the output cannot be trusted")

// checkUnchanged fails if a server or a recovery has begun since Open. Taking
// the directory's lock would keep them out, but that is a write.
func (c *Cluster) checkUnchanged() error {
	if c.partial != nil {
		return nil
	}
	now, err := control.Read(c.dir.Path)
	if err != nil {
		return err
	}
	if then := c.dir.Control; now.State != then.State || now.Checkpoint != then.Checkpoint || now.Time != then.Time {
		return fmt.Errorf("%s %w: stop the server and scan again", c.dir.Path, errChanged)
	}
	if err := tablespace.CheckUnshared(c.dir); err != nil {
		return fmt.Errorf("%s may have %w: %v", c.dir.Path, errChanged, err)
	}
	return nil
}
