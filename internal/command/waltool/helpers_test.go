package waltool_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run returns the output of "pgahead wal", which must exit with status.
func run(t testing.TB, status int, args ...string) pgtest.Output {
	t.Helper()
	out := pgtest.Pgahead(t, append([]string{"wal"}, args...)...)
	if out.Status != status {
		t.Fatalf("wal %q: status %d, want %d\n%.2000s%s", args, out.Status, status, out.Stdout, out.Stderr)
	}
	return out
}

func result[T any](t testing.TB, status int, args ...string) (v T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(run(t, status, append(args, "--json")...).Stdout), &v))
	return v
}

// ours spells the output of "wal dump --json" as theirs does pg_waldump's.
func ours(t testing.TB, output string) (records []string) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(output)); ; {
		var r struct {
			LSN         wal.LSN
			Prev        wal.LSN `json:"prev_lsn"`
			Rmgr, Type  string
			Length, XID int
			Time        string
			Blocks      []struct {
				ID, Block      int
				Relation, Fork string
			}
		}
		if err := decoder.Decode(&r); err == io.EOF {
			return records
		} else {
			must(t, err)
		}
		text := fmt.Sprint(r.LSN, r.Prev, " ", r.Rmgr, " ", r.Type, " ", r.Length, r.XID, " ", strings.Replace(strings.TrimSuffix(r.Time, "Z"), "T", " ", 1))
		for _, b := range r.Blocks {
			text += fmt.Sprint(" #", b.ID, " ", b.Relation, " ", strings.TrimPrefix(b.Fork, "main"), " ", b.Block)
		}
		records = append(records, text)
	}
}

func dump(t testing.TB, args ...string) []string {
	t.Helper()
	return ours(t, run(t, 0, append([]string{"dump", "--json"}, args...)...).Stdout)
}

var (
	theirRecord = regexp.MustCompile(`^rmgr: (\S+) +len \(rec/tot\): +\d+/ *(\d+), tx: +(\d+), lsn: (\S+), prev (\S+), desc: (\S+)`)
	theirTime   = regexp.MustCompile(`desc: (?:COMMIT|ABORT)\S* (?:\d+: )?(\S+ \S+) UTC`)
	theirBlock  = regexp.MustCompile(`blkref #(\d+): rel (\S+)(?: fork (\w+))? blk (\d+)`)
)

func waldump(t testing.TB, c *pgtest.Cluster, args ...string) string {
	t.Helper()
	cmd := c.Command(t.Context(), "pg_waldump", args...)
	cmd.Env = append(cmd.Env, "TZ=UTC")
	out := pgtest.Capture(t, cmd)
	if out.Status != 0 {
		t.Fatalf("pg_waldump %q: %s", args, out.Stderr)
	}
	return out.Stdout
}

func theirs(t testing.TB, c *pgtest.Cluster, args ...string) (records []string) {
	t.Helper()
	for line := range strings.Lines(waldump(t, c, args...)) {
		m := theirRecord.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		var lsn, prev wal.LSN
		must(t, lsn.UnmarshalText([]byte(m[4])))
		must(t, prev.UnmarshalText([]byte(m[5])))
		text := fmt.Sprint(lsn, prev, " ", m[1], " ", m[6], " ", m[2], " ", m[3], " ")
		if at := theirTime.FindStringSubmatch(line); at != nil {
			text += at[1]
		}
		for _, b := range theirBlock.FindAllStringSubmatch(line, -1) {
			text += " #" + strings.Join(b[1:], " ")
		}
		records = append(records, text)
	}
	return records
}

func same(t testing.TB, what string, got, want []string) {
	t.Helper()
	if len(want) == 0 {
		t.Fatalf("%s: there is no record to compare", what)
	}
	if !slices.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		t.Fatalf("%s: %d records, want %d; record %d is\n%q, want\n%q", what, len(got), len(want), i, got[i:min(i+1, len(got))], want[i:min(i+1, len(want))])
	}
}

func position(c *pgtest.Cluster) string { return c.Value("select pg_current_wal_insert_lsn()") }

// flushed writes a last record and returns where it ends.
func flushed(c *pgtest.Cluster) string {
	c.Exec("select pg_logical_emit_message(true, 'test', 'end')")
	return c.Value("select pg_current_wal_flush_lsn()")
}

// fill writes about a megabyte and a half of WAL.
func fill(c *pgtest.Cluster) {
	c.Exec("create table if not exists filler (t text)", "insert into filler select repeat(md5(n::text), 30) from generate_series(1, 1500) n")
}

// segments returns the paths of a timeline's whole segments.
func segments(t testing.TB, dir string, tli int) []string {
	paths, err := filepath.Glob(fmt.Sprintf("%s/%08X%s", dir, tli, strings.Repeat("?", 16)))
	must(t, err)
	return paths
}

func copyDir(t testing.TB, from string) string {
	to := pgtest.Dir(t)
	must(t, os.CopyFS(to, os.DirFS(from)))
	return to
}

func rewrite(t testing.TB, path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, change(data), 0o644))
}
