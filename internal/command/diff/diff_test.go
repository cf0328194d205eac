package diff_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files names one file of each kind in the cluster that crashed makes.
type files struct{ table, index, far, unlogged, shared string }

// crashed returns a crashed cluster that has every kind of file.
func crashed(t *testing.T, pg pgtest.Install) (*pgtest.Cluster, files) {
	c := pgtest.Start(t, pg, "wal_level=logical", "track_commit_timestamp=on")
	c.Exec("create tablespace far location '"+pgtest.Dir(t)+"'", "checkpoint",
		"select pg_create_logical_replication_slot('s', 'pgoutput')",
		"create table t (n int primary key)", "insert into t select generate_series(1, 50000)", "vacuum t",
		"create table f tablespace far as select 1", "create unlogged table u (n int primary key)", "insert into u values (1)", "vacuum u",
		"comment on table t is 'x'", "vacuum full pg_description",
		"begin; select from t where n = 1 for share; savepoint s; select from t where n = 1 for update; commit",
		"select pg_replication_origin_create('a'), pg_replication_origin_create('b')",
		"select pg_replication_origin_advance('a', '1/1'), pg_replication_origin_advance('b', '2/2')",
		"checkpoint", "begin; insert into t values (0); prepare transaction 'p'")
	f := files{c.FileOf("t"), c.FileOf("t_pkey"), c.FileOf("f"), c.FileOf("u"), c.FileOf("pg_database")}
	c.Crash()
	return c, f
}

func compare(t *testing.T, a, b *pgtest.Cluster) diff.Result {
	t.Helper()
	result, err := diff.Run(t.Context(), a.Dir, b.Dir, diff.Options{})
	must(t, err)
	return result
}

// expectOne returns the only difference, which must be of a kind in a file.
func expectOne(t *testing.T, a, b *pgtest.Cluster, file string, kind diff.Kind) diff.Difference {
	t.Helper()
	found := compare(t, a, b).Differences
	if len(found) != 1 || found[0].File != file || found[0].Kind != kind {
		t.Fatalf("got %v, want one of kind %s in %s", found, kind, file)
	}
	return found[0]
}

func firstIn(t *testing.T, c *pgtest.Cluster, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(c.Path(dir))
	if len(entries) == 0 {
		t.Fatalf("nothing in %s: %v", dir, err)
	}
	return dir + "/" + entries[0].Name()
}

