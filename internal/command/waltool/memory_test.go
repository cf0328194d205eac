package waltool_test

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestLargeRecordsAndLimitsOnMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		return // only Linux enforces the limits, and shows a process's peak
	}
	const record = 48 << 20
	c := pgtest.Start(t, pgtest.Newest(t), "max_wal_size=1GB", "max_prepared_transactions=1", "max_locks_per_transaction=4000")
	c.Exec("create table t as select 1 n", "checkpoint", "select pg_logical_emit_message(true, 'test', repeat('x', 48 << 20)) from generate_series(1, 2)")
	_, err := c.Connect("postgres").Exec(t.Context(),
		"begin; insert into t values (2); select count(pg_advisory_xact_lock(n)) from generate_series(1, 90000) n; prepare transaction 'large'")
	must(t, err)
	file := c.FileOf("t")
	c.Crash()
	c.Flip(file, 5000) // which makes verify read the WAL
	commands := [][]string{{"wal", "dump", c.Dir}, {"wal", "stats", c.Dir}, {"wal", "verify", c.Dir}, {"verify", "-D", c.Dir}, {"recover", "--dry-run", "-D", c.Dir}}

	// Counting in parallel stops at each of them, and goes on after it.
	if got, want := result[waltool.Stats](t, 0, "stats", c.Dir, "--jobs", "2"), result[waltool.Stats](t, 0, "stats", c.Dir, "--jobs", "1"); got.Tally != want.Tally {
		t.Errorf("two jobs count %+v, and one %+v", got.Tally, want.Tally)
	}

	limited := func(limit string, args ...string) pgtest.Output {
		script := []string{"-c", "ulimit " + limit + ` && exec "$0" "$@"`, pgtest.Binary(t)}
		cmd := exec.Command("sh", append(script, args...)...)
		cmd.Env = append(cmd.Environ(), "GOMAXPROCS=2", "MALLOC_ARENA_MAX=2") // each thread takes addresses too
		return pgtest.Capture(t, cmd)
	}
	for _, limit := range []string{"-v 4000000", "-d 1000000"} {
		for _, args := range append(commands, []string{"recover", "-D", c.Copy().Dir}) {
			if out := limited(limit, append(args, "--memory", "8GB")...); out.Status != 2 || !strings.Contains(out.Stderr, "ulimit "+limit[:2]) {
				t.Errorf("%q with 8GB under ulimit %s: %+v", args, limit, out)
			}
			if out := limited(limit, args...); out.Status != 0 {
				t.Errorf("%q under ulimit %s: %+v", args, limit, out)
			}
		}
	}
	for _, args := range append(commands, []string{"recover", "-D", c.Dir}) {
		cmd := pgtest.Command(t, append(args, "--memory", "128MB", "--io-concurrency", "4")...)
		must(t, cmd.Start())
		watch := bench.WatchMemory(cmd.Process.Pid)
		must(t, cmd.Wait())
		if peak := watch(); peak > 2*record {
			t.Errorf("%q took %.0f bytes for records of %d", args, peak, record)
		}
	}
	c.Start()
	if c.Exec("commit prepared 'large'"); c.Value("select count(*) from t") != "2" {
		t.Error("the prepared transaction is lost")
	}
}
