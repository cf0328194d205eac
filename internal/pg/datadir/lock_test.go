package datadir_test

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/pgtest"
)

const pidFile = "postmaster.pid"

func TestRunningServer(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	expectRunning(t, open(t, c), fmt.Sprint(c.PID()))
	if pid, ready := open(t, c).Postmaster(); pid != c.PID() || !ready {
		t.Errorf("the postmaster is %d, ready %v; want %d", pid, ready, c.PID())
	}
	if runtime.GOOS != "linux" {
		return
	}
	if _, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", c.PID())); err != nil {
		t.Skipf("this process may not look into the server's: %v", err)
	}

	// A copy's postmaster.pid names a live process and live shared memory.
	other := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	other.WriteFile(pidFile, string(c.ReadFile(pidFile)))
	must(t, open(t, other).CheckStopped())
	if pid, ready := open(t, other).Postmaster(); pid != 0 || ready {
		t.Errorf("a copy has the postmaster %d, ready %v", pid, ready)
	}

	must(t, os.Remove(c.Path(pidFile)))
	expectRunning(t, open(t, c), "server process")
}

func TestOrphanedBackend(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	var key, segment int
	_, err := fmt.Sscan(strings.Split(string(c.ReadFile(pidFile)), "\n")[6], &key, &segment)
	must(t, err)
	defer unix.SysvShmCtl(segment, unix.IPC_RMID, nil)

	// A stopped backend cannot notice that the postmaster has died.
	backend := int(c.Connect("postgres").PgConn().PID())
	must(t, syscall.Kill(backend, syscall.SIGSTOP))
	func() {
		defer syscall.Kill(backend, syscall.SIGKILL)
		must(t, syscall.Kill(c.PID(), syscall.SIGKILL))
		c.Wait(t.Context())
		expectRunning(t, open(t, c), "shared memory")
	}()
	must(t, open(t, c).CheckStopped())
}

func TestLock(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	c.Crash()
	d := open(t, c)
	cases := []string{string(c.ReadFile(pidFile)), "", "garbage", "\x00\x00\x00", "-999999999\n"}
	if runtime.GOOS == "linux" {
		cases = append(cases, fmt.Sprintln(os.Getpid())) // the id has gone to another program
	}
	for _, stale := range cases {
		c.WriteFile(pidFile, stale)
		lock, err := d.Lock()
		must(t, err)
		if got := string(c.ReadFile(pidFile)); !strings.HasPrefix(got, fmt.Sprintf("-%d\n%s\n", os.Getpid(), c.Dir)) {
			t.Errorf("the lock file holds %q", got)
		}
		expectRunning(t, open(t, c), "another pgahead")
		must(t, lock.Undo())
		must(t, lock.Release())
		if got := string(c.ReadFile(pidFile)); got != stale {
			t.Errorf("Undo left %q in place of %q", got, stale)
		}
	}
	lock, err := d.Lock()
	must(t, err)
	must(t, lock.Release())
	if d.Has(pidFile) || d.Has(pidFile+".pgahead") {
		t.Error("Release left a file")
	}
	c.Start()
}

// The server respects only the lock of a process that it may signal, so a
// process of its own user stands in for this one.
func TestServerRespectsTheLock(t *testing.T) {
	pg := pgtest.Newest(t)
	c, holder := pgtest.New(t, pg, pgtest.Options{}), pgtest.Start(t, pg)
	lock, err := open(t, c).Lock()
	must(t, err)
	defer lock.Release()
	c.WriteFile(pidFile, strings.Replace(string(c.ReadFile(pidFile)), fmt.Sprint(os.Getpid()), fmt.Sprint(holder.PID()), 1))
	if err := c.Cluster.Start(t.Context()); err == nil || !strings.Contains(c.Log(), "Is another postgres") {
		t.Errorf("got %v, with the log %s", err, c.Log())
	}
}
