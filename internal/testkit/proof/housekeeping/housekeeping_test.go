package housekeeping

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/replay/clusterstate"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func recoverWith(t *testing.T, c *pgtest.Cluster) string {
	t.Helper()
	out := pgtest.Pgahead(t, "recover", "-D", c.Dir)
	if out.Status != 0 {
		t.Fatalf("recover: status %d\n%s%s", out.Status, out.Stdout, out.Stderr)
	}
	return out.Stdout + out.Stderr
}

// catchUp crashes the server and gives its WAL to a copy that crashed earlier.
func catchUp(t *testing.T, behind, c *pgtest.Cluster) {
	c.Exec("select pg_logical_emit_message(true, 'flush', '')")
	c.Crash()
	must(t, os.RemoveAll(behind.Path("pg_wal")))
	must(t, os.Rename(c.Path("pg_wal"), behind.Path("pg_wal")))
}

func TestADroppedTablespaceLosesItsTemporaryFiles(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg, "wal_keep_size=1GB", "work_mem=64kB", "allow_in_place_tablespaces=on")
		c.Exec("create tablespace sorts location '"+pgtest.Dir(t)+"'", "create tablespace cluttered location ''", "checkpoint")
		link := "pg_tblspc/" + c.Value("select oid from pg_tablespace where spcname = 'sorts'")
		cluttered := "pg_tblspc/" + c.Value("select oid from pg_tablespace where spcname = 'cluttered'")
		_, err := c.Connect("postgres").Exec(t.Context(), `set temp_tablespaces = sorts; create temp table scratch as select 1 n; commit;
			begin; declare held cursor for select * from generate_series(1, 20000) g order by -g; fetch held`)
		must(t, err)
		c.Crash()
		ours := c.Copy()
		c.Start()
		c.Exec("drop table if exists "+c.Value("select oid::regclass from pg_class where relname = 'scratch'"), "drop tablespace sorts", "drop tablespace cluttered")
		catchUp(t, ours, c)

		sorts, _ := filepath.Glob(ours.Path(link, "PG_*/pgsql_tmp/pgsql_tmp*"))
		tables, _ := filepath.Glob(ours.Path(link, "PG_*/*/t*_*"))
		if len(sorts) == 0 || len(tables) == 0 {
			t.Fatalf("the crash left the sort files %v and the temporary tables %v", sorts, tables)
		}
		top := filepath.Dir(filepath.Dir(sorts[0]))
		for _, path := range []string{
			filepath.Join(top, "pgsql_tmp/pgsql_tmp9.0.fileset/i1of2.p0.0"), filepath.Join(top, "77/pg_internal.init"), filepath.Join(top, "77/t3_9_vm.1"),
			ours.Path(cluttered, filepath.Base(top), "pgsql_tmp/notes"),
		} {
			must(t, os.MkdirAll(filepath.Dir(path), 0o700))
			must(t, os.WriteFile(path, nil, 0o600))
		}
		theirs := ours.Copy()
		ours.Give()

		printed := recoverWith(t, ours)
		theirs.Open()
		for _, c := range []*pgtest.Cluster{ours, theirs} {
			if left, _ := filepath.Glob(c.Path("pg_tblspc/*")); !slices.Equal(left, []string{c.Path(cluttered)}) {
				t.Errorf("only the tablespace with a stranger's file should stay: %v\n%s", left, printed)
			}
		}
		ours.Open()
		difftest.Same(t, ours.Dir, theirs.Dir)
	})
}

// answer is a query's value, or the code of its error.
func answer(t *testing.T, c *pgtest.Cluster, sql string) string {
	value, err := c.Cluster.Value(t.Context(), "select coalesce(("+sql+")::text, 'NULL')")
	if err != nil {
		_, code, _ := strings.Cut(err.Error(), "SQLSTATE")
		return "error" + code
	}
	return value
}

