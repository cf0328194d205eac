package afterlife

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/wal"
)

// patience bounds each wait. Nothing that is expected to happen waits it out.
const patience = 90 * time.Second

// A mishap ends a life early. After pgahead that is a finding like any other, so
// it unwinds to attempt and does not end the test.
type mishap struct{ error }

func must(err error) {
	if err != nil {
		panic(mishap{err})
	}
}

func get[T any](value T, err error) T {
	must(err)
	return value
}

func attempt(f func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case mishap:
			err = r.error
		default:
			panic(r)
		}
	}()
	f()
	return nil
}

func await(what string, done func() bool) {
	deadline := time.Now().Add(patience)
	for pause := 2 * time.Millisecond; !done(); pause = min(pause*3/2, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			must(fmt.Errorf("gave up waiting for %s", what))
		}
		time.Sleep(pause)
	}
}

func write(path, text string) {
	must(os.WriteFile(path, []byte(text), 0o600))
	must(pgserver.Give(path))
}

func read(path string) string { return string(get(os.ReadFile(path))) }

func names(dir string) (list []string) {
	for _, e := range get(os.ReadDir(dir)) {
		list = append(list, e.Name())
	}
	return list
}

// confLines turns "name=value" settings into lines of a configuration file.
func confLines(settings ...string) string {
	var text strings.Builder
	for _, s := range settings {
		name, value, _ := strings.Cut(s, "=")
		fmt.Fprintf(&text, "%s = '%s'\n", name, strings.ReplaceAll(value, "'", "''"))
	}
	return text.String()
}

// A node is a cluster with one lasting session, since a session costs more than
// all the queries of a step.
type node struct {
	*pgserver.Cluster
	config  string   // the main configuration file
	options []string // settings on the command line
	session *pgconn.PgConn
}

// configure replaces the main configuration file.
func (n *node) configure(settings ...string) {
	cheap := []string{
		"fsync=off", "shared_buffers=2MB", "max_connections=20", "autovacuum=off", "jit=off", "max_logical_replication_workers=0",
		"checkpoint_timeout=1d", "min_wal_size=5MB", "wal_retrieve_retry_interval=100ms", "log_line_prefix=", "log_checkpoints=off",
	}
	if n.Install.Major >= 18 {
		cheap = append(cheap, "io_method=sync")
	}
	write(n.config, confLines(append(cheap, settings...)...))
}

func (n *node) amend(settings ...string) { write(n.config, read(n.config)+confLines(settings...)) }

func (n *node) conninfo() string {
	return "primary_conninfo=host=" + n.Socket + " port=5432 user=" + pgserver.Superuser
}

func (n *node) launch(settings ...string) {
	n.hangUp()
	must(n.Launch(slices.Concat(n.options, settings)...))
}

// start launches a server that must come to accept writes.
func (n *node) start(settings ...string) {
	n.launch(settings...)
	n.awaitPrimary()
}

func (n *node) awaitPrimary() {
	await(filepath.Base(n.Dir)+" to accept writes", func() bool {
		if n.PID() == 0 {
			must(fmt.Errorf("%s ended: %s", filepath.Base(n.Dir), n.complaint()))
		}
		return n.open() && n.is("not pg_is_in_recovery()")
	})
}

func (n *node) stop() {
	n.hangUp()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	must(n.Stop(ctx))
}

func (n *node) crash() {
	must(n.Crash())
	n.hangUp()
}

func (n *node) hangUp() {
	if n.session != nil {
		n.session.Close(context.Background())
		n.session = nil
	}
}

func (n *node) open() bool {
	return n.PID() != 0 && strings.Contains(n.Log(), "database system is ready to accept")
}

// try runs SQL, and returns the rows of its last statement.
func (n *node) try(sql string) (rows [][]string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if n.session == nil || n.session.IsClosed() {
		if n.session, err = pgconn.Connect(ctx, n.DSN("postgres")); err != nil {
			return nil, err
		}
	}
	results, err := n.session.Exec(ctx, sql).ReadAll()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", sql, err)
	}
	for _, row := range results[len(results)-1].Rows {
		var fields []string
		for _, field := range row {
			fields = append(fields, string(field))
		}
		rows = append(rows, fields)
	}
	return rows, nil
}

func (n *node) query(sql string) [][]string { return get(n.try(sql)) }
func (n *node) value(sql string) string     { return n.query(sql)[0][0] }

