package recovery_test

import (
	"cmp"
	"crypto/sha256"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
	"github.com/pgahead/pgahead/wal"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func recoverOK(t *testing.T, c *pgtest.Cluster, opt recovery.Options) recovery.Result {
	t.Helper()
	// The race detector pays for all the memory allowed, used or not. With less, no record is passed over.
	opt.DataDir, opt.Memory = c.Dir, cmp.Or(opt.Memory, 192<<20)
	result, err := recovery.Run(t.Context(), opt)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// sameBytes lets the server open ours, and compares it with theirs, which is open.
func sameBytes(t *testing.T, ours, theirs *pgtest.Cluster) {
	t.Helper()
	ours.Open()
	result, err := diff.Run(t.Context(), ours.Dir, theirs.Dir, diff.Options{})
	if err == nil {
		err = result.Err()
	}
	if err != nil {
		t.Fatal(err)
	}
}

// opened returns a copy of c that the server has recovered.
func opened(c *pgtest.Cluster) *pgtest.Cluster {
	theirs := c.Copy()
	theirs.Open()
	return theirs
}

// unchanged returns a function that fails the test if a file below dir differs
// from what it is now.
func unchanged(t *testing.T, dir string) func() {
	snapshot := func() map[string][32]byte {
		sums := map[string][32]byte{}
		err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.Type().IsRegular() {
				sums[path] = sha256.Sum256(must(os.ReadFile(path)))
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		return sums
	}
	before := snapshot()
	return func() {
		t.Helper()
		if !maps.Equal(before, snapshot()) {
			t.Errorf("files in %s have changed", dir)
		}
	}
}

// command runs pgahead recover, and checks its status and that it says each of words.
func command(t *testing.T, dir string, status int, words []string, args ...string) pgtest.Output {
	t.Helper()
	out := pgtest.Pgahead(t, append([]string{"recover", "-D", dir}, args...)...)
	if out.Status != status {
		t.Fatalf("status %d, want %d:\n%s%s", out.Status, status, out.Stdout, out.Stderr)
	}
	for _, word := range words {
		if !strings.Contains(out.Stdout+out.Stderr, word) {
			t.Errorf("%q is missing from:\n%s%s", word, out.Stdout, out.Stderr)
		}
	}
	return out
}

func lsnOf(t *testing.T, c *pgtest.Cluster, sql string) (lsn wal.LSN) {
	t.Helper()
	if err := lsn.UnmarshalText([]byte(c.Value(sql))); err != nil {
		t.Fatal(err)
	}
	return lsn
}

func insertLSN(t *testing.T, c *pgtest.Cluster) wal.LSN {
	return lsnOf(t, c, "select pg_current_wal_insert_lsn()")
}

// walFile returns the file that holds lsn on timeline 1, and lsn's offset there.
func walFile(c *pgtest.Cluster, lsn wal.LSN) (string, int64) {
	size := must(control.Read(c.Dir)).SegmentSize
	return filepath.Join(c.Dir, "pg_wal", size.Name(1, lsn)), int64(lsn - size.Start(lsn))
}

// edit changes a file's bytes in place.
func edit(t *testing.T, path string, change func(data []byte)) {
	t.Helper()
	data := must(os.ReadFile(path))
	change(data)
	if err := os.WriteFile(path, data, 0); err != nil {
		t.Fatal(err)
	}
}

// cutWAL makes it as if nothing from lsn on had reached the disk.
func cutWAL(t *testing.T, c *pgtest.Cluster, lsn wal.LSN) {
	t.Helper()
	path, offset := walFile(c, lsn)
	for _, other := range must(filepath.Glob(filepath.Join(c.Dir, "pg_wal", "00000001*"))) {
		if other > path || other == path && offset == 0 {
			if err := os.Remove(other); err != nil {
				t.Fatal(err)
			}
		}
	}
	if offset > 0 {
		edit(t, path, func(data []byte) { clear(data[offset:]) })
	}
}
