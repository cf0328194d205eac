package waltool_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// follower is a running "wal dump --follow".
type follower struct {
	*exec.Cmd
	t      *testing.T
	output string
	stderr bytes.Buffer
}

func follow(t *testing.T, args ...string) *follower {
	f := &follower{Cmd: pgtest.Command(t, append([]string{"wal", "dump", "--json", "--follow"}, args...)...), t: t}
	f.output = filepath.Join(t.TempDir(), "output")
	file, err := os.Create(f.output)
	must(t, err)
	defer file.Close()
	f.Stdout, f.Stderr = file, &f.stderr
	must(t, f.Start())
	t.Cleanup(func() { f.Process.Kill(); f.Wait() })
	return f
}

func (f *follower) printed() string {
	data, err := os.ReadFile(f.output)
	must(f.t, err)
	return string(data)
}

// reach waits for the record that ends at lsn, and returns all up to it.
func (f *follower) reach(lsn string) []string {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		text := f.printed()
		if i := strings.Index(text, `"end_lsn":"`+lsn+`"`); i >= 0 && strings.Contains(text[i:], "\n") {
			return ours(f.t, text[:i+strings.Index(text[i:], "\n")])
		}
	}
	f.Process.Kill()
	f.Wait()
	f.t.Fatalf("no record ends at %s: %s", lsn, &f.stderr)
	return nil
}

func (f *follower) exits(status int) {
	f.t.Helper()
	defer time.AfterFunc(time.Minute, func() { f.Process.Kill() }).Stop()
	if f.Wait(); f.ProcessState.ExitCode() != status {
		f.t.Fatalf("%v, want status %d: %s", f.ProcessState, status, &f.stderr)
	}
}

func TestFollowingALoadedServer(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg, "min_wal_size=64MB")
		c.Run("pgbench", "-i", "-q")
		c.Exec("checkpoint", "checkpoint") // the next segments are now recycled ones
		start := position(c)
		f := follow(t, c.Dir, "--start", start)
		c.Run("pgbench", "-n", "-c", "3", "-t", "400")
		c.Exec("select pg_switch_wal()", "select pg_logical_emit_message(false, 'large', repeat('x', 2500000))")
		end := flushed(c)
		same(t, "following", f.reach(end), theirs(t, c, "-p", c.Path("pg_wal"), "--start", start, "--end", end))
		must(t, f.Process.Signal(syscall.SIGINT))
		f.exits(0)

		bounded := follow(t, c.Dir, "--start", start, "--end", end)
		bounded.exits(0)
		same(t, "following to an end", ours(t, bounded.printed()), f.reach(end))
	})
}

func TestFollowingAPromotion(t *testing.T) {
	primary := pgtest.Start(t, pgtest.Newest(t), "wal_keep_size=1GB")
	standby := primary.Backup("--write-recovery-conf")
	archive := standby.Archive()
	standby.Configure("archive_mode=always")
	standby.Start()
	start := flushed(primary)
	followers := []*follower{follow(t, standby.Dir, "--start", start), follow(t, archive, "--start", start)}
	fill(primary)
	standby.WaitUntil("select pg_last_wal_replay_lsn() >= '" + flushed(primary) + "'")
	standby.Exec("select pg_promote()")
	fill(standby)
	end := flushed(standby)
	standby.SwitchWAL()

	history, err := os.ReadFile(standby.Path("pg_wal", "00000002.history"))
	must(t, err)
	fork := strings.Fields(string(history))[1]
	want := append(theirs(t, primary, "-p", primary.Path("pg_wal"), "--start", start, "--end", fork),
		theirs(t, standby, "-p", standby.Path("pg_wal"), "--timeline", "2", "--start", fork, "--end", end)...)
	for _, f := range followers {
		same(t, strings.Join(f.Args, " "), f.reach(end), want)
	}
	same(t, "afterwards", dump(t, standby.Dir, "--start", start, "--end", end), want)
}

func TestSegmentsRecycledUnderAFollower(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Settings: []string{"min_wal_size=64MB"}})
	archive := c.Archive()
	c.Start()
	start := position(c)
	f := follow(t, c.Dir, "--start", start)
	f.reach(flushed(c))
	must(t, f.Process.Signal(syscall.SIGSTOP))
	for range 3 {
		fill(c)
		c.SwitchWAL()
		c.Exec("checkpoint")
	}
	end := flushed(c)
	c.SwitchWAL()
	must(t, f.Process.Signal(syscall.SIGCONT))
	f.exits(1)
	got := ours(t, f.printed())
	same(t, "before the loss", got, theirs(t, c, "-p", archive, "--start", start, "--end", end)[:len(got)])
	if !strings.Contains(f.stderr.String(), "missing") {
		t.Error(f.stderr.String())
	}
}
