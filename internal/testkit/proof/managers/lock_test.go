package managers

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A standby is a stopped cluster on which "recover --follow" runs until it is told to stop.
type standby struct {
	t            *testing.T
	pg           pgtest.Install
	data, config string
	root         string // of all its files, and PG_CLUSTER_CONF_ROOT
}

func newStandby(t *testing.T) *standby {
	pg := pgtest.Find(t, "15 from Debian", func(i pgtest.Install) bool { return i.Bin == "/usr/lib/postgresql/15/bin" })
	root := pgtest.Dir(t)
	s := &standby{t: t, pg: pg, root: root, data: filepath.Join(root, "data"), config: filepath.Join(root, "15", "main")}
	t.Cleanup(func() { stopAtOnce(pg, s.data) })
	return s
}

// stopAtOnce stops a server, if there is one, as a crash would.
func stopAtOnce(pg pgtest.Install, dir string) error {
	return pgserver.Command(context.Background(), filepath.Join(pg.Bin, "pg_ctl"), "stop", "-D", dir, "-m", "immediate").Run()
}

func debianStandby(t *testing.T) *standby {
	s := newStandby(t)
	s.succeed(pgtest.Program(t, "pg_createcluster"), "15", "main", "--createclusterconf=/dev/null", "-p", "5432", "-d", s.data, "-s", s.root,
		"-l", filepath.Join(s.root, "log"), "-o", "listen_addresses=", "-o", "fsync=off", "-o", "external_pid_file="+filepath.Join(s.root, "pid"),
		"--", "--wal-segsize=1", "--no-sync", "-A", "trust")
	return s.signal()
}

func plainStandby(t *testing.T) *standby {
	s := newStandby(t)
	c := pgtest.New(t, s.pg, pgtest.Options{Settings: []string{"max_connections=100", "listen_addresses=", "unix_socket_directories=" + s.root}})
	must(t, os.Rename(c.Dir, s.data))
	s.config = s.data
	return s.signal()
}

func (s *standby) signal() *standby {
	must(s.t, os.WriteFile(filepath.Join(s.data, "standby.signal"), nil, 0o600))
	pgtest.Give(s.t, s.data)
	return s
}

func (s *standby) command(program string, args ...string) *exec.Cmd {
	if own := filepath.Join(s.pg.Bin, program); program == "pg_ctl" || program == "postgres" {
		program, args = own, append(args, "-D", s.config)
	}
	cmd := pgserver.Command(s.t.Context(), program, args...)
	cmd.Env = append(cmd.Env, "PG_CLUSTER_CONF_ROOT="+s.root)
	return cmd
}

func (s *standby) run(program string, args ...string) *process {
	s.t.Helper()
	p := start(s.t, s.command(program, args...))
	eventually(s.t, program+" to end", func() bool { return !p.running() })
	return p
}

func (s *standby) succeed(program string, args ...string) {
	s.t.Helper()
	if state := s.run(program, args...).ProcessState; !state.Success() {
		s.t.Fatalf("%s %q: %v", program, args, state)
	}
}

func (s *standby) pidFile() string {
	text, _ := os.ReadFile(filepath.Join(s.data, "postmaster.pid"))
	return string(text)
}

// follow returns once pgahead has the lock.
func (s *standby) follow() *process {
	before := s.pidFile()
	p := start(s.t, s.command(pgtest.Binary(s.t), "recover", "-D", s.config, "--follow", "--archive", pgtest.Dir(s.t)))
	eventually(s.t, "the lock", func() bool { return !p.running() || s.pidFile() != before && s.pidFile() != "" })
	return p
}

type attempt struct{ command, text string }

// withstand has each command give up with its text, and leave pgahead at work.
func (s *standby) withstand(attempts []attempt) {
	p := s.follow()
	lock := s.pidFile()
	for _, a := range attempts {
		words := strings.Fields(a.command)
		if !strings.Contains(s.run(words[0], words[1:]...).output(), a.text) {
			s.t.Fatalf("%s did not say %q", a.command, a.text)
		}
		if now := s.pidFile(); now != lock || !p.running() {
			s.t.Fatalf("after %s, postmaster.pid holds %q and not %q, or pgahead has ended", a.command, now, lock)
		}
	}
	must(s.t, p.Process.Signal(syscall.SIGTERM))
	if <-p.done; !p.ProcessState.Success() || s.pidFile() != "" {
		s.t.Fatalf("pgahead: %v, leaving the postmaster.pid %q", p.ProcessState, s.pidFile())
	}
}

func TestLockHoldsAgainstPgCtl(t *testing.T) {
	t.Parallel()
	s := plainStandby(t)
	s.withstand([]attempt{
		{"postgres", "already exists"},
		{"postgres --single", "already exists"},
		{"pg_ctl start", "already exists"},
		{"pg_ctl restart", "single-user server is running"},
		{"pg_ctl stop -m immediate", "single-user server is running"},
	})
	s.follow().kill()
	s.succeed("pg_ctl", "start")
}

func TestLockHoldsAgainstDebiansTools(t *testing.T) {
	t.Parallel()
	s := debianStandby(t)
	s.withstand([]attempt{
		{"pg_ctlcluster 15 main start", "already running"},
		{"pg_ctlcluster --force 15 main start", "already running"},
		{"pg_ctlcluster --foreground 15 main start", "already running"},
		{"pg_ctlcluster --force 15 main restart", "already running"},
		{"pg_ctlcluster --force 15 main stop -- -t 0", "does not shut down"},
		{"pg_ctlcluster -m smart 15 main stop -- -t 0", "does not shut down"},
		{"pg_ctl restart -t 0", "does not shut down"},
		{"pg_ctl start", "already exists"},
		{"postgres", "already exists"},
		{"pg_ctlcluster 15 main start", "already running"},
	})

	// Neither way of starting needs help after a kill, whether or not orphans are reaped.
	s.follow().kill()
	eventually(t, "the stand-in to resign", func() bool { return strings.HasPrefix(s.pidFile(), "-") })
	s.succeed("pg_ctl", "start")
	must(t, stopAtOnce(s.pg, s.data))
	s.follow().kill()
	s.succeed("pg_ctlcluster", "15", "main", "start")
}

// A restored backup may bring a postgresql.conf of its own into Debian's layout.
func TestDebianClusterWithItsOwnConfiguration(t *testing.T) {
	t.Parallel()
	s := debianStandby(t)
	must(t, os.WriteFile(filepath.Join(s.data, "postgresql.conf"), nil, 0o644))
	s.withstand([]attempt{{"pg_ctlcluster 15 main start", "already running"}})
}

func TestRecoverStopsWhenItLosesTheLock(t *testing.T) {
	t.Parallel()
	s := plainStandby(t)
	p := s.follow()
	const theirs = "1\n"
	must(t, os.WriteFile(filepath.Join(s.data, "postmaster.pid"), []byte(theirs), 0o600))
	eventually(t, "pgahead to stop", func() bool { return !p.running() })
	if p.ProcessState.ExitCode() < 2 || !strings.Contains(p.output(), "lost the lock") || s.pidFile() != theirs {
		t.Errorf("%v, leaving the postmaster.pid %q", p.ProcessState, s.pidFile())
	}
}
