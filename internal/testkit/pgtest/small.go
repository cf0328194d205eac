package pgtest

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// SmallTemplate returns a stopped data directory to copy, for tests that make
// many clusters. It has only the database "postgres", and a sixth of the bytes.
func SmallTemplate(t testing.TB, pg Install) string {
	t.Helper()
	return smallTemplate(t, pg, pgserver.InitOptions{SegmentMB: 1})
}

func smallTemplate(t testing.TB, pg Install, o pgserver.InitOptions) string {
	t.Helper()
	path, err := cached("slim", template(t, pg, o), func(path string) error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		c := New(t, pg, Options{Full: true, SegmentMB: o.SegmentMB, NoChecksums: o.NoChecksums})
		c.Start("wal_recycle=off")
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
