package scan

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

const neighbours = `
create type mood as enum ('good');
create table sound (id int primary key, m mood, s text);
insert into sound select x, 'good', (select string_agg(md5(x || '/' || y), '') from generate_series(1, 200) y) from generate_series(1, 3) x;
create table family (id int) partition by list (id); create table family1 partition of family default; insert into family values (1);
create table p (id int) partition by list (id);
create table p1 partition of p for values in (1); create table p2 partition of p for values in (2); insert into p values (1), (2);
create table parent (id int); create table heir () inherits (parent); insert into parent values (1); insert into heir values (2);
create schema s; create table s.victim (id int primary key, n int); insert into s.victim values (1, 2);
create table far tablespace far as select 1 n`

func TestDamageStaysInItsPlace(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, ends(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.StartFull(t, pg)
		c.Exec("create tablespace far location '"+pgtest.Dir(t)+"'", neighbours, "vacuum p2", "create database other")
		files, other, schema := map[string]string{}, "base/"+c.Value("select oid from pg_database where datname = 'other'"), c.Value("select 's'::regnamespace::oid")
		for _, name := range []string{"pg_class", "pg_attribute", "pg_inherits", "pg_index", "pg_enum", "p2", "far"} {
			files[name] = c.FileOf(name)
		}
		blockOf := func(catalog, where string) int64 {
			var block int64
			fmt.Sscanf(c.Value("select ctid::text from "+catalog+" where "+where), "(%d,", &block)
			return block * page.Size
		}
		classPage, attributePage := blockOf("pg_class", "relname = 'pg_roles'"), blockOf("pg_attribute", "attrelid = 'pg_roles'::regclass and attnum = 1")
		server := oracle{c.Connect("postgres")}
		sound := server.copy(t, "sound", "")
		c.Stop()
		expectRun(t, pgtest.Pgahead(t, "scan", "-D", c.Dir, "--list"), 0)

		t.Run("zeroed table page", func(t *testing.T) {
			damaged := c.CopyFor(t)
			damaged.Patch(files["p2"], 0, make([]byte, page.Size))
			got, _, err := try(t, open(t, damaged.Dir, 0), Request{Table: "p"})
			same(t, "before the damage", got, "1\n")
			mentions(t, err, "public.p2", "block 0", "all zeros")
		})

		sql := func(statement string) func(*pgtest.Cluster) {
			return func(c *pgtest.Cluster) { c.Start(); c.Exec(statement); c.Stop() }
		}
		zero := func(c *pgtest.Cluster, file string) { c.Patch(file, 0, make([]byte, len(c.ReadFile(file)))) }
		type run struct {
			args   string
			status int
			rows   string
		}
		unrelated := []run{{"sound --index sound_pkey", 0, sound}, {"family", 0, "1\n"}}
		withoutP2 := append([]run{{"p", 2, ""}, {"p --count", 2, ""}, {"p --skip-damaged", 1, "1\n"}, {"p1", 0, "1\n"}}, unrelated...)
		for name, d := range map[string]struct {
			damage func(*pgtest.Cluster)
			word   string // in what --list says
			runs   []run
		}{
			"zeroed database": {func(c *pgtest.Cluster) {
				paths, _ := filepath.Glob(c.Path(other, "*"))
				for _, path := range paths {
					zero(c, other+"/"+filepath.Base(path))
				}
			}, "all zeros", append([]run{{"sound -d other", 2, ""}, {"--list -d other", 2, ""}}, unrelated...)},
			"missing database":   {func(c *pgtest.Cluster) { succeed(t, os.RemoveAll(c.Path(other))) }, "database other cannot be read", unrelated},
			"lost database row":  {sql("delete from pg_database where datname = 'other'"), other + " holds a database", unrelated},
			"missing tablespace": {func(c *pgtest.Cluster) { succeed(t, os.RemoveAll(c.Dir+".linked")) }, files["far"], unrelated},
			"missing partition":  {func(c *pgtest.Cluster) { succeed(t, os.Remove(c.Path(files["p2"]))) }, "public.p2, is missing", withoutP2},
			"lost table row": {sql("delete from pg_class where relname = 'victim'"), "does not match pg_class",
				append([]run{{"s.victim", 2, ""}}, unrelated...)},
			"lost column": {sql("delete from pg_attribute where attrelid = 's.victim'::regclass and attnum = 2"), "columns of victim",
				append([]run{{"s.victim", 2, ""}}, unrelated...)},
			"lost schema":        {sql("delete from pg_namespace where nspname = 's'"), schema, []run{{`"` + schema + `".victim`, 0, "1\t2\n"}}},
			"lost partition row": {sql("delete from pg_class where relname = 'p2'"), "gives public.p the child", withoutP2},
			"lost parent row":    {sql("delete from pg_class where relname = 'p'"), "the parent", append([]run{{"p2", 0, "2\n"}}, unrelated...)},
			"lost links": {sql("delete from pg_inherits where inhrelid in ('p2'::regclass, 'heir'::regclass)"), "parent of public.p2",
				append([]run{{"parent --inherited", 2, ""}, {"parent", 0, "1\n"}}, withoutP2...)},
			"zeroed pg_inherits": {func(c *pgtest.Cluster) { zero(c, files["pg_inherits"]) }, "does not name the parent",
				[]run{{"p", 2, ""}, {"family --skip-damaged", 1, ""}, unrelated[0]}},
			"bad pg_index": {func(c *pgtest.Cluster) { zero(c, files["pg_index"]); c.Flip(files["pg_enum"], 8000) }, "pg_index has no row",
				[]run{{"sound --columns id", 0, "1\n2\n3\n"}, {"sound --columns m", 3, ""}, {"sound --columns s", 3, ""}, {"sound --index sound_pkey", 2, ""}}},
			"bad pg_class page":     {func(c *pgtest.Cluster) { c.Flip(files["pg_class"], classPage+5000) }, "checksum", unrelated},
			"zeroed pg_class page":  {func(c *pgtest.Cluster) { c.Patch(files["pg_class"], classPage, make([]byte, page.Size)) }, "not in pg_class", unrelated},
			"bad pg_attribute page": {func(c *pgtest.Cluster) { c.Flip(files["pg_attribute"], attributePage+5000) }, "checksum", unrelated},
		} {
			t.Run(name, func(t *testing.T) {
				damaged := c.CopyFor(t)
				d.damage(damaged)
				if list := expectRun(t, pgtest.Pgahead(t, "scan", "-D", damaged.Dir, "--list"), 1, d.word); !strings.Contains(list, "public.sound") {
					t.Errorf("the list is:\n%s", list)
				}
				for _, r := range d.runs {
					out := pgtest.Pgahead(t, append([]string{"scan", "-D", damaged.Dir, "-d", "postgres"}, strings.Fields(r.args)...)...)
					same(t, r.args, expectRun(t, out, r.status), r.rows)
				}
			})
		}
	})
}