// is polls a condition. A server that cannot answer does not meet it.
func (n *node) is(condition string) bool {
	rows, err := n.try("select " + condition)
	return err == nil && rows[0][0] == "t"
}

func (n *node) lsn(sql string) wal.LSN { return parseLSN(n.value(sql)) }

func parseLSN(text string) (lsn wal.LSN) {
	must(lsn.UnmarshalText([]byte(text)))
	return lsn
}

// mark commits a row and returns the transaction's id.
func (n *node) mark(name string) string {
	return n.value("insert into marks values ('" + name + "') returning xmin")
}

func (n *node) rows() string {
	return n.value("select concat_ws(' ', string_agg(name, ' ' order by name), (select count(*) from bulk)) from marks")
}

var (
	errorLine = regexp.MustCompile(`(?m)^(ERROR|FATAL|PANIC): .*|^LOG: .*(forked off|terminated by signal).*`)
	retryLine = regexp.MustCompile(errorLine.String() + `|waiting for WAL to become available.*`)
	position  = regexp.MustCompile(`\b[0-9A-F]+/[0-9A-F]+\b`)
)

// complaint returns the last error that the server logged of itself.
func (n *node) complaint() string {
	for _, line := range slices.Backward(errorLine.FindAllString(n.Log(), -1)) {
		if strings.Contains(line, "forked off") || strings.Contains(line, "not in this server's history") {
			return "it is past the fork" // the server logs both in turn
		}
		if !strings.Contains(line, "the database system is") && !strings.Contains(line, "terminating") {
			return position.ReplaceAllString(line, "LSN")
		}
	}
	return "no error"
}

// retries returns how often the most frequent failure is logged after an offset.
func (n *node) retries(offset int) (most int) {
	counts := map[string]int{}
	for _, line := range retryLine.FindAllString(n.Log()[offset:], -1) {
		counts[line]++
		most = max(most, counts[line])
	}
	return most
}

// settle waits until a launched server has got as far as it will with no primary
// to talk to, and says where that is.
func (n *node) settle() (state string) {
	await(filepath.Base(n.Dir)+" to finish its replay", func() bool {
		starved := n.retries(0) >= 3
		switch open := n.open(); {
		case n.PID() == 0 && strings.Contains(n.Log(), "shutdown at recovery target"):
			state = shutDown
		case n.PID() == 0:
			state = "ended: " + n.complaint()
		case open && n.is("not pg_is_in_recovery()"):
			state = writable
		case open && n.is("pg_get_wal_replay_pause_state() = 'paused'"):
			state = paused
		case starved && n.is("pg_is_in_recovery()"):
			state = waiting
		case starved && !n.open():
			state = closed
		}
		return state != ""
	})
	return state
}

// The states in which a server settles, unless it fails.
const (
	writable = "accepts writes"
	paused   = "paused"
	shutDown = "shut down at the target"
	waiting  = "waits for WAL"
	closed   = "waits for WAL, and accepts no connections"
)

const follows = "follows"

// follow waits until a standby shows a mark, or keeps failing in the same way.
func (n *node) follow(mark string) (outcome string) {
	offset := len(n.Log())
	await(filepath.Base(n.Dir)+" to show "+mark, func() bool {
		stuck := n.retries(offset) >= 6
		switch {
		case n.open() && n.is("exists (select from marks where name = '"+mark+"')"):
			outcome = follows
		case n.PID() == 0:
			outcome = "ended: " + n.complaint()
		case strings.Contains(n.Log(), "pausing at the end of recovery") && n.is("pg_is_in_recovery()"):
			outcome = paused
		case stuck:
			outcome = "stuck: " + n.complaint()
		}
		return outcome != ""
	})
	return outcome
}

// queued lists the files that wait for the archiver.
func (n *node) queued() []string {
	return slices.DeleteFunc(names(n.Path("pg_wal", "archive_status")), func(name string) bool { return !strings.HasSuffix(name, ".ready") })
}

// drain waits for the archiver, if one runs.
func (n *node) drain() {
	if n.value("select current_setting('archive_mode') = 'always' or current_setting('archive_mode') = 'on' and not pg_is_in_recovery()") == "t" {
		await("the archiver of "+filepath.Base(n.Dir), func() bool { return len(n.queued()) == 0 })
	}
}

// round writes a checkpoint and a mark, and ends the segment. So the names of
// later segments do not depend on a record more or less.
func (n *node) round(mark string) {
	n.query("checkpoint")
	n.mark(mark)
	n.query("select pg_switch_wal()")
}
