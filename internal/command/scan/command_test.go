package scan

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// snapshot describes every file and directory, with the time of its last change.
func snapshot(t *testing.T, dir string) string {
	var all strings.Builder
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(&all, path, info.Size(), info.Mode(), info.ModTime())
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all.String()
}

func TestCommand(t *testing.T) {
	t.Parallel()
	c := pgtest.StartFull(t, pgtest.Newest(t))
	c.Exec(`create table t (id int primary key, "=Note" text, amount numeric);
		insert into t values (1, '=1+1', -2.5), (2, ' @x, y', null), (3, 'plain', 7), (-4, '', 0);
		create extension cube; create table places (id int, spot cube, "Area" cube[], half int generated always as (id / 2) virtual);
		insert into places (id) values (1); create table spots (spot cube);
		create view v as select 1; create schema s; create table s."Hidden" ();
		create materialized view unfilled as select 1 with no data; create table broken as select generate_series(1, 300) n`)
	broken := c.Path(c.Value("select pg_relation_filepath('broken')"))
	c.Stop()
	data, err := os.ReadFile(broken)
	if err != nil {
		t.Fatal(err)
	}
	data[4000] ^= 1
	overwrite(t, broken, data)
	c.WriteFile("base/5/pg_internal.init.83188", "stray")
	if err := os.Mkdir(c.Path("base", "lost+found"), 0); err != nil {
		t.Fatal(err)
	}
	before := snapshot(t, c.Path("base", "5")) + snapshot(t, c.Path("global")) + snapshot(t, c.Path("pg_xact"))
	top, _ := os.Stat(c.Dir)

	for _, run := range []struct {
		args           string
		status         int
		stdout, stderr string // regular expressions for the whole of each
	}{
		{"t", 0, "1\t=1\\+1\t-2.5\n2\t @x, y\t\\\\N\n3\tplain\t7\n-4\t\t0\n", ""},
		{"t --format csv --header --escape-formulas", 0, "id,'=Note,amount\n1,'=1\\+1,-2.5\n2,\"' @x, y\",\n3,plain,7\n-4,\"\",0\n", ""},
		{"public.T --index t_pkey --from -4 --to 2 --desc --columns id", 0, "2\n1\n-4\n", ""},
		{"t --limit 0 --header --columns amount,id", 0, "amount\tid\n", ""},
		{"t --count --limit 3", 0, "3\n", ""},
		{"places --count", 0, "1\n", ""},
		{"places --columns id", 0, "1\n", ""},
		{"t --columns id --limit 1 --explain", 0, "1\n", `.*hit +read +I/Os +mean size +waits +I/O time +look-ahead distance\n +table +0 +1 +1 .*total time.*`},
		{"--list", 0, `postgres .*database, UTF8\n.*  public.t +16 kB +table\n    t_pkey +16 kB +B-tree index\n.*s."Hidden".*`, ""},
		{"places", 2, "", `.*column spot: .*cube.*column "Area": .*cube.*pgahead restore -d postgres --only public.places.*--columns id\n`},
		{"places --columns half", 2, "", `.*column half: it is computed.*--columns id\n`},
		{"spots", 2, "", `.*no column of it can be printed.* --count\n`},
		{"spots --columns spot --count", 0, "0\n", ""},
		{"t --columns nope", 2, "", `.*no column nope; it has id, "=Note", amount\n`},
		{"hidden", 2, "", `.*did you mean s."Hidden"\?\n`},
		{`"open`, 2, "", `.*not a name.*`},
		{"v", 2, "", `.*is a view.*`},
		{"unfilled", 2, "", `.*not been populated.*`},
		{"t_pkey", 2, "", `.*--index.*`},
		{"t -d nope", 2, "", `.*no database "nope".*"postgres".*`},
		{"t --limit -1", 2, "", `.*negative.*`},
		{"t --json", 2, `{"error":{"kind":"refused",.*}}\n`, `.*no JSON form.*`},
		{"t --escape-formulas", 2, "", `.*needs --format csv.*`},
		{"--list --count", 2, "", `.*does not take --count.*`},
		{"", 2, "", `.*name a TABLE.*`},
		{"broken", 3, "", `.*public.broken: base/5/\d+, block 0: checksum.*--skip-damaged.*`},
		{"broken --skip-damaged --count", 1, "74\n", `.*skipped public.broken.*left out 1 damaged page and 0 damaged rows\n`},
	} {
		out := pgtest.Pgahead(t, append([]string{"scan", "-q", "-D", c.Dir, "-d", "postgres"}, strings.Fields(run.args)...)...)
		matches := func(pattern, text string) bool { return regexp.MustCompile(`(?s)^` + pattern + `$`).MatchString(text) }
		if out.Status != run.status || !matches(run.stdout, out.Stdout) || !matches(run.stderr, out.Stderr) {
			t.Errorf("scan %s: status %d\n%s\n%s", run.args, out.Status, out.Stdout, out.Stderr)
		}
	}

	var explained struct {
		Rows    int
		Buffers []struct{ Of string }
	}
	out := pgtest.Pgahead(t, "scan", "-D", c.Dir, "-d", "postgres", "t", "--index", "t_pkey", "--explain", "--json")
	if err := json.Unmarshal([]byte(out.Stdout), &explained); err != nil || fmt.Sprint(explained) != "{4 [{table} {index} {total} {catalogs}]}" {
		t.Errorf("%v: %s", err, out.Stdout)
	}
	var listed struct{ Databases []Database }
	out = pgtest.Pgahead(t, "scan", "-D", c.Dir, "--list", "--json")
	if err := json.Unmarshal([]byte(out.Stdout), &listed); err != nil || len(listed.Databases) != 3 || len(listed.Databases[0].Tables) != 6 {
		t.Errorf("%v: %s%s", err, out.Stdout, out.Stderr)
	}
	same(t, "the directory", snapshot(t, c.Path("base", "5"))+snapshot(t, c.Path("global"))+snapshot(t, c.Path("pg_xact")), before)
	if now, _ := os.Stat(c.Dir); !now.ModTime().Equal(top.ModTime()) {
		t.Error("a file was made in the directory")
	}
}