func TestWhatATruncationRemovedIsTooOld(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		// The counters stand just short of the end of a file in each array.
		const xid, multi = 1<<20 - 270, 1<<16 - 2
		c := pgtest.New(t, pg, pgtest.Options{Full: true, Settings: []string{"wal_keep_size=1GB", "track_commit_timestamp=on"}})
		c.Run("pg_resetwal", "-x", fmt.Sprint(xid), "-m", fmt.Sprintf("%d,%[1]d", multi), c.Dir)
		c.Resize("pg_xact/0000", 32*8192)
		offsets := fmt.Sprintf("pg_multixact/offsets/%04X", multi/c.Multis().OffsetsPerPage()/32)
		must(t, os.WriteFile(c.Path(offsets), make([]byte, 32*8192), 0o600))
		c.Give()
		c.Start()
		c.Exec("alter database template0 allow_connections true", "create table t as select 1 n")
		old := c.Value("select xmin from t")
		for range 5 {
			c.Exec("begin; select from t for share; savepoint s; update t set n = n + 1; commit")
		}
		c.Exec("do $$ begin for i in 1..270 loop perform pg_current_xact_id(); commit; end loop; end $$", "checkpoint")
		c.Crash()
		ours := c.Copy()
		c.Start()
		c.Run("vacuumdb", "--all", "--freeze")
		recent := c.Value("select pg_current_xact_id()")
		catchUp(t, ours, c)
		theirs := ours.Copy()

		recoverWith(t, ours)
		for _, name := range []string{"pg_xact/0000", "pg_commit_ts/0027", offsets} {
			if _, err := os.Stat(ours.Path(name)); err == nil {
				t.Fatalf("replay did not remove %s", name)
			}
		}
		ours.Start()
		theirs.Start()
		for sql, want := range map[string]string{
			"pg_xact_status('" + old + "')":                                           "NULL",
			"pg_xact_status('" + recent + "')":                                        "committed",
			"pg_xact_commit_timestamp('" + old + "')":                                 "NULL",
			"pg_xact_commit_timestamp('" + recent + "') is null":                      "false",
			fmt.Sprintf("select count(*) from pg_get_multixact_members('%d')", multi): "error XX000)",
		} {
			if a, b := answer(t, ours, sql), answer(t, theirs, sql); a != want || b != want {
				t.Errorf("%s: %s after pgahead and %s after the server, want %s", sql, a, b, want)
			}
		}
		ours.Stop()
		theirs.Stop()
		difftest.Same(t, ours.Dir, theirs.Dir)

		// Any other oldest transaction is still a difference.
		ours.Run("pg_resetwal", "-u", fmt.Sprint(1<<20+1), ours.Dir)
		result, err := diff.Run(t.Context(), ours.Dir, theirs.Dir, diff.Options{})
		must(t, err)
		if !strings.Contains(fmt.Sprint(result.Err()), "the oldest transaction id is 1048577") {
			t.Errorf("with the oldest transaction off by one: %v", result.Err())
		}
	})
}

func newEngine(t *testing.T) *aio.Engine {
	engine, err := aio.New(aio.Config{})
	must(t, err)
	t.Cleanup(func() { engine.Close() })
	return engine
}

func openDir(t *testing.T, c *pgtest.Cluster) *datadir.Dir {
	dir, err := datadir.Open(c.Dir)
	must(t, err)
	return dir
}

// A crash soon after a vacuum can leave pg_xact empty. So can a lost mount.
func TestEmptyCommitLog(t *testing.T) {
	for name, checkpointInNewFile := range map[string]bool{"emptied by a vacuum": false, "lost": true} {
		t.Run(name, func(t *testing.T) {
			c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Full: true})
			c.Run("pg_resetwal", "-x", fmt.Sprint(1<<20-20), c.Dir)
			c.Resize("pg_xact/0000", 32*8192)
			c.Start()
			c.Exec("alter database template0 allow_connections true", "create table t as select 1 n",
				"do $$ begin for i in 1..30 loop perform pg_current_xact_id(); commit; end loop; end $$")
			if checkpointInNewFile {
				c.Exec("checkpoint")
			}
			c.Run("vacuumdb", "--all", "--freeze")
			c.Exec("insert into t values (2)")
			c.Crash()
			if checkpointInNewFile {
				must(t, os.Remove(c.Path("pg_xact/0001")))
			}
			if left, _ := os.ReadDir(c.Path("pg_xact")); len(left) > 0 {
				t.Fatalf("pg_xact has %v", left)
			}
			if checkpointInNewFile {
				if out := pgtest.Pgahead(t, "recover", "-D", c.Dir); out.Status != 2 || !strings.Contains(out.Stderr, "pg_xact is empty") {
					t.Errorf("%+v", out)
				}
				return
			}
			theirs := c.Copy()
			recoverWith(t, c)
			c.Open()
			theirs.Open()
			difftest.Same(t, c.Dir, theirs.Dir)
		})
	}
}

