package recovery_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
)

func state(c *pgtest.Cluster) string { return c.ControlData()["Database cluster state"] }

func TestMarkedShutDown(t *testing.T) {
	pgtest.Each(t, pgtest.All(t), func(t *testing.T, pg pgtest.Install) {
		t.Parallel()
		c := pgtest.Start(t, pg)
		c.Exec("create table t as select generate_series(1, 5000) n", "select count(*) from t")
		c.Stop()
		c.Start()
		c.Exec("begin; select from t where n = 2 for share; savepoint s; select from t where n = 2 for update; commit", "delete from t where n > 4000")
		c.Crash()
		theirs := opened(c)

		recoverOK(t, c, recovery.Options{})
		if got := state(c); got != "shut down" {
			t.Fatalf("the state is %q", got)
		}
		difftest.Same(t, c.Dir, theirs.Dir)
		check := unchanged(t, c.Dir)
		command(t, c.Dir, 0, []string{"Nothing to do"})
		check()

		withChecksums := c.Copy()
		if c.ControlData()["Data page checksum version"] == "0" {
			withChecksums.Run("pg_checksums", "--enable", "--no-sync", withChecksums.Dir)
		}
		withChecksums.Run("pg_checksums", "--check", withChecksums.Dir)
		sameBytes(t, c.Copy(), theirs)

		c.Start()
		if log := c.Log(); !strings.Contains(log, "was shut down at") || strings.Contains(log, "checkpoint starting") {
			t.Errorf("the server had more to do:\n%s", log)
		}
		if got := c.Value("select n_tup_ins from pg_stat_user_tables"); got != "0" {
			t.Errorf("the statistics have outlived the crash, with %s rows", got)
		}
		c.Exec("insert into t values (0)")
		c.Crash()
		c.Start()
		if got := c.Value("select count(*) from t"); got != "4001" {
			t.Errorf("after another crash there are %s rows", got)
		}
	})
}

// Each case leaves something that the server puts right only after a crash.
func TestLeftUncleanForTheServer(t *testing.T) {
	for _, tc := range []struct {
		name  string
		sql   string                // still running at the crash
		after func(*pgtest.Cluster) // the crash
		gone  string                // once the server has opened
		there string
	}{
		{name: "unlogged table", sql: "create unlogged table u as select 1"},
		{name: "temporary table", sql: "create temporary table u as select 1", gone: "base/*/t[0-9]*"},
		{name: "exported snapshot", sql: "begin; select pg_export_snapshot()", gone: "pg_snapshots/*"},
		{name: "statistics", after: func(c *pgtest.Cluster) { c.WriteFile("pg_stat/pgstat.stat", "") }, gone: "pg_stat/pgstat.stat"},
		{name: "half-made segment", after: func(c *pgtest.Cluster) { c.WriteFile("pg_wal/xlogtemp.1", "") }, gone: "pg_wal/xlogtemp.*"},
		{name: "segment unknown to the archiver", there: "pg_wal/archive_status/*.ready", after: func(c *pgtest.Cluster) {
			c.Configure("archive_mode=on", "archive_command=false")
		}},
		{name: "little room for WAL", gone: "pg_wal/0000F000*", after: func(c *pgtest.Cluster) {
			for i := range must(machine.FreeSpace(c.Dir))/8>>24 + 1 {
				c.WriteFile(fmt.Sprintf("pg_wal/%08X%016X", 0xF000+i, 1), "")
			}
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{SegmentMB: 16, Settings: []string{"wal_recycle=off"}})
			c.Start()
			c.Exec("create table t as select 1", "select pg_switch_wal()", "insert into t values (2)")
			conn := c.Connect("postgres")
			defer conn.Close(t.Context())
			must(conn.Exec(t.Context(), tc.sql))
			c.Exec("insert into t values (3)")
			c.Crash()
			if tc.after != nil {
				tc.after(c)
			}
			recoverOK(t, c, recovery.Options{})
			if got := state(c); got != "in production" {
				t.Fatalf("the state is %q", got)
			}
			c.Start()
			if left := must(filepath.Glob(c.Path(tc.gone))); tc.gone != "" && len(left) > 0 {
				t.Errorf("the server has left %s", left[0])
			}
			if tc.there != "" && len(must(filepath.Glob(c.Path(tc.there)))) == 0 {
				t.Errorf("there is no %s", tc.there)
			}
		})
	}
}

func TestUnloggedTableInATablespaceIsNoticed(t *testing.T) {
	c, space := pgtest.Start(t, pgtest.Newest(t)), pgtest.Dir(t)+"/space"
	if err := os.Mkdir(space, 0o700); err != nil {
		t.Fatal(err)
	}
	pgtest.Give(t, space)
	c.Exec("create tablespace s location '"+space+"'", "create unlogged table u tablespace s as select 1")
	c.Stop()
	c.Start()
	c.Exec("create table t ()")
	c.Crash()
	recoverOK(t, c, recovery.Options{})
	c.Start()
	if got := c.Value("select count(*) from u"); got != "0" {
		t.Errorf("the unlogged table has %s rows", got)
	}
}
