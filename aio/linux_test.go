//go:build linux

package aio

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// lacks is pgtest.Lacks, which imports this package.
func lacks(t *testing.T, need string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("this test needs " + need)
	}
	t.Skip("this test needs " + need)
}

// evict drops a file from the page cache.
func evict(t *testing.T, f *File) {
	must(0, f.Sync(t.Context()))
	must(0, unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED))
	if n, _, _ := f.cachedPages(0, int(must(f.Size()))); n != 0 {
		lacks(t, "a temporary directory that is not in memory")
	}
}

func TestAutoReadsOnlyUncachedDataDirectly(t *testing.T) { checkAutoReads(t) }

func TestAutoOnOverlay(t *testing.T) {
	if os.Geteuid() != 0 {
		lacks(t, "root, to mount an overlay")
	}
	dir := must(os.MkdirTemp("/var/tmp", "overlay"))
	t.Cleanup(func() { os.RemoveAll(dir) })
	for _, name := range []string{"lower", "upper", "work", "merged"} {
		must(0, os.Mkdir(filepath.Join(dir, name), 0o700))
	}
	merged := filepath.Join(dir, "merged")
	if err := unix.Mount("overlay", merged, "overlay", 0, fmt.Sprintf("lowerdir=%s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", dir)); err != nil {
		lacks(t, fmt.Sprint("an overlay in /var/tmp: ", err))
	}
	t.Cleanup(func() { unix.Unmount(merged, unix.MNT_DETACH) })
	t.Setenv("TMPDIR", merged)
	checkAutoReads(t)
}

// The kernel tells one sync that a write has failed, and lets the next succeed. Here a
// descriptor that cannot be synced stands in for the file's own, for one call.
func TestSyncThatTheKernelFailedOnce(t *testing.T) {
	eachMethod(t, func(t *testing.T, c Config) {
		f, null := create(t, start(t, c), nil), must(os.Open(os.DevNull))
		defer null.Close()
		own := must(unix.Dup(f.fd))
		defer unix.Close(own)
		for _, fd := range []int{int(null.Fd()), own} {
			must(0, unix.Dup3(fd, f.fd, unix.O_CLOEXEC))
			if _, err := submit(t, &Op{Kind: Fsync, File: f}); !errors.Is(err, unix.EINVAL) || !errors.Is(f.Sync(t.Context()), unix.EINVAL) {
				t.Errorf("a sync succeeded, or gave %v", err)
			}
		}
	})
}

func checkAutoReads(t *testing.T) {
	const piece, size = 16 * block, 64*block + 100
	want := noise(10, size)
	for _, method := range []Method{Worker, IOUring} {
		for _, mincore := range []bool{false, true} {
			e := start(t, Config{Method: method})
			f, b := create(t, e, want), memory(t, piece)
			f.noCachestat.Store(mincore)
			pass := func(end int, cache bool) (inline, direct int64) {
				before := e.Stats()
				for off := 0; off < end; off += piece {
					n, _ := submit(t, &Op{File: f, Offset: int64(off), Buffers: [][]byte{b}, Cache: cache})
					if !bytes.Equal(b[:n], want[off:min(off+piece, size)]) {
						t.Fatalf("wrong bytes at %d", off)
					}
				}
				return e.Stats().InlineReads - before.InlineReads, e.Stats().DirectReads - before.DirectReads
			}
			if inline, direct := pass(size, false); inline != 5 || direct != 0 {
				t.Errorf("%v, cached: %d inline and %d direct reads", method, inline, direct)
			}
			evict(t, f)
			inline, direct := pass(4*piece, false)
			if cached, _, _ := f.cachedPages(0, size); inline != 0 || direct != 4 || cached != 0 {
				t.Errorf("%v, cold: %d inline and %d direct reads left %d pages cached", method, inline, direct, cached)
			}
			if _, direct := pass(size, true); direct != 0 || f.residency(0, size) != resident {
				t.Errorf("%v, with Cache: %d direct reads, residency %d", method, direct, f.residency(0, size))
			}
		}
	}
}

func TestSyncMethodAdvisesAndReadsInWait(t *testing.T) {
	e := start(t, Config{Method: Sync, CombineLimit: 2 * block})
	want := noise(11, 8*block)
	f := create(t, e, want)
	evict(t, f)
	op := &Op{File: f, Buffers: [][]byte{memory(t, len(want))}}
	e.postpone(admitted(t, op))
	if f.residency(0, len(want)) != resident && !f.noCachestat.Load() || op.Done() || e.Stats().Reads != 0 {
		t.Errorf("before Wait: residency %d, done %v, %+v", f.residency(0, len(want)), op.Done(), e.Stats())
	}
	if must(op.Wait()); !bytes.Equal(op.Buffers[0], want) || e.Stats().Reads != 4 {
		t.Errorf("wrong bytes, or %+v", e.Stats())
	}
}

func admitted(t *testing.T, op *Op) *Op {
	if !op.File.engine.admit(t.Context(), op) {
		t.Fatal(op.err)
	}
	return op
}

func TestFileSystemWithoutDirectIO(t *testing.T) {
	eachMethod(t, func(t *testing.T, c Config) {
		c.Direct = DirectOn
		f := must(start(t, c).Open("/proc/version", os.O_RDONLY, 0))
		defer f.Close()
		b := memory(t, block)
		n, _ := submit(t, &Op{File: f, Buffers: [][]byte{b}})
		if !bytes.Equal(b[:n], must(os.ReadFile(f.Name()))) || f.Direct() {
			t.Errorf("read %q; direct %v", b[:n], f.Direct())
		}
	})
}

