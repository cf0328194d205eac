package runbook

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/pgahead/pgahead/internal/testkit/manual"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

var update = flag.Bool("update", false, "put what pgahead prints into the pages")

// exampleTime is the pages' recovery target. With the paths, it is all that is replaced.
const exampleTime = "2026-03-01 12:00+00"

// A site is an operator's machine: a folder that stands for /, and a shell.
type site struct {
	t            *testing.T
	root, socket string
	env          []string
	moment       string // stands for exampleTime
}

// newSite returns a machine with PostgreSQL, pgBackRest and pgahead, and no cluster yet.
func newSite(t *testing.T, pg pgtest.Install, pgdata string) *site {
	socket, err := pgserver.MkdirTemp("/tmp", "pgahead-socket-") // $TMPDIR may be too long for a socket's path
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(socket) })
	root := pgtest.Dir(t)
	s := &site{t: t, root: root, socket: socket, env: []string{
		"PATH=" + root + "/usr/bin:" + pg.Bin + ":" + os.Getenv("PATH"), "ROOT=" + root, "HOME=" + root, "TMPDIR=" + root, "TZ=UTC",
		"PGDATA=" + root + pgdata, "PGHOST=" + socket, "PGPORT=5432", "PGUSER=postgres",
		"PG_CLUSTER_CONF_ROOT=" + root + "/etc/postgresql", "PGBACKREST_CONFIG=" + root + "/etc/pgbackrest.conf",
		"PGAHEAD=" + pgtest.Binary(t), "BACKREST=" + pgtest.Tool(t, "pgbackrest"),
	}}
	t.Cleanup(s.stopServers)
	s.sh(`mkdir -p usr/bin etc/postgresql var/lib/postgresql var/lib/prometheus/node-exporter backups work
		ln -s "$PGAHEAD" "$BACKREST" usr/bin
		printf '%s\n' [global] "repo1-path=$ROOT/backups" repo1-bundle=y repo1-retention-full=9 compress-type=lz4 start-fast=y log-level-file=off \
			"lock-path=$ROOT/lock" "spool-path=$ROOT/spool" [main] "pg1-path=$PGDATA" "pg1-socket-path=$PGHOST" pg1-user=postgres >etc/pgbackrest.conf`)
	return s
}

// settings make a server cheap and private, and have it archive its WAL.
func (s *site) settings() []string {
	return []string{
		"listen_addresses=", "unix_socket_directories=" + s.socket, "fsync=off", "autovacuum=off", "shared_buffers=16MB", "archive_mode=on",
		"archive_command=" + s.root + "/usr/bin/pgbackrest --config=" + s.root + "/etc/pgbackrest.conf --stanza=main archive-push %p",
	}
}

// run returns what a script prints, and its status. A server that it starts keeps the file, as it would a terminal.
func (s *site) run(dir, script string, env ...string) (string, int) {
	s.t.Helper()
	out, err := os.Create(filepath.Join(s.t.TempDir(), "output"))
	must(s.t, err)
	defer out.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	cmd := pgserver.Command(ctx, "/bin/sh", "-ec", script)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, slices.Concat(cmd.Env, s.env, env), out, out
	if err := cmd.Run(); cmd.ProcessState == nil {
		s.t.Fatal(err)
	}
	text, err := os.ReadFile(out.Name())
	must(s.t, err)
	return strings.TrimSpace(string(text)), cmd.ProcessState.ExitCode()
}

func (s *site) sh(script string, env ...string) string {
	s.t.Helper()
	out, status := s.run(s.root, script, env...)
	if status != 0 {
		s.t.Fatalf("%s\nended with status %d:\n%s", script, status, out)
	}
	return out
}

func (s *site) sql(statements string) string {
	s.t.Helper()
	return s.sh(`printf '%s\n' "$SQL" | psql -XAtq -v ON_ERROR_STOP=1 shop`, "SQL="+statements)
}

// await repeats a query of one boolean until it is true.
func (s *site) await(query string) {
	s.t.Helper()
	s.sh(`until [ "$(psql -XAtc "$SQL" shop)" = t ]; do sleep 0.05; done`, "SQL="+query)
}