func TestLostFolders(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.New(t, pg, pgtest.Options{})
		dir := openDir(t, c)
		if missing, err := dir.MissingFolders(), dir.CheckFolders(); missing != nil || err != nil {
			t.Fatalf("after initdb: %v, %v", missing, err)
		}
		var made []string
		must(t, filepath.WalkDir(c.Dir, func(path string, e fs.DirEntry, err error) error {
			if err == nil && e.IsDir() && strings.HasPrefix(path, c.Path("pg_")) {
				made = append(made, path)
			}
			return err
		}))
		for _, path := range made {
			must(t, os.RemoveAll(path))
		}
		if _, err := clusterstate.Open(t.Context(), slru.Disk{FS: durable.New(newEngine(t), 0o600, 0o700)}, dir, dir.Control.Copy, nil); err != nil {
			t.Errorf("replay cannot begin: %v", err)
		}
		made = slices.DeleteFunc(made, func(path string) bool { return path == c.Path("pg_xact") || path == c.Path("pg_multixact/offsets") })
		for _, path := range dir.MissingFolders() {
			must(t, os.Mkdir(path, 0o700))
			if made = slices.DeleteFunc(made, func(other string) bool { return other == path }); path == c.Path("pg_xact") {
				t.Error("an empty pg_xact is no remedy")
			}
		}
		if len(made) > 0 {
			t.Errorf("initdb also makes %v", made)
		}

		must(t, os.RemoveAll(c.Path("pg_wal")))
		must(t, os.Symlink("/nowhere", c.Path("pg_wal")))
		must(t, os.Mkdir(c.Path("pg_xact"), 0o700))
		const want = "pg_multixact/offsets is missing; pg_xact is empty; pg_wal is a link to /nowhere"
		if missing, err := dir.MissingFolders(), dir.CheckFolders(); missing != nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("missing %v, and %v", missing, err)
		}
	})
}

func TestLostLinks(t *testing.T) {
	engine := newEngine(t)
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.Start(t, pg, "allow_in_place_tablespaces=on")
		for _, name := range []string{"kept", "old_name", "dropped"} {
			c.Exec("create tablespace " + name + " location '" + pgtest.Dir(t) + "' with (seq_page_cost = 2)")
		}
		c.Exec("create tablespace inside location ''", "vacuum full pg_tablespace", "drop tablespace dropped",
			"grant create on tablespace old_name to public", "alter tablespace old_name rename to lost", "checkpoint")
		oid, catalog := c.Value("select oid from pg_tablespace where spcname = 'lost'"), c.Value("select pg_relation_filepath('pg_tablespace')")
		c.Crash()
		expect := func(when, want string) {
			t.Helper()
			set, err := tablespace.Open(t.Context(), durable.New(engine, 0o600, 0o700), openDir(t, c), nil, true)
			must(t, err)
			if lost, err := set.Unlinked(t.Context()); err != nil || fmt.Sprint(lost) != want {
				t.Errorf("%s: %v, %v; want %s", when, lost, err, want)
			}
		}
		expect("with all links", "[]")
		place, err := os.Readlink(c.Path("pg_tblspc", oid))
		must(t, err)
		must(t, os.Remove(c.Path("pg_tblspc", oid)))
		expect("without the link", "[{"+oid+" lost}]")
		c.WriteFile("tablespace_map", oid+" "+place+"\n")
		expect("with a map", "[]")
		must(t, os.Remove(c.Path("tablespace_map")))
		c.Flip(catalog, 8000)
		expect("with a torn catalog", "[]")
	})
}
