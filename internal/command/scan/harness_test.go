package scan

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// ends returns the newest and the oldest major version.
func ends(t *testing.T) []pgtest.Install {
	all := pgtest.Majors(t)
	return slices.Delete(all, 1, max(len(all)-1, 1))
}

// expectRun checks a command's status, and that its errors have each of the words.
func expectRun(t *testing.T, out pgtest.Output, status int, words ...string) string {
	t.Helper()
	if out.Status != status || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(out.Stderr, w) }) {
		t.Errorf("got status %d, want %d and %q:\n%s", out.Status, status, words, out.Stderr)
	}
	return out.Stdout
}

// load runs a script from testdata.
func load(c *pgtest.Cluster, name string) {
	script, err := os.ReadFile("testdata/" + name)
	if err != nil {
		panic(err)
	}
	path := c.Socket + "/" + name
	if err := os.WriteFile(path, script, 0o644); err != nil {
		panic(err)
	}
	c.Run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-d", "dbname=postgres client_encoding=UTF8", "-f", path)
}

// oracle is a server on a copy of a directory, so that the hint bits that its
// queries set do not help the scan of the original.
type oracle struct{ conn *pgx.Conn }

func newOracle(t testing.TB, stopped *pgtest.Cluster, database string) oracle {
	c := stopped.Copy()
	c.Start("timezone=UTC", "jit=off", "enable_bitmapscan=off", "max_parallel_workers_per_gather=0", "synchronize_seqscans=off")
	return oracle{c.Connect(database)}
}

func (o oracle) copy(t testing.TB, what, options string) string {
	t.Helper()
	var out bytes.Buffer
	if _, err := o.conn.PgConn().CopyTo(t.Context(), &out, fmt.Sprintf("copy %s to stdout %s", what, options)); err != nil {
		t.Fatalf("copy %s: %v", what, err)
	}
	return out.String()
}

func (o oracle) query(t testing.TB, sql string) string {
	t.Helper()
	return o.copy(t, "("+sql+")", "")
}

// setups are ways to run a scan, which must all give one result.
var setups = []struct {
	io     aio.Config
	memory int64
	jobs   int
}{
	{jobs: 2},
	{io: aio.Config{Method: aio.Worker, Direct: aio.DirectOff}, memory: 1 << 20, jobs: 1},
	{io: aio.Config{Method: aio.Sync, CombineLimit: 24 << 10}, memory: 16 << 20, jobs: 3},
}

func tryOpen(t testing.TB, path string, setup int) (*Cluster, error) {
	t.Helper()
	s := setups[setup%len(setups)]
	return openWith(t, path, s.io, Options{Memory: s.memory, Jobs: s.jobs})
}

func openWith(t testing.TB, path string, config aio.Config, o Options) (*Cluster, error) {
	t.Helper()
	dir, err := datadir.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	if o.Engine, err = aio.New(config); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { o.Engine.Close() })
	c, err := Open(t.Context(), dir, o)
	if err == nil {
		t.Cleanup(func() {
			if err := c.Close(); err != nil { // a leaked pin
				t.Error(err)
			}
		})
	}
	return c, err
}

func open(t testing.TB, path string, setup int) *Cluster {
	t.Helper()
	c, err := tryOpen(t, path, setup)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func openAll(t testing.TB, path string) (all []*Cluster) {
	for i := range setups {
		all = append(all, open(t, path, i))
	}
	return all
}

func prepare(t testing.TB, c *Cluster, r Request) *Plan {
	t.Helper()
	r.Database = cmp.Or(r.Database, "postgres")
	plan, err := c.Prepare(t.Context(), r)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func try(t testing.TB, c *Cluster, r Request) (string, Result, error) {
	t.Helper()
	var out strings.Builder
	result, err := prepare(t, c, r).Run(t.Context(), &out)
	return out.String(), result, err
}

func export(t testing.TB, c *Cluster, r Request) (string, Result) {
	t.Helper()
	out, result, err := try(t, c, r)
	if err != nil {
		t.Fatalf("%s: %v", r.Table, err)
	}
	return out, result
}

// same reports the first line in which two outputs differ.
func same(t testing.TB, what, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	from := max(strings.LastIndexByte(got[:at], '\n')+1, at-150)
	t.Errorf("%s: line %d of %d differs (%d expected)\n got: %q\nwant: %q", what, strings.Count(got[:at], "\n")+1,
		strings.Count(got, "\n"), strings.Count(want, "\n"), got[from:min(at+100, len(got))], want[from:min(at+100, len(want))])
}

// mentions checks that there is an error, and that it has each of the words.
func mentions(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got error %v, want one with %q", err, word)
		}
	}
}

func refusal(t testing.TB, c *Cluster, r Request, words ...string) {
	t.Helper()
	r.Database = cmp.Or(r.Database, "postgres")
	_, err := c.Prepare(t.Context(), r)
	mentions(t, err, words...)
}
