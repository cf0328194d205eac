package durable

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func manyStaged(t *testing.T) *rig {
	r := newRig(t)
	for i := range manyFiles {
		must(t, r.Stage(t.Context(), r.path(fmt.Sprint("f", i)), []byte("x")))
	}
	return r
}

// Only plain files on the volume that was synced go without a sync of their own, and not all of them.
func TestSyncOfManyFiles(t *testing.T) {
	r := manyStaged(t)
	far, err := os.MkdirTemp("/dev/shm", "pgahead-test-")
	must(t, err)
	defer os.RemoveAll(far)
	must(t, errors.Join(r.Symlink(far, r.path("link")), r.Stage(t.Context(), r.path("link/g"), nil)))
	here, err := r.syncVolume(t.Context(), r.dir)
	must(t, err)
	there, err := r.syncVolume(t.Context(), far)
	must(t, err)
	r.synced = nil
	must(t, r.Sync(t.Context()))

	own := len(slices.DeleteFunc(slices.Clone(r.synced), func(name string) bool { return !strings.HasPrefix(name, "f") }))
	if here != nil && own > 1 || here == nil && own != manyFiles {
		t.Errorf("%d files had their own sync on %+v", own, here)
	}
	apart := here == nil || there == nil || here.device != there.device
	if !slices.Contains(r.synced, "link") || apart && (own == 0 || !slices.Contains(r.synced, "link/g")) {
		t.Errorf("on %+v and %+v it synced %q", here, there, r.synced)
	}
}

func TestFailedSyncOfManyFilesIsFinal(t *testing.T) {
	for _, call := range []int64{1, 2, 3, manyFiles} { // those for the volume, and for two of the files
		r := manyStaged(t)
		r.failAt.Store(r.calls.Load() + call)
		for range 2 {
			if err := r.Sync(t.Context()); !errors.Is(err, syscall.EIO) {
				t.Errorf("with call %d failing: %v", call, err)
			}
		}
	}
}