func TestDirectIOFollowsARenamedFile(t *testing.T) {
	e := start(t, Config{Direct: DirectOn})
	want := noise(12, block)
	f, b := create(t, e, want), memory(t, block)
	must(0, os.Rename(f.Name(), f.Name()+".old"))
	must(0, os.WriteFile(f.Name(), noise(13, block), 0o600))
	if must(f.ReadAt(t.Context(), b, 0)); !bytes.Equal(b, want) || e.Stats().DirectReads != 1 {
		t.Errorf("wrong bytes, or %+v", e.Stats())
	}
}

func TestRingSurvivesSignalsAndEndingThreads(t *testing.T) {
	e := start(t, Config{Method: IOUring, Direct: DirectOn})
	want := noise(14, 64*block)
	f, m := create(t, e, want), memory(t, len(want))
	stop := make(chan struct{})
	var storm sync.WaitGroup
	defer storm.Wait()
	defer close(stop)
	storm.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(20 * time.Microsecond):
				unix.Kill(os.Getpid(), unix.SIGURG)
			}
		}
	})
	for range 100 {
		clear(m)
		ops := make([]*Op, 64)
		for i := range ops {
			ops[i] = &Op{File: f, Offset: int64(i) * block, Buffers: [][]byte{m[i*block:][:block]}}
		}
		var submitter sync.WaitGroup
		submitter.Go(func() {
			runtime.LockOSThread() // the thread ends with the goroutine
			e.Submit(t.Context(), ops...)
		})
		submitter.Wait()
		for _, op := range ops {
			must(op.Wait())
		}
		if !bytes.Equal(m, want) {
			t.Fatal("wrong bytes")
		}
	}
}

// inChild runs the current test again in a process of its own, which may then
// restrict itself, and reports whether this is that process.
func inChild(t *testing.T) bool {
	if os.Getenv("AIO_TEST_CHILD") != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env = append(os.Environ(), "AIO_TEST_CHILD=1")
	if out, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: "+t.Name())) {
		t.Errorf("%v\n%s", err, out)
	}
	return false
}

// deny makes one system call fail in this process, as a container's filter would.
func deny(call uint32, errno unix.Errno) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(0, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		panic(errno)
	}
}

func checkRoundTrip(t *testing.T, e *Engine) {
	want := noise(15, 4*block)
	f, b := create(t, e, nil), memory(t, len(want))
	copy(b, want)
	must(submit(t, &Op{Kind: Write, File: f, Buffers: [][]byte{b}}))
	clear(b)
	if must(submit(t, &Op{File: f, Buffers: [][]byte{b}})); !bytes.Equal(b, want) {
		t.Error("wrong bytes")
	}
}

func TestFallbackSaysWhy(t *testing.T) {
	for _, c := range []struct {
		name  string
		call  uint32
		errno unix.Errno
	}{
		{"seccomp", unix.SYS_IO_URING_SETUP, unix.EPERM},
		{"policy", unix.SYS_IO_URING_ENTER, unix.EPERM},
		{"kernel", unix.SYS_IO_URING_SETUP, unix.ENOSYS},
		{"memlock", unix.SYS_IO_URING_SETUP, unix.ENOMEM},
	} {
		t.Run(c.name, func(t *testing.T) {
			if !inChild(t) {
				return
			}
			deny(c.call, c.errno)
			e := start(t, Config{})
			if e.Method() != Worker || !strings.Contains(fmt.Sprint(e.Fallback()), c.name) {
				t.Errorf("auto chose %v because %v", e.Method(), e.Fallback())
			}
			checkRoundTrip(t, e)
			if _, err := New(Config{Method: IOUring}); !strings.Contains(fmt.Sprint(err), c.name) {
				t.Errorf("naming io_uring gave %v", err)
			}
		})
	}
}

func TestRingThatStopsTakingRequests(t *testing.T) {
	if inChild(t) {
		e := start(t, Config{Method: IOUring})
		deny(unix.SYS_IO_URING_ENTER, unix.EAGAIN)
		checkRoundTrip(t, e)
	}
}

func TestOrdinaryUserWithLowLimits(t *testing.T) {
	if !inChild(t) {
		return
	}
	must(0, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 256, Max: 256}))
	must(0, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: 64 << 10}))
	if os.Geteuid() == 0 {
		must(0, unix.Setuid(54321)) // one whose other processes hold no locked memory
		t.Setenv("TMPDIR", "/tmp")
	}
	e, dir, b := start(t, Config{}), t.TempDir(), memory(t, block)
	if e.Method() != IOUring && !strings.Contains(e.Fallback().Error(), "memlock") {
		t.Error(e.Fallback())
	}
	t.Log("method:", e.Method())
	const files = 220
	for i := range files {
		f := must(e.Open(filepath.Join(dir, fmt.Sprint(i)), os.O_RDWR|os.O_CREATE, 0o600))
		defer f.Close()
		must(submit(t, &Op{Kind: Write, File: f, Buffers: [][]byte{b}}))
	}
	if n := e.Stats().DirectWrites; n != files {
		t.Errorf("%d of %d writes were direct", n, files)
	}
}
