package proof

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// These tests cover states of tables and B-trees that no generated workload reaches.

func fileOf(c *pgtest.Cluster, relation string) string {
	return c.Path(c.Value("select pg_relation_filepath('" + relation + "')"))
}

// TestVacuumCycleID pins down which versions clear the mark that a page gets
// when it splits during a vacuum.
func TestVacuumCycleID(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		t.Parallel()
		c := pgtest.New(t, pg, pgtest.Options{NoChecksums: true, Settings: []string{"full_page_writes=off"}})
		c.Start()
		c.Exec("create table t as select generate_series(1, 100) n", "create index i on t (n)")
		path := fileOf(c, "i")
		c.Stop()
		index, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		binary.LittleEndian.PutUint16(index[2*page.Size-2:], 77) // the end of the only leaf
		if err := os.WriteFile(path, index, 0o600); err != nil {
			t.Fatal(err)
		}
		c.Start()
		c.Exec("delete from t where n % 2 = 0", "vacuum t", "create table flushed ()")
		c.Crash()
		recoverBothWays(t, c)
	})
}

// TestSecondVisibilityPage moves a row between heap pages that different pages
// of the visibility map cover. The table is mostly a hole in its file.
func TestSecondVisibilityPage(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "full_page_writes=off")
	c.Exec("create table t (id int, body text) with (vacuum_truncate = off)", "alter table t alter body set storage plain")
	path := fileOf(c, "t")
	c.Stop()
	if err := os.Truncate(path, (vm.BlocksPerPage+1)*page.Size); err != nil {
		t.Fatal(err)
	}
	c.Start()
	c.Exec("insert into t select i, repeat('x', 1000) from generate_series(1, 7) i", "vacuum freeze t",
		"update t set id = 8 where id = 1", "vacuum freeze t",
		"update t set body = repeat('y', 4000) where id = 2")
	if got := c.Value("select array_agg(distinct (ctid::text::point)[0] >= 32672) from t"); got != "{f,t}" {
		t.Fatalf("the rows are not on both sides of the boundary: %s", got)
	}
	c.Crash()
	recoverBothWays(t, c)
}

// TestFreeSpaceIsFound checks that the free space map after recovery tells the
// truth, and leads new rows to the space that a vacuum freed before the crash.
func TestFreeSpaceIsFound(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	c.Exec("create extension pg_freespacemap", "create extension pageinspect", "create table t (id int, body text)",
		"insert into t select i, repeat('x', 500) from generate_series(1, 3000) i",
		"delete from t where id % 2 = 0 or id > 2000", "vacuum t", "create table flushed ()")
	c.Crash()
	c = recoverBothWays(t, c)
	c.Start()
	wrong := c.Value(`select count(*) from pg_freespace('t'), page_header(get_raw_page('t', blkno::int))
		where avail <> (upper - lower - 4) / 32 * 32`)
	if wrong != "0" {
		t.Errorf("the map is wrong about %s pages", wrong)
	}
	before := c.Value("select pg_relation_size('t')")
	c.Exec("insert into t select i, repeat('x', 500) from generate_series(1, 950) i")
	if after := c.Value("select pg_relation_size('t')"); after != before {
		t.Errorf("the table grew from %s to %s bytes although it had room", before, after)
	}
}
