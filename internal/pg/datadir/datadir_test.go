package datadir_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, c *pgtest.Cluster) *datadir.Dir {
	t.Helper()
	d, err := datadir.Open(c.Dir)
	must(t, err)
	return d
}

func TestOpenRefuses(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	expect := func(path, text string) {
		t.Helper()
		if _, err := datadir.Open(path); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%s: got %v, want %q", path, err, text)
		}
	}
	for _, path := range []string{t.TempDir(), c.Path("nowhere"), c.Path("PG_VERSION"), c.Path("PG_VERSION", "x"), c.Path("base", "1")} {
		expect(path, "not a PostgreSQL data directory")
	}
	version := string(c.ReadFile("PG_VERSION"))
	for text, want := range map[string]string{"14\n": "PostgreSQL 14", "9.6\n": "PostgreSQL 9.6", "20\n": "PostgreSQL 20", "": "data directory"} {
		c.WriteFile("PG_VERSION", text)
		expect(c.Dir, want)
	}
	c.WriteFile("PG_VERSION", strings.TrimSpace(version)+"\r\n")
	open(t, c)
	c.Flip("global/pg_control", 40)
	expect(c.Dir, "pg_control is damaged")
	must(t, os.Remove(c.Path("global/pg_control")))
	expect(c.Dir, "pg_control is missing")
}

func TestModesFollowTheDirectory(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	for dir, file := range map[os.FileMode]os.FileMode{0o700: 0o600, 0o750: 0o640} {
		must(t, os.Chmod(c.Dir, dir))
		if d := open(t, c); d.DirMode() != dir || d.FileMode() != file {
			t.Errorf("under %v: %v and %v", dir, d.DirMode(), d.FileMode())
		}
	}
}

func TestCheckModeAgreesWithTheServer(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	for _, mode := range []os.FileMode{0o700, 0o750, 0o710, 0o750 | os.ModeSetgid, 0o770, 0o755, 0o701, 0o500} {
		must(t, os.Chmod(c.Dir, mode))
		if ours, theirs := open(t, c).CheckMode(), c.Cluster.Open(t.Context()); (ours == nil) != (theirs == nil) {
			t.Errorf("%v: we say %v, the server %v", mode, ours, theirs)
		}
	}
	must(t, os.Chmod(c.Dir, 0o700))
}

func TestManager(t *testing.T) {
	for _, c := range []struct{ file, text, want string }{
		{"patroni.dynamic.json", "", "Patroni"},
		{"postgresql-auto-failover.conf", "", "pg_auto_failover"},
		{"../keeperstate", `{"UID":"k","ClusterUID":"c"}`, "Stolon"},
		{"pg_stat/repmgrd_state.txt", "1:0", "repmgr"},
		{"custom.conf", "cnpg.config_sha256 = '00'", "CloudNativePG"},
		{"custom.conf", "work_mem = 1GB", ""},
	} {
		d := &datadir.Dir{Path: filepath.Join(t.TempDir(), "postgres")}
		must(t, errors.Join(os.MkdirAll(d.Join("pg_stat"), 0o700), os.WriteFile(d.Join(c.file), []byte(c.text), 0o600)))
		if name, file := d.Manager(); name != c.want || (file == c.file) != (c.want != "") {
			t.Errorf("%s: got %q by %q, want %q", c.file, name, file, c.want)
		}
	}
}

func TestWalk(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c, location := pgtest.StartFull(t, pg), pgtest.Dir(t)
		c.Exec("create tablespace far location '"+location+"'", "create unlogged table u tablespace far as select 1", "create table t as select 1", "vacuum t")
		unlogged, table := c.FileOf("u"), c.FileOf("t")
		c.Crash()
		link := strings.Join(strings.Split(unlogged, "/")[:2], "/")
		for _, dir := range []string{"base/pgsql_tmp", "base/lost+found", "pg_tblspc/lost+found", link + "/lost+found", link + "/PG_14_202107181"} {
			must(t, os.Mkdir(c.Path(dir), 0o700))
		}
		stray := []string{"global/pg_internal.init.83188", "global/pg_control.old", "base/5/t3_16400", "base/5/t3_16400_fsm", "base/77",
			table + ".bak", table + ".0", table + ".20250301", table + "_fsm_vm", "base/5/016384", "base/5/+1", "base/5/4294967296"}
		for _, name := range stray {
			c.WriteFile(name, "x")
		}
		c.WriteFile(table+".2", "")

		d := open(t, c)
		listing, err := d.Walk()
		must(t, err)
		if want := slices.Sorted(slices.Values(append(stray, "base/pgsql_tmp", link+"/PG_14_202107181"))); !slices.Equal(listing.Skipped, want) {
			t.Errorf("skipped %q, want %q", listing.Skipped, want)
		}
		want := map[string]bool{unlogged: true, unlogged + "_init": true, table: true, table + "_vm": true, table + ".2": true, "global/1262": true}
		for _, f := range listing.Files {
			delete(want, f.Path)
			if d.ForkPath(f.Relation, f.Fork, f.Segment) != f.Path || f.Unlogged != strings.HasPrefix(f.Path, link) {
				t.Errorf("wrongly described: %+v", f)
			}
		}
		if len(want) > 0 {
			t.Errorf("not found: %v", want)
		}

		must(t, os.Rename(filepath.Join(location, d.VersionDirectory()), filepath.Join(location, "moved")))
		if _, err := d.Walk(); err == nil || !strings.Contains(err.Error(), "mount") {
			t.Errorf("with an empty tablespace: %v", err)
		}
		must(t, os.RemoveAll(location))
		if _, err := d.Walk(); err == nil || !strings.Contains(err.Error(), location) {
			t.Errorf("with a missing tablespace: %v", err)
		}
	})
}

func expectRunning(t *testing.T, d *datadir.Dir, text string) {
	t.Helper()
	_, lockErr := d.Lock()
	for _, err := range []error{d.CheckStopped(), lockErr} {
		if !errors.Is(err, datadir.ErrRunning) || !strings.Contains(err.Error(), "running") || !strings.Contains(err.Error(), text) {
			t.Fatalf("got %v, want running with %q", err, text)
		}
	}
}
