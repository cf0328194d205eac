package verify_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
)

func oldestAndNewest(t *testing.T) []pgtest.Install {
	all := pgtest.Majors(t)
	return slices.Delete(all, 1, max(len(all)-1, 1))
}

// zero clears some pages, and spells them as expectRuns wants.
func zero(c *pgtest.Cluster, file string, first, blocks int) string {
	c.Patch(file, int64(first)*page.Size, make([]byte, blocks*page.Size))
	return fmt.Sprint(file, " ", first, "+", blocks)
}

func pagesOf(c *pgtest.Cluster, file string) int { return len(c.ReadFile(file)) / page.Size }

func spell(runs []verify.Problem) (spelt []string) {
	for _, p := range runs {
		spelt = append(spelt, fmt.Sprint(p.File, " ", p.Block, "+", p.Blocks))
	}
	return slices.Sorted(slices.Values(spelt))
}

func expectRuns(t *testing.T, what string, got []verify.Problem, want ...string) {
	t.Helper()
	if slices.Sort(want); !slices.Equal(spell(got), want) {
		t.Errorf("%s: got %v, want %q", what, got, want)
	}
}

// filled makes a table whose pages keep some room, and enters them in the free space map alone.
func filled(c *pgtest.Cluster, name string) string {
	c.Exec("create table "+name+" (t text)", "insert into "+name+" select repeat('x', 900) from generate_series(1, 500)")
	return c.FileOf(name)
}

func TestZerosThatHeldData(t *testing.T) {
	pgtest.Each(t, oldestAndNewest(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg)
		visible, roomy, wiped, silent := table(c, "visible", ""), filled(c, "roomy"), filled(c, "wiped"), table(c, "silent", "")
		c.Exec("vacuum freeze visible", "create sequence s", "create database left_out", "create table few as select n, point(n, n) p, array[n] a from generate_series(1, 2000) n",
			"create index gone on few (n)", "create index gist on few using gist (p)")
		var indexes []string
		for method, column := range map[string]string{"btree": "n", "hash": "n", "brin": "n", "gin": "a", "spgist": "p"} {
			c.Exec(fmt.Sprintf("create index %s on few using %[1]s (%s)", method, column))
			indexes = append(indexes, c.FileOf(method))
		}
		gone, gist, sequence := c.FileOf("gone"), c.FileOf("gist"), c.FileOf("s")
		leftOut := "base/" + c.Value("select oid from pg_database where datname = 'left_out'")
		c.Exec("checkpoint")

		want := []string{zero(c, visible, 30, 20), zero(c, visible, 88, 1), zero(c, roomy, 10, 20)}
		for _, file := range indexes {
			want = append(want, zero(c, file, 0, 1))
		}
		unknown := zero(c, silent, 30, 20)
		expectRuns(t, "running", run(t, c, aio.Config{}).Problems, want...)
		c.Crash()
		expectRuns(t, "crashed", run(t, c, aio.Config{}).Problems, want...)

		c.Open()
		want = append(want, zero(c, gist, 0, 1), zero(c, sequence, 0, 1), zero(c, gone, 0, pagesOf(c, gone)), zero(c, wiped, 0, pagesOf(c, wiped)))
		r := run(t, c, aio.Config{Direct: aio.DirectOn, CombineLimit: 24 << 10})
		expectRuns(t, "stopped", r.Problems, want...)
		if !slices.Contains(spell(r.ZeroRuns), unknown) {
			t.Errorf("%s is not among %v", unknown, r.ZeroRuns)
		}
		out := pgtest.Pgahead(t, "verify", "-D", c.Dir)
		if out.Status != 1 || !strings.Contains(out.Stdout, "empty "+silent+", blocks 30 to 49: all zeros\n") || !strings.Contains(out.Stdout,
			"damaged "+visible+`, blocks 30 to 49: all zeros, but the visibility map shows that they held data (public.visible in database "postgres")`) {
			t.Errorf("%+v", out)
		}

		// pgBackRest's --db-include keeps only the lengths, and PG_VERSION.
		entries, err := os.ReadDir(c.Path(leftOut))
		must(t, err)
		for _, e := range entries {
			file := filepath.Join(leftOut, e.Name())
			if size := len(c.ReadFile(file)); e.Name() != "PG_VERSION" {
				if c.WriteFile(file, string(make([]byte, size))); size >= page.Size {
					want = append(want, fmt.Sprint(file, " 0+", size/page.Size))
				}
			}
		}
		expectRuns(t, "left out", run(t, c, aio.Config{}).Problems, want...)
	})
}

