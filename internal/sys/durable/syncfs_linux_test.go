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

// Only a plain file on the volume that was synced goes without a sync of its own.
func TestSyncOfManyFiles(t *testing.T) {
	r := manyStaged(t)
	far, err := os.MkdirTemp("/dev/shm", "pgahead-test-")
	must(t, err)
	defer os.RemoveAll(far)
	must(t, errors.Join(r.Symlink(far, r.path("link")), r.Stage(t.Context(), r.path("link/g"), nil)))
	here, there := r.syncVolume(t.Context(), r.dir), r.syncVolume(t.Context(), far)
	r.synced = nil
	must(t, r.Sync(t.Context()))

	own := len(slices.DeleteFunc(slices.Clone(r.synced), func(name string) bool { return !strings.HasPrefix(name, "f") }))
	if here.known && own != 0 || !here.known && own != manyFiles {
		t.Errorf("%d files had their own sync on %+v", own, here)
	}
	if !slices.Contains(r.synced, "link") || slices.Contains(r.synced, "link/g") != (here != there) {
		t.Errorf("on %+v and %+v it synced %q", here, there, r.synced)
	}
}

func TestFailedSyncOfManyFilesIsFinal(t *testing.T) {
	r := manyStaged(t)
	r.failAt.Store(r.calls.Load() + 2) // the sync that stands for the volume's, after its open
	for range 2 {
		if err := r.Sync(t.Context()); !errors.Is(err, syscall.EIO) {
			t.Errorf("got %v", err)
		}
	}
}
