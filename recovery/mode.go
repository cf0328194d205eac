package recovery

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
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
