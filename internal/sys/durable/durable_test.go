package durable

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
)

// rig is an FS over an empty directory that notes what is synced, and fails
// the call whose number is failAt.
type rig struct {
	*FS
	dir           string
	calls, failAt atomic.Int64
	mu            sync.Mutex
	synced        []string
}

func newRig(t *testing.T) *rig {
	r := &rig{dir: t.TempDir()}
	e, err := aio.New(aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if r.calls.Add(1) == r.failAt.Load() {
			return 0, syscall.EIO
		}
		if c.Kind == aio.Fsync {
			name, _ := filepath.Rel(r.dir, c.Path)
			r.mu.Lock()
			r.synced = append(r.synced, name)
			r.mu.Unlock()
		}
		return next(c)
	}})
	must(t, err)
	t.Cleanup(func() { e.Close() })
	r.FS = New(e, 0o640, 0o750)
	return r
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) wantSynced(t *testing.T, want ...string) {
	t.Helper()
	if slices.Sort(r.synced); !slices.Equal(r.synced, want) {
		t.Errorf("synced %q, want %q", r.synced, want)
	}
	r.synced = nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWriteFileIsWholeOrNothing(t *testing.T) {
	r := newRig(t)
	for n := int64(1); ; n++ {
		must(t, os.WriteFile(r.path("f"), []byte("old"), 0o600))
		r.synced = nil
		r.failAt.Store(r.calls.Load() + n)
		err := r.WriteFile(t.Context(), r.path("f"), []byte("newer"))
		got, _ := os.ReadFile(r.path("f"))
		if entries, _ := os.ReadDir(r.dir); len(entries) != 1 || string(got) != "newer" && (err == nil || string(got) != "old") {
			t.Fatalf("failing call %d: %v left %q in %v", n, err, got, entries)
		}
		if failed := r.calls.Load() >= r.failAt.Load(); failed != errors.Is(err, syscall.EIO) {
			t.Fatalf("failing call %d: got %v", n, err)
		}
		if err == nil {
			r.wantSynced(t, ".", "f.tmp")
			return
		}
	}
}

func TestCopyFile(t *testing.T) {
	r := newRig(t)
	ring := copyDepth * r.engine.CombineLimit()
	for _, size := range []int{2*ring + 3*8192 + 5, ring, 8192, 524, 0} {
		want := make([]byte, size)
		rand.NewChaCha8([32]byte{byte(size)}).Read(want)
		must(t, os.WriteFile(r.path("from"), want, 0o600))
		before := r.calls.Load()
		must(t, r.CopyFile(t.Context(), r.path("from"), r.path("to")))
		calls := r.calls.Load() - before
		if got, err := r.ReadFile(t.Context(), r.path("to")); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%d bytes: the copy has %d and differs (%v)", size, len(got), err)
		}
		for n := int64(1); n < calls; n++ {
			r.failAt.Store(r.calls.Load() + n)
			if err := r.CopyFile(t.Context(), r.path("from"), r.path("to")); !errors.Is(err, syscall.EIO) {
				t.Errorf("%d bytes, failing call %d: got %v", size, n, err)
			}
		}
	}
}

func TestSyncCoversEveryChange(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	must(t, r.MkdirAll(r.path("a/b")))
	must(t, r.MkdirAll(r.path("gone")))
	must(t, r.Stage(ctx, r.path("gone/f"), nil))
	must(t, r.Stage(ctx, r.path("a/b/f"), []byte("x")))
	must(t, r.RemoveAll(r.path("gone")))
	must(t, r.Sync(ctx))
	r.wantSynced(t, ".", "a", "a/b", "a/b/f")

	must(t, r.CopyFile(ctx, r.path("a/b/f"), r.path("g")))
	must(t, r.Symlink("old", r.path("a/link")))
	must(t, r.Symlink("b", r.path("a/link")))
	must(t, r.Remove(r.path("a/b/absent")))
	must(t, r.Sync(ctx))
	r.wantSynced(t, ".", "a", "a/b", "g")

	must(t, r.Link(r.path("g"), r.path("a/g")))
	must(t, r.Sync(ctx))
	r.wantSynced(t, "a", "a/g")

	must(t, r.syncTrees(ctx, []string{r.path("a/link"), r.path("absent")}))
	r.wantSynced(t, "a/link", "a/link/f")
	must(t, r.SyncFileSystems(ctx, r.dir, r.path("a"), r.path("absent")))
}

func TestEachChangeOfNameCanFail(t *testing.T) {
	r := newRig(t)
	must(t, os.WriteFile(r.path("f"), nil, 0o600))
	listing := func() []string {
		top, _ := filepath.Glob(r.path("*"))
		below, _ := filepath.Glob(r.path("*/*"))
		return append(top, below...)
	}
	for i, change := range []func() error{
		func() error { return r.MkdirAll(r.path("a")) },
		func() error { return r.Link(r.path("f"), r.path("a/g")) },
		func() error { return r.Move(r.path("a/g"), r.path("a/h")) },
		func() error { return r.Symlink(r.dir, r.path("a/link")) },
		func() error { return r.RemoveAll(r.path("a")) },
		func() error { return r.Remove(r.path("f")) },
	} {
		before := listing()
		r.failAt.Store(r.calls.Load() + 1)
		err := change()
		if named := new(fs.PathError); !errors.Is(err, syscall.EIO) || !errors.As(err, &named) || !slices.Equal(listing(), before) {
			t.Errorf("change %d: got %v, and %q in place of %q", i, err, listing(), before)
		}
		if must(t, change()); slices.Equal(listing(), before) {
			t.Errorf("change %d did nothing", i)
		}
	}
}

func TestFailedSyncIsFinal(t *testing.T) {
	r := newRig(t)
	r.remember(r.dir)
	r.failAt.Store(2)
	for range 2 {
		if err := r.Sync(t.Context()); !errors.Is(err, syscall.EIO) {
			t.Errorf("got %v", err)
		}
	}
}

func TestRepeatedRenameHidesNoFailedSync(t *testing.T) {
	r := newRig(t)
	must(t, os.WriteFile(r.path("old"), nil, 0o600))
	r.failAt.Store(2)
	failed := r.Rename(t.Context(), r.path("old"), r.path("new"))
	must(t, r.Rename(t.Context(), r.path("old"), r.path("new")))
	if err := r.Sync(t.Context()); !errors.Is(failed, syscall.EIO) || !errors.Is(err, syscall.EIO) {
		t.Errorf("got %v, and then %v", failed, err)
	}
}

func TestModeAndOwner(t *testing.T) {
	r := newRig(t)
	defer syscall.Umask(syscall.Umask(0o077))
	owner := os.Geteuid()
	if owner == 0 {
		owner = 4321
		must(t, os.Chown(r.dir, owner, owner))
	}
	must(t, r.MkdirAll(r.path("a/b")))
	must(t, r.WriteFile(t.Context(), r.path("a/b/f"), []byte("x")))
	for name, mode := range map[string]fs.FileMode{"a": 0o750, "a/b": 0o750, "a/b/f": 0o640} {
		info, err := os.Stat(r.path(name))
		must(t, err)
		if uid := int(info.Sys().(*syscall.Stat_t).Uid); uid != owner || info.Mode().Perm() != mode {
			t.Errorf("%s has owner %d and mode %v, want %d and %v", name, uid, info.Mode(), owner, mode)
		}
	}
}
