package proof

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
)

// expectRows checks that scan prints what the server does for a table of a stopped cluster.
func expectRows(t *testing.T, c *pgtest.Cluster, table, want string) {
	t.Helper()
	if out := pgtest.Pgahead(t, "scan", "-D", c.Dir, "-d", "postgres", table); out.Status != 0 || out.Stdout != want || want == "" {
		t.Errorf("scan of %s: %+v\nwant %q", table, out, want)
	}
}

func copyOut(c *pgtest.Cluster, table string) string {
	return c.Run("psql", "-X", "-d", "postgres", "-c", "copy "+table+" to stdout")
}

// pg_upgrade rewrites the multixacts of 18 with wide offsets, and keeps the pages that name them.
func TestUpgradedCluster(t *testing.T) {
	if testing.Short() {
		t.Skip("pg_upgrade starts several servers")
	}
	t.Parallel()
	old := workload.New(t, pgtest.Major(t, 18), 1, "data_checksums=on", "wal_level=replica")
	old.Start()
	old.Play("locks")
	old.Exec("create table kept as select generate_series(1, 500) id, 0 n")
	lockAndUpdate := func(c *pgtest.Cluster, every int) {
		locker := c.Connect("postgres")
		_, err := locker.Exec(t.Context(), "begin; select from kept for key share")
		must(t, err)
		c.Exec(fmt.Sprintf("update kept set n = n + 1 where id %% %d = 0", every), "begin; update kept set n = -1 where id % 11 = 0; rollback")
		must(t, locker.Close(t.Context()))
	}
	lockAndUpdate(old.Cluster, 3)
	rows := copyOut(old.Cluster, "kept")
	old.Stop()

	c := pgtest.New(t, pgtest.Major(t, 19), pgtest.Options{Full: true})
	upgrade := pgserver.Command(t.Context(), c.Install.Program("pg_upgrade"), "--no-sync", "--username", pgserver.Superuser,
		"--old-bindir", old.Install.Bin, "--old-datadir", old.Dir, "--new-datadir", c.Dir, "--socketdir", c.Socket)
	upgrade.Dir = c.Socket
	if out := pgtest.Capture(t, upgrade); out.Status != 0 {
		t.Fatalf("pg_upgrade: %+v", out)
	}
	if k := redotest.Control(t, c.Dir).Copy; k.NextMulti-k.OldestMulti < 2 {
		t.Fatalf("no multixact was carried over: %+v", k)
	}
	expectRows(t, c, "kept", rows)

	c.Start()
	lockAndUpdate(c, 5)
	c.Exec("vacuum (freeze) locks_1.t", "update locks_1.t set n = n + 1")
	rows = copyOut(c, "kept")
	c.Crash()
	expectRows(t, recoverBothWays(t, c), "kept", rows)
}

// renumber gives a stopped cluster another catalog version, which also names its tablespaces' folders.
func renumber(t *testing.T, c *pgtest.Cluster, by int) {
	const catalogOffset, crcOffset = 12, 308
	data := c.ReadFile(control.Path)
	from := binary.LittleEndian.Uint32(data[catalogOffset:])
	to := from + uint32(by)
	binary.LittleEndian.PutUint32(data[catalogOffset:], to)
	c.Patch(control.Path, 0, checksum.Seal(data[:crcOffset]))
	folders, _ := filepath.Glob(c.Path("pg_tblspc/*", fmt.Sprint("PG_19_", from)))
	for _, folder := range folders {
		must(t, os.Rename(folder, filepath.Join(filepath.Dir(folder), fmt.Sprint("PG_19_", to))))
	}
}

func TestLaterBuildOf19(t *testing.T) {
	t.Parallel()
	const later = 1000
	c := pgtest.StartFull(t, pgtest.Major(t, 19), "allow_in_place_tablespaces=on")
	c.Exec("create tablespace early location ''", "checkpoint", "create tablespace late location ''",
		"create table a tablespace early as select generate_series(1, 500) n", "create table b tablespace late as table a")
	rows := copyOut(c, "b")
	c.Crash()
	refused := func(t *testing.T, words string, args ...string) {
		t.Helper()
		if out := pgtest.Pgahead(t, args...); out.Status == 0 || out.Stdout != "" || !strings.Contains(out.Stderr, words) {
			t.Errorf("%v: %+v; want a refusal with %q", args, out, words)
		}
	}

	t.Run("catalog version", func(t *testing.T) {
		ours := c.CopyFor(t)
		renumber(t, ours, later)
		if out := pgtest.Pgahead(t, "recover", "-D", ours.Dir); out.Status != 0 {
			t.Fatalf("%+v", out)
		}
		expectRows(t, ours, "b", rows)
		renumber(t, ours, -later)
		ours.Open()
		difftest.Same(t, ours.Dir, recoverWithServer(t, c).Dir)
	})
	t.Run("layout", func(t *testing.T) {
		for catalog, column := range map[string]string{"pg_attribute": "attndims", "pg_database": "datminmxid", "pg_class": "relhasrules"} {
			ours := c.CopyFor(t)
			ours.Start()
			ours.Exec("alter database template0 allow_connections true")
			for _, database := range []string{"postgres", "template0", "template1"} {
				ours.Run("psql", "-X", "-d", database, "-c",
					fmt.Sprintf("update pg_attribute set attname = 'other' where attrelid = '%s'::regclass and attname = '%s'", catalog, column))
			}
			ours.Stop()
			renumber(t, ours, later)
			refused(t, catalog+" does not have the columns of PostgreSQL 19", "scan", "-D", ours.Dir, "-d", "postgres", "b")
		}
	})
	t.Run("beta", func(t *testing.T) {
		ours := c.CopyFor(t)
		renumber(t, ours, -1000000)
		refused(t, "belongs to no release", "recover", "-D", ours.Dir)
	})
	t.Run("WAL magic", func(t *testing.T) {
		ours := c.CopyFor(t)
		file := redotest.Control(t, ours.Dir)
		segment := filepath.Join("pg_wal", file.SegmentSize.Name(1, file.Checkpoint))
		data := ours.ReadFile(segment)
		for at := 0; at < len(data) && data[at] != 0; at += 8192 {
			data[at]++
		}
		ours.Patch(segment, 0, data)
		refused(t, "needs a newer pgahead", "recover", "-D", ours.Dir)
	})
}