func TestEveryChangeShows(t *testing.T) {
	a, f := crashed(t, pgtest.Newest(t))
	b := a.Copy()
	a.Open()
	if compare(t, a, b).Err() == nil {
		t.Error("a directory with WAL to replay passed for a recovered one")
	}
	b.Open("shared_buffers=1MB")
	difftest.Same(t, a.Dir, b.Dir)
	digests, err := diff.Digest(t.Context(), a.Dir, diff.Options{})
	must(t, err)
	expectDigest := func(file string) {
		t.Helper()
		now, err := diff.Digest(t.Context(), b.Dir, diff.Options{})
		if found := digests.Compare(now); err != nil || len(found) != 1 || found[0].File != file {
			t.Errorf("the digests show %v, %v; want %s", found, err, file)
		}
	}

	for _, file := range []string{f.table, f.table + "_vm", f.index, f.far, f.unlogged, f.shared,
		"global/pg_filenode.map", "base/5/pg_filenode.map", "base/5/PG_VERSION", "pg_xact/0000", "pg_multixact/offsets/0000",
		b.MembersFile(0), "pg_commit_ts/0000", firstIn(t, b, "pg_twophase"), firstIn(t, b, "pg_logical/mappings")} {
		size := int64(len(b.ReadFile(file)))
		if size == 0 { // the unlogged table is empty
			b.Resize(file, page.Size)
			expectOne(t, a, b, file, diff.Length)
			b.Resize(file, 0)
			continue
		}
		for _, offset := range []int64{0, size - 1} {
			b.Flip(file, offset)
			if d := expectOne(t, a, b, file, diff.Content); *d.Block != offset/page.Size || *d.Byte != offset%page.Size {
				t.Errorf("flipped byte %d and got %v", offset, d)
			}
			if offset > 0 {
				expectDigest(file)
			}
			b.Flip(file, offset)
		}
	}

	init := largest(t, b, "base/5/*_init")
	b.Flip(init, 100)
	expectOne(t, a, b, init, diff.Content)
	b.Flip(init, 100)

	size := int64(len(b.ReadFile(f.table)))
	b.Resize(f.table, size+page.Size)
	expectOne(t, a, b, f.table, diff.Length)
	b.Resize(f.table, size)

	b.WriteFile(f.table+".1", "")
	expectOne(t, a, b, f.table+".1", diff.OnlySecond)
	expectOne(t, b, a, f.table+".1", diff.OnlyFirst)
	expectDigest(f.table + ".1")
	must(t, os.Remove(b.Path(f.table+".1")))

	must(t, os.Mkdir(b.Path("base/99"), 0o700))
	expectOne(t, a, b, "base/99", diff.OnlySecond)
	must(t, os.Remove(b.Path("base/99")))

	const origins = "pg_logical/replorigin_checkpoint"
	b.Flip(origins, 12)
	if found := compare(t, a, b).Differences; len(found) == 0 || found[0].File != origins {
		t.Errorf("with damaged origins: %v", found)
	}
	b.Flip(origins, 12)

	b.Run("pg_resetwal", "--next-oid=99999", b.Dir)
	expectOne(t, a, b, "global/pg_control", diff.Value)
	expectDigest("global/pg_control")

	b.Start()
	b.Exec("select pg_replication_origin_advance('b', '2/3')")
	if _, err := diff.Run(t.Context(), a.Dir, b.Dir, diff.Options{}); !errors.Is(err, diff.ErrRefused) || !strings.Contains(err.Error(), "running") {
		t.Errorf("with a running server: %v", err)
	}
	b.Stop()
	if err := compare(t, a, b).Err(); err == nil || !strings.Contains(err.Error(), "origin 2 is at 2/2 in the first directory and at 2/3") {
		t.Errorf("with an origin moved: %v", err)
	}
}

// largest returns the largest file that matches a pattern.
func largest(t *testing.T, c *pgtest.Cluster, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(c.Path(pattern))
	must(t, err)
	for i := range paths {
		paths[i] = strings.TrimPrefix(paths[i], c.Dir+"/")
	}
	return slices.MaxFunc(paths, func(x, y string) int { return len(c.ReadFile(x)) - len(c.ReadFile(y)) })
}

func TestFreeSpaceMapsAndStrayFiles(t *testing.T) {
	a := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true})
	b, fsm := a.Copy(), "base/1/1249_fsm"

	b.Flip(fsm, 2*page.Size+5000)
	if d := expectOne(t, a, b, fsm, diff.Invalid); *d.Block != 2 || !strings.Contains(d.Reason, "second") {
		t.Error(d)
	}
	difftest.Same(t, b.Dir, b.Copy().Dir)
	p := (*page.Page)(b.ReadFile(fsm)[2*page.Size:])
	p.SetChecksum(2)
	b.Patch(fsm, 2*page.Size, p[:])
	difftest.Same(t, a.Dir, b.Dir)
	b.Resize(fsm, page.Size+1)
	expectOne(t, a, b, fsm, diff.Invalid)
	must(t, os.Remove(b.Path(fsm)))

	stray := []string{"base/5/t3_16400", "global/pg_control.old", "global/pg_internal.init.83188"}
	for _, name := range append(stray, "pg_twophase/000002E5.tmp") {
		b.WriteFile(name, "x")
	}
	if r := compare(t, a, b); r.Err() != nil || !slices.Equal(r.Skipped, stray) {
		t.Errorf("%v; skipped %q", r.Err(), r.Skipped)
	}
}
