package pgtest

import (
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Dir returns an empty directory that the server's user owns and can reach,
// which is not so of t.TempDir when tests run as root. It lies in [TempRoot].
func Dir(t testing.TB) string {
	t.Helper()
	return dirIn(t, TempRoot())
}

// DiskDir is like [Dir], for a test of direct I/O, the page cache or a device.
func DiskDir(t testing.TB) string {
	t.Helper()
	return dirIn(t, "/var/tmp") // /tmp is often in memory
}

// TempRoot returns where clusters are kept: $TMPDIR, or else /dev/shm if that has
// room and may hold scripts, or else /tmp.
var TempRoot = sync.OnceValue(func() string {
	const shm, room, noExec = "/dev/shm", 4 << 30, 8 // ST_NOEXEC, which only Linux declares
	var fs unix.Statfs_t
	if os.Getenv("TMPDIR") != "" || unix.Statfs(shm, &fs) != nil || fs.Bavail*uint64(fs.Bsize) < room || fs.Flags&noExec != 0 {
		return os.TempDir()
	}
	return shm
})

func dirIn(t testing.TB, parent string) string {
	t.Helper()
	dir, err := pgserver.MkdirTemp(parent, "pgahead-test-")
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() && os.Getenv("PGAHEAD_KEEP") != "" {
			t.Logf("kept %s", dir)
		} else if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}
