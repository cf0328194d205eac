package pgtest

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// SmallTemplate returns a stopped data directory to copy, for tests that make
// many clusters. It has only the database "postgres", and a sixth of the bytes.
func SmallTemplate(t testing.TB, pg Install) string {
	t.Helper()
	full := template(t, pg, pgserver.InitOptions{SegmentMB: 1})
	path, err := cached("small", full, func(path string) error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		c := New(t, pg, Options{Settings: []string{"wal_recycle=off"}})
		c.Start()
		c.Exec("update pg_database set datistemplate = false", "drop database template0", "drop database template1",
			"drop schema information_schema cascade", "delete from pg_description", "delete from pg_statistic",
			"delete from pg_collation where oid >= 10000", "vacuum full", "select pg_switch_wal()", "checkpoint")
		c.Stop()
		if err := errors.Join(os.RemoveAll(path+".new"), pgserver.CopyTree(t.Context(), c.Dir, path+".new")); err != nil {
			return fmt.Errorf("keeping the small template: %w", err)
		}
		return os.Rename(path+".new", path)
	})
	check(t, err)
	return path
}

// MemoryDir is like [Dir], but in /dev/shm if that has room and TMPDIR is unset.
func MemoryDir(t testing.TB) string {
	t.Helper()
	const shm, room = "/dev/shm", 2 << 30
	var fs syscall.Statfs_t
	if os.Getenv("TMPDIR") != "" || syscall.Statfs(shm, &fs) != nil || fs.Bavail*uint64(fs.Bsize) < room {
		return Dir(t)
	}
	return dirIn(t, shm)
}
