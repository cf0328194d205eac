package restore

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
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
// It has one database, and cannot create another.
func archiving(t *testing.T, pg pgtest.Install, settings ...string) (*cluster, string) {
	return startArchiving(pgtest.New(t, pg, pgtest.Options{Settings: settings}))
}

func startArchiving(c *cluster) (*cluster, string) {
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
	PagesWritten int             `json:"pages_written"`
	LastCommit   time.Time       `json:"last_commit"`
	Reached      bool            `json:"target_reached"`
	ServerBytes  int             `json:"server_replay_bytes"`
	LastFetch    json.RawMessage `json:"last_fetch"`
	Changes      json.RawMessage `json:"configuration_changes"`
	BeforeStart  json.RawMessage `json:"before_start"`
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

func omits(t *testing.T, out pgtest.Output, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(out.Stdout+out.Stderr, phrase) {
			t.Errorf("%q is in:\n%s%s", phrase, out.Stdout, out.Stderr)
		}
	}
}

// matches returns the first match of a pattern in the output, with its groups.
func matches(t *testing.T, out pgtest.Output, pattern string) []string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(out.Stdout + out.Stderr)
	if match == nil {
		t.Fatalf("nothing matches %q in:\n%s%s", pattern, out.Stdout, out.Stderr)
	}
	return match
}

// attempt runs recover, whatever its status.
func attempt(t *testing.T, c *cluster, args ...string) pgtest.Output {
	t.Helper()
	return pgtest.Pgahead(t, append([]string{"recover", "-D", c.Dir}, args...)...)
}

// failedAs checks that a run with --json failed with an error of a kind that
// matches the pattern kinds.
func failedAs(t *testing.T, out pgtest.Output, kinds string) {
	t.Helper()
	var got struct {
		Error struct{ Kind, Message string }
	}
	err := json.Unmarshal([]byte(out.Stdout), &got)
	if out.Status != 2 && out.Status != 3 || err != nil || got.Error.Message == "" || !regexp.MustCompile("^("+kinds+")$").MatchString(got.Error.Kind) {
		t.Fatalf("status %d, want 2 or 3 and an error of the kind %s:\n%s%s", out.Status, kinds, out.Stdout, out.Stderr)
	}
}

// fails expects a run to fail as [failedAs] says, and to end no recovery.
func fails(t *testing.T, c *cluster, kinds string, args ...string) pgtest.Output {
	t.Helper()
	before, _ := filepath.Glob(c.Path("*.signal"))
	out := attempt(t, c, append(args, "--json")...)
	failedAs(t, out, kinds)
	if after, _ := filepath.Glob(c.Path("*.signal")); !slices.Equal(before, after) {
		t.Fatalf("the signal files were %v and are %v:\n%s", before, after, out.Stderr)
	}
	return out
}

// offeredEnd returns the flag with which a failed run offers to go on.
func offeredEnd(t *testing.T, out pgtest.Output) string {
	t.Helper()
	return "--accept-end=" + matches(t, out, `--accept-end ([0-9A-F]+/[0-9A-F]+)`)[1]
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

// parallel runs a subtest beside its siblings.
func parallel(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		f(t)
	})
}

// eachEnding runs f with the flag for each of the two endings.
func eachEnding(t *testing.T, name string, f func(t *testing.T, ending string)) {
	parallel(t, name+", default ending", func(t *testing.T) { f(t, byServer) })
	parallel(t, name+", promoted", func(t *testing.T) { f(t, promote) })
}

const (
	byServer = "--promote=false"
	promote  = "--promote"
)

// oldest returns the oldest release of a major version.
func oldest(t *testing.T, major int) pgtest.Install {
	for _, pg := range pgtest.OldestMinors(t) {
		if pg.Major == major {
			return pg
		}
	}
	return pgtest.Major(t, major)
}

// since runs f on the oldest release of a major version and on the newest
// release of all. Under -short it leaves out the first.
func since(t *testing.T, major int, f func(*testing.T, pgtest.Install)) {
	t.Parallel()
	installs := []pgtest.Install{pgtest.Newest(t)}
	if !testing.Short() {
		installs = append(installs, oldest(t, major))
	}
	for _, pg := range installs {
		parallel(t, pg.String(), func(t *testing.T) { f(t, pg) })
	}
}

// small is like [archiving], but the table has a row already.
func small(t *testing.T, pg pgtest.Install, settings ...string) (*cluster, string) {
	c, archive := archiving(t, pg, settings...)
	c.Exec("insert into churn (t) values ('')")
	return c, archive
}

// backUp returns a backup whose copies archive nothing into their primary's archive.
func backUp(primary *cluster, args ...string) *cluster {
	base := primary.Backup(args...)
	base.Configure("archive_command=true")
	return base
}

// standbyOf returns a copy of a backup that is set up as a standby.
func standbyOf(t *testing.T, base *cluster, settings ...string) *cluster {
	c := base.CopyFor(t)
	c.Configure(settings...)
	c.WriteFile("standby.signal", "")
	return c
}

// serves starts the server, which must open as a primary with just these marks.
func serves(t *testing.T, c *cluster, marks string, settings ...string) {
	t.Helper()
	c.Start(append(settings, "hot_standby=off", "recovery_target_action=promote")...)
	if got := c.Value(listMarks); got != marks {
		t.Errorf("the server has the marks %q, want %q", got, marks)
	}
}

// standsBy starts the server, which must come to these marks and stay in recovery.
func standsBy(t *testing.T, c *cluster, marks string, settings ...string) {
	t.Helper()
	c.Start(settings...)
	eventually(t, "the marks "+marks, func() bool { return c.Value(listMarks) == marks })
	answers(t, c, "select pg_is_in_recovery()", "t")
}

func answers(t *testing.T, c *cluster, query, want string) {
	t.Helper()
	if got := c.Value(query); got != want {
		t.Errorf("%s: got %q, want %q", query, got, want)
	}
}

// shell runs a script in dir as the server's user, with args as $1 and so on.
func shell(t *testing.T, dir, script string, args ...string) {
	t.Helper()
	cmd := pgserver.Command(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	if out := pgtest.Capture(t, cmd); out.Status != 0 {
		t.Fatalf("%s: %+v", script, out)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}
