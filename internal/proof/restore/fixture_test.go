package restore

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/diff/difftest"
	"github.com/pgahead/pgahead/internal/pgserver"
	"github.com/pgahead/pgahead/internal/pgtest"
	"github.com/pgahead/pgahead/wal"
)

type cluster = pgtest.Cluster

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// archiving returns a running primary with a table for churn, and its archive.
func archiving(t *testing.T, pg pgtest.Install, settings ...string) (*cluster, string) {
	c := pgtest.New(t, pg, pgtest.Options{Settings: settings})
	archive := c.Archive()
	c.Start()
	createTable(c)
	return c, archive
}

func createTable(c *cluster) {
	c.Exec("create table churn (n serial primary key, t text)", "create table marks (name text)")
}

// churn writes more than a segment of WAL, with a checkpoint in the middle.
func churn(c *cluster) {
	c.Exec("insert into churn (t) select repeat(md5(n::text), 25) from generate_series(1, 1000) n", "checkpoint",
		"update churn set t = upper(t) where n % 7 = 0", "delete from churn where n < (select max(n) - 1200 from churn)", "vacuum churn")
}

// mark commits a row and returns the transaction's id.
func mark(c *cluster, name string) string {
	return c.Value("insert into marks values ('" + name + "') returning xmin")
}

const listMarks = "select coalesce(string_agg(name, ' ' order by ctid), '') from marks"

// finish archives all of a primary's WAL and kills it.
func finish(c *cluster) {
	c.SwitchWAL()
	c.Crash()
}

// restored returns a copy of a backup that is set up for archive recovery.
func restored(t *testing.T, base *cluster, settings ...string) *cluster {
	c := base.CopyFor(t)
	c.Configure(settings...)
	c.WriteFile("recovery.signal", "")
	return c
}

func from(archive string) string { return "restore_command=" + pgserver.RestoreCommand(archive) }

// reference returns the server's own recovery of a backup.
func reference(t *testing.T, base *cluster, settings ...string) *cluster {
	c := restored(t, base, settings...)
	c.Open()
	return c
}

// branch restores a backup to a restore point, and returns it as a new primary.
func branch(t *testing.T, base *cluster, archive, point string) *cluster {
	c := restored(t, base, from(archive))
	c.Start("recovery_target_name="+point, "recovery_target_action=promote", "hot_standby=off")
	return c
}

// summary is what "recover --json" prints.
type summary struct {
	Ending       string
	Start        wal.LSN `json:"start_lsn"`
	End          wal.LSN `json:"end_lsn"`
	Timeline     int
	PagesWritten int       `json:"pages_written"`
	LastCommit   time.Time `json:"last_commit"`
	Reached      bool      `json:"target_reached"`
	ServerBytes  int       `json:"server_replay_bytes"`
	Plan         struct {
		Timelines []struct{ Timeline int }
		Paths     []string `json:"outside_paths"`
		Pages     int      `json:"pages_to_write"`
		Obstacles []string
	}
}

func pgahead(t *testing.T, c *cluster, status int, args ...string) pgtest.Output {
	t.Helper()
	out := pgtest.Pgahead(t, append([]string{"recover", "-D", c.Dir}, args...)...)
	if out.Status != status {
		t.Fatalf("recover %q: status %d, want %d\n%s%s", args, out.Status, status, out.Stdout, out.Stderr)
	}
	return out
}

func recoverIt(t *testing.T, c *cluster, args ...string) (s summary) {
	t.Helper()
	must(t, json.Unmarshal([]byte(pgahead(t, c, 0, append(args, "--json")...).Stdout), &s))
	return s
}

func says(t *testing.T, out pgtest.Output, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(out.Stdout+out.Stderr, phrase) {
			t.Errorf("%q is not in:\n%s%s", phrase, out.Stdout, out.Stderr)
		}
	}
}

// refuses expects status 2 and an unchanged directory.
func refuses(t *testing.T, c *cluster, args ...string) pgtest.Output {
	t.Helper()
	defer unchanged(t, c.Dir)()
	return pgahead(t, c, 2, args...)
}

// stops expects a run with --promote to fail, before or after its first write,
// and to leave the directory in recovery.
func stops(t *testing.T, c *cluster, args ...string) pgtest.Output {
	t.Helper()
	histories, _ := filepath.Glob(c.Path("pg_wal", "*.history"))
	out := pgtest.Pgahead(t, append([]string{"recover", "-D", c.Dir, "--promote"}, args...)...)
	after, _ := filepath.Glob(c.Path("pg_wal", "*.history"))
	if _, err := os.Stat(c.Path("recovery.signal")); out.Status != 2 && out.Status != 3 || err != nil || len(after) != len(histories) {
		t.Fatalf("recover %q: status %d, signal file: %v, history files %v\n%s%s", args, out.Status, err, after, out.Stdout, out.Stderr)
	}
	return out
}

// opensAs lets the server finish with ours, which must then equal theirs.
func opensAs(t *testing.T, ours, theirs *cluster) {
	t.Helper()
	ours.Open()
	difftest.Same(t, ours.Dir, theirs.Dir)
	const key = "Latest checkpoint's TimeLineID"
	if got, want := ours.ControlData()[key], theirs.ControlData()[key]; got != want {
		t.Errorf("the timeline is %s, want %s", got, want)
	}
}

// unchanged returns a check that no file under root is added, removed or written.
func unchanged(t *testing.T, root string) func() {
	list := func() map[string]string {
		files := map[string]string{}
		must(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
			if files[path] = ""; err != nil || d.IsDir() {
				return err
			}
			info, err := d.Info()
			data, _ := os.ReadFile(path)
			if err == nil {
				files[path] = fmt.Sprint(info.ModTime(), sha256.Sum256(data))
			}
			return err
		}))
		return files
	}
	before := list()
	return func() {
		t.Helper()
		after := list()
		for _, path := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
			old, was := before[path]
			if now, is := after[path]; was != is || old != now {
				t.Fatalf("%s has changed (there before: %v, after: %v)", path, was, is)
			}
		}
	}
}

// segments returns the paths of a timeline's whole, plain segments.
func segments(t *testing.T, dir string, tli int) []string {
	paths, err := filepath.Glob(fmt.Sprintf("%s/%08X%s", dir, tli, strings.Repeat("?", 16)))
	must(t, err)
	return paths
}

func copyDir(t *testing.T, dir string) string {
	to := pgtest.Dir(t)
	must(t, os.CopyFS(to, os.DirFS(dir)))
	pgtest.Give(t, to)
	return to
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