// archive sends all WAL to the repository.
func (s *site) archive() {
	s.t.Helper()
	name := s.sql("select pg_walfile_name(pg_switch_wal() - 1)")
	s.await("select last_archived_wal >= '" + name + "' and not exists (select from pg_ls_archive_statusdir() where name like '%.ready') from pg_stat_archiver")
}

func (s *site) stopServers() {
	s.sh(`for d in var/lib/postgresql/* var/lib/postgresql/*/main work/*; do [ ! -f "$d/postmaster.pid" ] || pg_ctl -D "$d" stop -m immediate || true; done`)
}

var machinePath = regexp.MustCompile(`(^|[ ="'])(/backups|/var/|/etc/|/usr/bin/)`)

// localise moves a line's paths into the site, and gives it the site's moment.
func (s *site) localise(line string) string {
	return strings.ReplaceAll(machinePath.ReplaceAllString(line, "${1}"+s.root+"$2"), exampleTime, s.moment)
}

// A reader follows one page on a site.
type reader struct {
	*site
	page     *manual.Page
	followed []string // headings
}

// follow runs each block under a heading.
func (r *reader) follow(heading string) {
	r.t.Helper()
	r.followed = append(r.followed, heading)
	for _, b := range r.page.Under(r.t, heading) {
		switch b.Language {
		case "sh", "console":
			for _, c := range b.Commands {
				r.command(c)
			}
		case "ini":
			_, line, _ := strings.Cut(b.Text, "ExecStartPre=")
			r.command(&manual.Command{Line: line})
		case "crontab":
			r.command(&manual.Command{Line: strings.Join(strings.Fields(b.Text)[6:], " ")})
		case "yaml":
			r.container(b.Text)
		default:
			r.t.Fatalf("cannot run a block of %q", b.Language)
		}
	}
}

func (r *reader) command(c *manual.Command, env ...string) {
	r.t.Helper()
	out, status := r.run(r.root+"/work", r.localise(c.Line), env...)
	if c.Line == "" || status != c.Status {
		r.t.Fatalf("%q ended with status %d, want %d:\n%s", c.Line, status, c.Status, out)
	}
	if !c.Shown || !strings.HasPrefix(c.Line, "pgahead ") {
		return
	}
	printed := strings.Split(strings.ReplaceAll(out, r.root, ""), "\n")
	if *update {
		c.Output = slices.DeleteFunc(slices.Clone(printed), func(line string) bool { return strings.HasPrefix(line, "pgahead:") && !hasLike(c.Output, line) })
	}
	for _, shown := range c.Output {
		if !hasLike(printed, shown) {
			r.t.Errorf("%s shows\n%s\nbut %q printed what follows; run the test with -update\n%s", r.page.Name, shown, c.Line, out)
		}
	}
}

// varying matches what differs from run to run: figures with their units, plurals and the I/O method.
var varying = regexp.MustCompile(`[0-9A-F]*[0-9][0-9A-F,.:/+-]*( ([kMG]?B|s)\b)?|\b[A-F]{4}\b|s\b|I/O by \w+|\s+`)

// hasLike reports whether one of lines has the same words as line.
func hasLike(lines []string, line string) bool {
	words := varying.ReplaceAllString(line, "")
	return slices.ContainsFunc(lines, func(other string) bool { return varying.ReplaceAllString(other, "") == words })
}

// container runs the command line of a manifest's container, with its variables.
func (r *reader) container(manifest string) {
	r.t.Helper()
	var document yaml.Node
	must(r.t, yaml.Unmarshal([]byte(manifest), &document))
	var c struct {
		Command []string
		Env     []struct{ Name, Value string }
	}
	for nodes := []*yaml.Node{&document}; c.Command == nil; nodes = append(nodes[1:], nodes[0].Content...) {
		if nodes[0].Kind == yaml.MappingNode {
			must(r.t, nodes[0].Decode(&c))
		}
		if c.Command == nil && len(nodes)+len(nodes[0].Content) == 1 {
			r.t.Fatalf("no container has a command in\n%s", manifest)
		}
	}
	env := []string{"PGDATA=", "PGBACKREST_CONFIG="}
	for _, v := range c.Env {
		env = append(env, v.Name+"="+r.localise(v.Value))
	}
	r.command(&manual.Command{Line: "'" + strings.Join(c.Command, "' '") + "'"}, env...)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