func TestZerosInABackup(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	file := table(c, "t", "")
	c.Exec("create index hash on t using hash (n)", "checkpoint")
	tail := zero(c, file, 89, 11) // past the last row
	for _, algorithm := range []string{"CRC32C", "SHA256"} {
		dir := filepath.Join(pgtest.Dir(t), "data")
		c.Run("pg_basebackup", "-D", dir, "--checkpoint=fast", "--no-sync", "--manifest-checksums="+algorithm)
		b := pgtest.At(t, pgtest.Newest(t), dir)
		if r := run(t, b, aio.Config{}); len(r.Problems)+len(r.Warnings) > 0 || !slices.Contains(spell(r.ZeroRuns), tail) {
			t.Errorf("%s: a sound backup gives %+v", algorithm, r)
		}
		lost := zero(b, file, 30, 20)
		expectRuns(t, algorithm, run(t, b, aio.Config{}).Problems, lost, tail)
		b.WriteFile("backup_manifest", "{")
		if r := run(t, b, aio.Config{}); len(r.Problems) > 0 || len(r.Warnings) != 1 {
			t.Errorf("%s: a broken manifest gives %+v", algorithm, r)
		}
	}
}

// The maps may reach the disk before the pages that they describe.
func TestZerosThatTheWALFills(t *testing.T) {
	pgtest.Each(t, oldestAndNewest(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg, "wal_keep_size=1GB")
		old, cut := table(c, "old", ""), table(c, "cut", "")
		c.Exec("vacuum freeze old, cut", "delete from cut where ctid >= '(40,1)'", "checkpoint")
		cutMap := c.ReadFile(cut + "_vm")
		young, roomy := table(c, "young", ""), filled(c, "roomy")
		c.Exec("create index btree on young (n)", "create unlogged table u as table young", "vacuum freeze young, u, cut", "delete from old where ctid = '(12,1)'")
		unlogged, index := c.FileOf("u"), c.FileOf("btree")
		checkpoint := c.ReadFile("global/pg_control")
		c.Exec("checkpoint")
		c.Crash()
		c.WriteFile("global/pg_control", string(checkpoint)) // the crash came before that checkpoint's end
		c.WriteFile(cut+"_vm", string(cutMap))
		zero(c, young, 10, 20)
		zero(c, roomy, 10, 20)
		zero(c, unlogged, 10, 20)
		zero(c, index, 0, 1)
		zero(c, old, 10, 5)
		zero(c, cut, 38, 30)
		want := []string{old + " 10+2", old + " 13+2", cut + " 38+2"}
		expectRuns(t, "crashed", run(t, c, aio.Config{}).Problems, want...)

		bare := c.Copy()
		must(t, os.RemoveAll(bare.Path("pg_wal")))
		if r := run(t, bare, aio.Config{}); len(r.Warnings) != 1 || slices.ContainsFunc(r.Problems, func(p verify.Problem) bool { return p.File == young || p.File == roomy }) {
			t.Errorf("without WAL: %+v", r)
		}
		c.Open()
		expectRuns(t, "recovered", run(t, c, aio.Config{}).Problems, want...)
	})
}

func TestZerosOfASoundCluster(t *testing.T) {
	pgtest.Each(t, oldestAndNewest(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg, "shared_buffers=1MB", "wal_keep_size=1GB")
		sound := func(what string, c *pgtest.Cluster) {
			t.Helper()
			if r := run(t, c, aio.Config{}); len(r.Problems)+len(r.Warnings) > 0 || len(r.ZeroRuns) == 0 {
				t.Errorf("%s: %+v", what, r)
			}
		}
		standby := c.Backup("--write-recovery-conf")
		standby.Start()
		c.Exec("create table t (n int, s text)", "create index on t using hash (n)", "create index on t (n)", "create unlogged table u (like t including all)")
		load := "copy %s from program 'seq 9000 | sed \"s/$/,$(printf %%0300d 0)/\"' csv"
		c.Exec(fmt.Sprintf(load, "t"), fmt.Sprintf(load, "u"), "vacuum (freeze, truncate false) t, u", "checkpoint")
		sound("extended", c)
		c.Exec("delete from t where n > 2000", "vacuum t", fmt.Sprintf(load, "t"))
		sound("truncated and extended", c)
		sound("a backup", c.Backup())
		standby.WaitUntil("select pg_last_wal_replay_lsn() >= '" + c.Value("select pg_current_wal_flush_lsn()") + "'")
		sound("a standby", standby)
		standby.Stop()
		sound("a stopped standby", standby)

		_, err := c.Connect("postgres").Exec(t.Context(), "begin; "+fmt.Sprintf(load, "t"))
		must(t, err)
		c.Crash()
		sound("crashed", c)
		c.Open()
		c.WriteFile("base/5/99999", string(make([]byte, 3*page.Size))) // as a load whose WAL the crash took
		sound("recovered", c)
	})
}
