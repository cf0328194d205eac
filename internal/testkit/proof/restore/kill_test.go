package restore

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// kill runs recover and kills it some time after a file has appeared, or at
// least after it has taken the lock. It reports whether the run was cut short.
func kill(t *testing.T, c *cluster, after string, delay time.Duration, args ...string) bool {
	t.Helper()
	cmd := pgtest.Command(t, append([]string{"recover", "-D", c.Dir}, args...)...)
	must(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		cmd.Wait()
	}()
	for timeout := (<-chan time.Time)(nil); ; {
		if _, err := os.Lstat(after); err == nil && timeout == nil {
			timeout = time.After(delay)
		}
		select {
		case <-time.After(200 * time.Microsecond):
		case <-timeout:
			cmd.Process.Kill()
		case <-done:
			if status := cmd.ProcessState.ExitCode(); status > 0 {
				t.Fatalf("recover %q: status %d", args, status)
			}
			return !cmd.ProcessState.Exited()
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// After a kill, the server alone and a second run must both get the right result.
// PGAHEAD_KILLS sets how many moments are tried for each version.
func TestKills(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.NewestAndSample(t), func(t *testing.T, pg pgtest.Install) {
		primary, archive := startArchiving(pgtest.New(t, pg, pgtest.Options{Full: true, Settings: []string{"max_prepared_transactions=2"}}))
		primary.Exec("create database source")
		inSource := func(sql string) {
			conn := primary.Connect("source")
			defer conn.Close(t.Context())
			_, err := conn.Exec(t.Context(), sql)
			must(t, err)
		}
		base := primary.Backup()
		churn(primary)
		inSource("create table t as select generate_series(1, 20000) n")
		primary.Exec("create database copy oid 90000 template source strategy file_copy")
		inSource("update t set n = -n") // which a repeated copy would pick up
		churn(primary)
		primary.Exec("drop database source", "begin", "insert into marks values ('open')", "prepare transaction 'open'")
		churn(primary)
		settings := []string{from(archive), "recovery_target_xid=" + mark(primary, "target")}
		churn(primary)
		finish(primary)
		theirs := reference(t, base, settings...)

		flags := []string{"--memory=1MB", "--io-combine-limit=32kB"}
		timed, started := restored(t, base, settings...), time.Now()
		recoverIt(t, timed, append(flags, "--promote")...)
		whole := time.Since(started)

		for seed := range int(pgtest.Number(t, "PGAHEAD_KILLS", 3)) {
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
				random := rand.New(rand.NewPCG(uint64(seed), uint64(pg.Major)))
				moment := []struct {
					after  string
					within time.Duration
				}{{"base/90000", whole / 3}, {"postmaster.pid", whole}, {"pg_wal/xlogtemp.pgahead", 20 * time.Millisecond}}[seed%3]
				flags := append(flags, fmt.Sprint("--promote=", (seed/3+pg.Major)%2 == 0))
				ours := restored(t, base, settings...)
				// The timed run may have met a busier machine. So that some run is
				// surely cut short, one that outruns a kill timed from its lock is repeated.
				delay := time.Duration(random.Float64() * float64(moment.within))
				for tries := 1; !kill(t, ours, ours.Path(moment.after), delay, flags...) && moment.after == "postmaster.pid"; tries++ {
					if tries == 8 {
						t.Fatal("no run was cut short")
					}
					ours, delay = restored(t, base, settings...), delay/2
				}
				if !exists(ours.Path("pgahead.promotion")) { // the one moment at which the server may refuse
					opensAs(t, ours.CopyFor(t), theirs)
				}
				recoverIt(t, ours, flags...)
				opensAs(t, ours, theirs)
			})
		}
	})
}
