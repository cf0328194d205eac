package datadir_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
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
		pgtest.Lacks(t, "to look into the server's process: "+err.Error())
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

func TestServerRespectsTheLock(t *testing.T) {
	pgtest.Each(t, pgtest.All(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.New(t, pg, pgtest.Options{})
		lock, err := open(t, c).Lock()
		must(t, err)
		defer lock.Release()
		// The server takes its parent's id for a stale one, so only shared memory stops it.
		refused := func() {
			t.Helper()
			if err := c.Cluster.Start(t.Context()); err == nil || !strings.Contains(err.Error(), "pre-existing shared memory block") {
				t.Fatalf("got %v, with the log %s", err, c.Log())
			}
		}
		refused()
		must(t, lock.Verify())
		must(t, os.Remove(c.Path(pidFile)))
		refused()
		if err := lock.Release(); !errors.Is(err, datadir.ErrLockLost) {
			t.Errorf("Release did not report the loss: %v", err)
		}
		c.Start()
	})
}

func TestLostLock(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	path := c.Path(pidFile)
	for _, loss := range []struct {
		word   string
		happen func() error
	}{
		{"removed", func() error { return os.Remove(path) }},
		{"replaced", func() error { return os.WriteFile(path, []byte("in place"), 0o600) }},
		{"replaced", func() error {
			return errors.Join(os.WriteFile(path+".new", c.ReadFile(pidFile), 0o600), os.Rename(path+".new", path))
		}},
	} {
		for _, end := range []func(*datadir.Lock) error{(*datadir.Lock).Release, (*datadir.Lock).Undo} {
			c.WriteFile(pidFile, "stale")
			lock, err := open(t, c).Lock()
			must(t, err)
			ctx, cancel := lock.Watch(t.Context())
			must(t, errors.Join(lock.Verify(), ctx.Err(), loss.happen()))
			theirs, absent := os.ReadFile(path)
			<-ctx.Done()
			cancel()
			for _, err := range []error{context.Cause(ctx), lock.Verify()} {
				if !errors.Is(err, datadir.ErrLockLost) || !strings.Contains(err.Error(), loss.word) {
					t.Errorf("got %v, want %s", err, loss.word)
				}
			}
			must(t, end(lock))
			if left, err := os.ReadFile(path); string(left) != string(theirs) || (err == nil) != (absent == nil) {
				t.Errorf("%s: %q (%v) became %q (%v)", loss.word, theirs, absent, left, err)
			}
		}
	}
}

// A killed server's segment leads the next server to the memory that it leaked.
func TestLockLeavesSegmentsAsItFindsThem(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	segment := func() (id int) {
		var key int
		_, err := fmt.Sscan(strings.Split(string(c.ReadFile(pidFile)), "\n")[6], &key, &id)
		must(t, err)
		return id
	}
	lockOnce := func() (id int, kept bool) {
		lock, err := open(t, c).Lock()
		must(t, err)
		id = segment()
		must(t, lock.Release())
		_, err = unix.SysvShmCtl(id, unix.IPC_STAT, new(unix.SysvShmDesc))
		return id, err == nil
	}
	if _, kept := lockOnce(); kept {
		t.Error("the lock left its own segment behind")
	}
	c.Start()
	theirs := segment()
	must(t, syscall.Kill(c.PID(), syscall.SIGKILL))
	c.Wait(t.Context())
	if id, kept := lockOnce(); id != theirs || !kept {
		t.Errorf("the lock used segment %d (kept: %v), and the server %d", id, kept, theirs)
	}
	c.Start()
}
