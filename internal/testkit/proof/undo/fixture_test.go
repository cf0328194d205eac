package undo

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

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

// session is a connection that fails its test.
type session struct {
	t    *testing.T
	conn *pgx.Conn
}

func connect(t *testing.T, c *pgtest.Cluster, database string) session {
	s := session{t, c.Connect(database)}
	s.exec("set timezone = 'UTC'", "set lock_timeout = '2min'")
	return s
}

func (s session) exec(statements ...string) {
	s.t.Helper()
	for _, sql := range statements {
		if _, err := s.conn.Exec(s.t.Context(), sql); err != nil {
			s.t.Fatalf("%s: %v", sql, err)
		}
	}
}

func (s session) close() { must(s.t, s.conn.Close(s.t.Context())) }

// copy returns the rows of a query.
func (s session) copy(query string) string {
	s.t.Helper()
	var out strings.Builder
	if _, err := s.conn.PgConn().CopyTo(s.t.Context(), &out, "copy ("+query+") to stdout"); err != nil {
		s.t.Fatalf("%s: %v", query, err)
	}
	return out.String()
}

func (s session) value(expression string) string {
	s.t.Helper()
	return strings.TrimSpace(s.copy("select " + expression))
}

// begin starts a transaction, runs statements in it, and returns its id.
func (s session) begin(statements ...string) string {
	s.t.Helper()
	s.exec("begin")
	s.exec(statements...)
	return s.value("pg_current_xact_id()::xid")
}

func (s session) commit(statements ...string) string {
	s.t.Helper()
	defer s.exec("commit")
	return s.begin(statements...)
}

// site is a primary with a folder of pg_basebackup's backups, and an archive.
type site struct {
	*pgtest.Cluster
	backups, archive string
}

func newSite(t *testing.T, pg pgtest.Install, o pgtest.Options) *site {
	o.Settings = append(o.Settings, "max_prepared_transactions=4", "allow_in_place_tablespaces=on", "synchronize_seqscans=off")
	c := pgtest.New(t, pg, o)
	s := &site{Cluster: c, backups: pgtest.Dir(t), archive: c.Archive()}
	c.Start()
	return s
}

func (s *site) backUp(label string, args ...string) {
	s.Run("pg_basebackup", append([]string{"--pgdata", filepath.Join(s.backups, label), "--checkpoint=fast", "--no-sync", "--wal-method=none"}, args...)...)
}

// finish archives all WAL, and returns the flags that name the repository.
func (s *site) finish() source {
	s.SwitchWAL()
	s.Crash()
	return source{"--repo", s.backups, "--archive", s.archive}
}

// source is the flags that name a repository.
type source []string

// run runs a command, which must leave no temporary file behind.
func (s source) run(t *testing.T, status int, command string, args ...string) pgtest.Output {
	t.Helper()
	temp := pgtest.Dir(t)
	cmd := pgtest.Command(t, slices.Concat([]string{command}, s, args)...)
	cmd.Env = append(cmd.Environ(), "TMPDIR="+temp)
	out := pgtest.Capture(t, cmd)
	if out.Status != status {
		t.Fatalf("%s %q: status %d, want %d\n%.500s\n%s", command, args, out.Status, status, out.Stdout, out.Stderr)
	}
	if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
		t.Errorf("%s %q has left %v (%v)", command, args, left, err)
	}
	return out
}

// prints expects scan to print just these rows, in this order.
func (s source) prints(t *testing.T, want string, args ...string) pgtest.Output {
	t.Helper()
	out := s.run(t, 0, "scan", args...)
	sameRows(t, strings.Join(args, " ")+"\n"+out.Stderr, out.Stdout, want)
	return out
}

// refuses expects scan to print nothing but an error with a phrase.
func (s source) refuses(t *testing.T, phrase string, args ...string) {
	t.Helper()
	out := s.run(t, 2, "scan", args...)
	if says(t, out, phrase); out.Stdout != "" {
		t.Errorf("%q printed %.200s", args, out.Stdout)
	}
}

func sameRows(t *testing.T, what, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	ours, theirs, i := strings.Split(got, "\n"), strings.Split(want, "\n"), 0
	for i < min(len(ours), len(theirs))-1 && ours[i] == theirs[i] {
		i++
	}
	t.Errorf("%s: %d rows, want %d; row %d is %.100q, want %.100q", what, len(ours)-1, len(theirs)-1, i+1, ours[i], theirs[i])
}

func says(t *testing.T, out pgtest.Output, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(out.Stderr, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, out.Stderr)
		}
	}
}

// restores runs restore, and starts a server on the result.
func (s source) restores(t *testing.T, pg pgtest.Install, args ...string) *pgtest.Cluster {
	t.Helper()
	dir := filepath.Join(pgtest.Dir(t), "data")
	s.run(t, 0, "restore", append(args, "-D", dir)...)
	c := pgtest.At(t, pg, dir)
	c.Start()
	return c
}
