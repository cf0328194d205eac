package repository

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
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

func parallel(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		f(t)
	})
}

// site is a primary with a folder of pg_basebackup's backups, and an archive.
type site struct {
	*cluster
	backups, archive string
}

func newSite(t *testing.T, settings ...string) *site {
	return startSite(t, pgtest.Options{Settings: settings})
}

func startSite(t *testing.T, o pgtest.Options) *site {
	c := pgtest.New(t, pgtest.Newest(t), o)
	s := &site{cluster: c, backups: pgtest.Dir(t), archive: c.Archive()}
	c.Start()
	c.Exec("create table marks (name text)")
	return s
}

// backUp takes a backup, with no WAL unless args say so.
func (s *site) backUp(label string, args ...string) {
	s.Run("pg_basebackup", append([]string{"--pgdata", filepath.Join(s.backups, label), "--checkpoint=fast", "--no-sync", "--wal-method=none"}, args...)...)
}

// mark commits a row and returns the transaction's id.
func (s *site) mark(name string) string {
	return s.Value("insert into marks values ('" + name + "') returning xmin")
}

func (s *site) finish() {
	s.SwitchWAL()
	s.Crash()
}

func (s *site) flags(more ...string) []string {
	return append([]string{"--repo", s.backups, "--archive", s.archive, "--archive-mode=off"}, more...)
}

// reference is the server's own recovery of a plain backup.
func (s *site) reference(t *testing.T, label string, settings ...string) *cluster {
	c := pgtest.At(t, s.Install, filepath.Join(s.backups, label)).CopyFor(t)
	c.WriteFile("recovery.signal", "")
	c.Open(append(settings, "restore_command="+pgserver.RestoreCommand(s.archive))...)
	return c
}

// summary is what "restore --json" prints.
type summary struct {
	Backup, Ending string
	Resumed        bool
	Bytes          int64   `json:"backup_bytes"`
	RepoBytesRead  int64   `json:"repo_bytes_read"`
	End            wal.LSN `json:"end_lsn"`
	Timeline       int
	BeforeStart    []string                  `json:"before_start"`
	Objects        []struct{ Object string } `json:"damaged_objects"`
	Problems       []struct {
		File  string
		Block int
	}
	IO struct {
		Written int64 `json:"bytes_written"`
	}
	Plan struct {
		Space     int64    `json:"space_needed_bytes"`
		Paths     []string `json:"outside_paths"`
		Obstacles []string
	}
	Passed      bool
	Recoverable time.Time `json:"recoverable_time"`
	Findings    []struct{ Kind, Message string }
	Safe        []struct{ Backup string }
	Unchecked   []string
	TempBytes   int64 `json:"temp_bytes"`
	Error       struct{ Kind, Message string }

	output string
}

// absent returns a path that does not exist, in a directory of the server's user.
func absent(t *testing.T) string { return filepath.Join(pgtest.Dir(t), "data") }

func run(t *testing.T, status int, args ...string) (s summary) {
	t.Helper()
	out := pgtest.Pgahead(t, append(args, "--json")...)
	if s.output = out.Stdout + out.Stderr; out.Status != status {
		t.Fatalf("%q: status %d, want %d\n%s", args, out.Status, status, s.output)
	}
	must(t, json.Unmarshal([]byte(out.Stdout), &s))
	return s
}

func restore(t *testing.T, status int, dir string, args ...string) summary {
	t.Helper()
	return run(t, status, append([]string{"restore", "-D", dir}, args...)...)
}

// refused expects a restore into a new directory to leave nothing behind.
func refused(t *testing.T, kind string, args ...string) summary {
	t.Helper()
	dir := absent(t)
	s := restore(t, 2, dir, args...)
	if _, err := os.Stat(dir); s.Error.Kind != kind || err == nil {
		t.Fatalf("want the kind %s and no directory (%v):\n%s", kind, err, s.output)
	}
	return s
}

func (s summary) says(t *testing.T, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(s.output, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, s.output)
		}
	}
}

func (s summary) offeredEnd(t *testing.T) string {
	t.Helper()
	match := regexp.MustCompile(`--accept-end ([0-9A-F]+/[0-9A-F]+)`).FindStringSubmatch(s.output)
	if match == nil {
		t.Fatalf("no --accept-end in:\n%s", s.output)
	}
	return "--accept-end=" + match[1]
}

const listMarks = "select coalesce(string_agg(name, ' ' order by ctid), '') from marks"

// serves starts the server, which must open as a primary with just these marks.
func serves(t *testing.T, pg pgtest.Install, dir, marks string) *cluster {
	t.Helper()
	c := pgtest.At(t, pg, dir)
	c.Start()
	if got := c.Value(listMarks); got != marks || c.Value("select pg_is_in_recovery()") != "f" {
		t.Errorf("the server has the marks %q, want a primary with %q", got, marks)
	}
	return c
}

// opensAs lets the server open a restored directory, which must then equal the reference.
func opensAs(t *testing.T, dir string, reference *cluster) *cluster {
	t.Helper()
	if left, _ := filepath.Glob(filepath.Join(dir, "*.signal")); len(left) > 0 {
		t.Fatalf("recovery is not over: %v", left)
	}
	c := pgtest.At(t, reference.Install, dir)
	c.Open()
	difftest.Same(t, dir, reference.Dir)
	return c
}

// cannotStart checks that neither a server nor recover takes a directory for whole.
func cannotStart(t *testing.T, pg pgtest.Install, dir string) {
	t.Helper()
	cmd := pgserver.Command(t.Context(), filepath.Join(pg.Bin, "postgres"), "--single", "-D", dir, "postgres")
	if out := pgtest.Capture(t, cmd); out.Status == 0 {
		t.Fatalf("the server started on a partial restore:\n%s", out.Stderr)
	}
	run(t, 2, "recover", "-D", dir, "--unattended").says(t, "has not finished")
}

func copyOf(t *testing.T, dir string) string {
	to := absent(t)
	must(t, pgserver.CopyTree(t.Context(), dir, to))
	return to
}

func flip(t *testing.T, path string, offset int64) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	data[offset] ^= 0xFF
	must(t, os.WriteFile(path, data, 0))
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
