package pgtest_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestCrashLeavesWorkForRecovery(t *testing.T) {
	pgtest.Each(t, pgtest.All(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg)
		c.Exec("create table t as select generate_series(1, 1000) n")
		session := c.Connect("postgres")
		postmaster := c.PID()
		c.Crash()
		if err := syscall.Kill(postmaster, 0); err != syscall.ESRCH {
			t.Errorf("signalling the dead postmaster: %v", err)
		}
		if session.Ping(t.Context()) == nil {
			t.Error("a backend survived")
		}
		if state := c.ControlData()["Database cluster state"]; state != "in production" {
			t.Errorf("state after the crash is %q", state)
		}
		c.Open()
		if !strings.Contains(c.Log(), "redo starts at") {
			t.Error("the server had nothing to redo")
		}
		c.Start()
		if n := c.Value("select count(*) from t"); n != "1000" {
			t.Errorf("%s rows, want 1000", n)
		}
	})
}

func TestCopyHasItsOwnTablespaces(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	space := pgtest.Dir(t)
	c.Exec("create tablespace s location '"+space+"'", "checkpoint", "create table t tablespace s as select 7 n")
	c.Crash()
	copied := c.Copy()
	if err := os.RemoveAll(space); err != nil {
		t.Fatal(err)
	}
	copied.Start()
	if n := copied.Value("select n from t"); n != "7" {
		t.Errorf("read %q, want 7", n)
	}
}

func TestBackupRecoversFromArchive(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	archive := c.Archive()
	c.Start()
	backup := c.Backup("--wal-method=none")
	c.SwitchWAL()
	c.Exec("create table t as select 7 n")
	c.SwitchWAL()
	backup.Configure("restore_command=" + pgserver.RestoreCommand(archive))
	backup.WriteFile("recovery.signal", "")
	backup.Open()
	backup.Start("archive_mode=off")
	if n := backup.Value("select n from t"); n != "7" {
		t.Errorf("read %q, want 7", n)
	}
}

func TestFailedStartQuotesTheLog(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	err := c.Cluster.Start(t.Context(), "no_such_setting=1")
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Errorf("got %v", err)
	}
}
