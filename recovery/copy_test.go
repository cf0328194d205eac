package recovery_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
)

func TestOldPrimaryDoesNotFollowAnEarlierFork(t *testing.T) {
	old := pgtest.Start(t, pgtest.Newest(t))
	standby := old.Backup("-R")
	archive := standby.Archive()
	standby.Start("hot_standby=on")
	standby.Exec("select pg_promote()", "create table theirs as select 1 n")
	standby.SwitchWAL()
	old.Exec("create table ours as select generate_series(1, 1000) n")
	old.Crash()
	old.WriteFile("standby.signal", "")
	defer unchanged(t, old.Dir)()
	command(t, old.Dir, 2, []string{"forked from timeline 1", "--target-timeline 1"}, "--archive", archive)
}

func TestFinishingABackupOfAStandby(t *testing.T) {
	primary := pgtest.Start(t, pgtest.Newest(t))
	standby := primary.Backup("-R")
	standby.Start("hot_standby=on", "wal_keep_size=64MB")
	primary.Exec("create table t as select generate_series(1, 1000) n", "checkpoint")
	standby.WaitUntil("select pg_last_wal_replay_lsn() >= '" + primary.Value("select pg_current_wal_flush_lsn()") + "'")
	ours := standby.Backup("-X", "fetch")
	if err := os.Remove(filepath.Join(ours.Dir, "standby.signal")); err != nil {
		t.Fatal(err)
	}
	theirs := opened(ours)
	command(t, ours.Dir, 0, []string{"Recovery is complete"}, "--promote")
	command(t, ours.Dir, 0, []string{"Nothing to do"}, "--promote")
	sameBytes(t, ours, theirs)
}

// A later restore of the promoted cluster inherits its configuration.
func TestPromotionWithdrawsAnExclusiveTarget(t *testing.T) {
	primary := pgtest.Start(t, pgtest.Newest(t))
	archive := primary.Archive()
	primary.Stop()
	primary.Start()
	c := primary.Backup()
	xid := primary.Value("select pg_current_xact_id()")
	primary.SwitchWAL()
	c.WriteFile("recovery.signal", "")
	target := recovery.Target{Kind: recovery.TargetXID, Value: xid, Inclusive: new(false)}
	recoverOK(t, c, recovery.Options{Archive: archive, Target: target, Promote: true})
	c.Start()
	if xid, inclusive := c.Value("show recovery_target_xid"), c.Value("show recovery_target_inclusive"); xid != "" || inclusive != "on" {
		t.Errorf("the promoted server has the target xid %q, inclusive %s", xid, inclusive)
	}
}

func TestMissingArchiveIsReportedOnce(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	c.WriteFile("recovery.signal", "")
	_, err := recovery.Run(t.Context(), recovery.Options{DataDir: c.Dir, Archive: c.Path("none"), Warn: func(message string) {
		if strings.Contains(message, c.Path("none")) {
			t.Errorf("a warning repeats the error: %s", message)
		}
	}})
	if !errors.Is(err, recovery.ErrRefused) || !strings.Contains(err.Error(), "cannot open the archive") {
		t.Errorf("got %v", err)
	}
}

func TestConfiguredCommandNeverRunsAsRoot(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t)).Backup()
	who := filepath.Join(pgtest.Dir(t), "who")
	c.Configure("restore_command=id -u >> " + who + "; false")
	c.WriteFile("recovery.signal", "")
	_, err := recovery.Run(t.Context(), recovery.Options{DataDir: c.Dir})
	_, statErr := os.Stat(who)
	if root := os.Geteuid() == 0; errors.Is(err, recovery.ErrRefused) != root || (statErr == nil) == root {
		t.Errorf("as user %d: got %v, and of the command's output %v", os.Geteuid(), err, statErr)
	}
}
