package pgtest

import (
	"cmp"
	"context"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// patience bounds each wait for a server, so that a hang fails with its log.
const patience = 3 * time.Minute

// defaults make a server cheap, and leave checkpoints and vacuums to the test.
var defaults = []string{
	"fsync=off", "shared_buffers=32MB", "max_connections=30", "jit=off",
	"autovacuum=off", "checkpoint_timeout=1d", "max_wal_size=16GB",
	"max_prepared_transactions=10", "wal_retrieve_retry_interval=50ms",
}

// Options shape a new cluster. The zero value gives checksums and 1 MB segments.
type Options struct {
	SegmentMB   int
	NoChecksums bool
	Fresh       bool     // run initdb anew: clusters from one template share a system identifier
	Full        bool     // have all that initdb makes; otherwise it is the [SmallTemplate], in which no database can be created
	OnDisk      bool     // keep the cluster, its copies and its backups in a [DiskDir]
	Settings    []string // "name=value", unquoted, for postgresql.conf
}

// A Cluster is a [pgserver.Cluster] whose methods fail the test. The embedded
// value has the forms that return errors.
type Cluster struct {
	*pgserver.Cluster
	t      testing.TB
	onDisk bool
}

// New returns a new, stopped cluster. It runs without fsync or autovacuum, and
// takes no checkpoint unless asked.
func New(t testing.TB, pg Install, o Options) *Cluster {
	t.Helper()
	dir := dataDir(t, o.OnDisk)
	init := pgserver.InitOptions{SegmentMB: cmp.Or(o.SegmentMB, 1), NoChecksums: o.NoChecksums}
	var c *Cluster
	if o.Fresh {
		fresh, err := pg.Init(t.Context(), dir, init)
		check(t, err)
		c = adopt(t, fresh)
	} else {
		source := smallTemplate
		if o.Full {
			source = template
		}
		check(t, pgserver.CopyTree(t.Context(), source(t, pg, init), dir))
		c = At(t, pg, dir)
	}
	c.onDisk = o.OnDisk
	if pg.Major >= 18 {
		c.Configure("io_method=sync") // three processes fewer
	}
	c.Configure(slices.Concat(defaults, o.Settings)...)
	return c
}

func dataDir(t testing.TB, onDisk bool) string {
	if onDisk {
		return filepath.Join(DiskDir(t), "data")
	}
	return filepath.Join(Dir(t), "data")
}

// Start returns a new, running cluster with settings in its postgresql.conf.
func Start(t testing.TB, pg Install, settings ...string) *Cluster {
	t.Helper()
	c := New(t, pg, Options{Settings: settings})
	c.Start()
	return c
}

// StartFull is like [Start], with [Options.Full].
func StartFull(t testing.TB, pg Install, settings ...string) *Cluster {
	t.Helper()
	c := New(t, pg, Options{Full: true, Settings: settings})
	c.Start()
	return c
}

// StartOnDisk is like [Start], with [Options.OnDisk].
func StartOnDisk(t testing.TB, pg Install, settings ...string) *Cluster {
	t.Helper()
	c := New(t, pg, Options{OnDisk: true, Settings: settings})
	c.Start()
	return c
}

// At returns an existing data directory as a stopped cluster.
func At(t testing.TB, pg Install, dir string) *Cluster {
	t.Helper()
	c, err := pg.Cluster(dir)
	check(t, err)
	return adopt(t, c)
}

func adopt(t testing.TB, c *pgserver.Cluster) *Cluster {
	t.Cleanup(func() {
		if log := c.LogTail(); t.Failed() && log != "" {
			t.Logf("log of PostgreSQL %s on %s:\n%s", c.Install, c.Dir, log)
		}
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return &Cluster{Cluster: c, t: t}
}

func (c *Cluster) within(f func(context.Context) error) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	check(c.t, f(ctx))
}

// Give hands the cluster's files back to the server's user, after a test that
// runs as root has written to them. Start and Open do so themselves.
func (c *Cluster) Give() {
	c.t.Helper()
	check(c.t, c.Cluster.Give())
}

// Configure appends "name=value" settings, unquoted, to postgresql.conf.
func (c *Cluster) Configure(settings ...string) {
	c.t.Helper()
	check(c.t, c.Cluster.Configure(settings...))
}

// WriteFile writes a file, such as recovery.signal, into the data directory.
func (c *Cluster) WriteFile(name, text string) {
	c.t.Helper()
	check(c.t, c.Cluster.WriteFile(name, []byte(text)))
}

// Start starts the server with settings for this run only, and waits until it
// accepts connections.
func (c *Cluster) Start(settings ...string) {
	c.t.Helper()
	c.Give()
	c.within(func(ctx context.Context) error { return c.Cluster.Start(ctx, settings...) })
}

// Stop shuts the server down cleanly.
func (c *Cluster) Stop() {
	c.t.Helper()
	c.within(c.Cluster.Stop)
}

// Crash kills all of the server's processes and waits until they are gone.
func (c *Cluster) Crash() {
	c.t.Helper()
	check(c.t, c.Cluster.Crash())
}

// Open is the reference recovery: see [pgserver.Cluster.Open]. Open both
// directories before comparing them.
func (c *Cluster) Open(settings ...string) {
	c.t.Helper()
	c.Give()
	c.within(func(ctx context.Context) error { return c.Cluster.Open(ctx, settings...) })
}

// Copy copies the stopped or crashed cluster: see [pgserver.Cluster.Copy].
func (c *Cluster) Copy() *Cluster {
	c.t.Helper()
	return c.CopyFor(c.t)
}

// CopyFor is like Copy, but the copy belongs to t. A subtest uses it on its
// parent's cluster.
func (c *Cluster) CopyFor(t testing.TB) *Cluster {
	t.Helper()
	copied, err := c.Cluster.Copy(t.Context(), dataDir(t, c.onDisk))
	check(t, err)
	twin := adopt(t, copied)
	twin.onDisk = c.onDisk
	return twin
}

// Backup takes a plain base backup with pg_basebackup, which is given args too.
func (c *Cluster) Backup(args ...string) *Cluster {
	c.t.Helper()
	dir := dataDir(c.t, c.onDisk)
	c.Run("pg_basebackup", append([]string{"-D", dir, "--checkpoint=fast", "--no-sync", "--no-manifest"}, args...)...)
	backup := At(c.t, c.Install, dir)
	backup.onDisk = c.onDisk
	return backup
}

// Archive configures the cluster, before it starts, to archive its WAL in a new
// directory, and returns that directory.
func (c *Cluster) Archive() string {
	c.t.Helper()
	dir := Dir(c.t)
	c.Configure("archive_mode=on", "archive_command="+pgserver.ArchiveCommand(dir))
	return dir
}

// SwitchWAL ends the current segment and waits until it is archived.
func (c *Cluster) SwitchWAL() {
	c.t.Helper()
	c.within(c.Cluster.SwitchWAL)
}

// Exec runs statements one after another in one session of the database
// "postgres". Statements that share a string share a transaction.
func (c *Cluster) Exec(statements ...string) {
	c.t.Helper()
	c.within(func(ctx context.Context) error { return c.Cluster.Exec(ctx, statements...) })
}

// Value returns the first column of a query's first row, as text. See plainLSN.
func (c *Cluster) Value(sql string) string {
	c.t.Helper()
	value, err := c.Cluster.Value(c.t.Context(), sql)
	check(c.t, err)
	return plainLSN(value)
}

// WaitUntil repeats a query of one boolean until it is true.
func (c *Cluster) WaitUntil(sql string) {
	c.t.Helper()
	c.within(func(ctx context.Context) error { return c.Cluster.WaitUntil(ctx, sql) })
}

// Connect opens a session that lasts until the test ends.
func (c *Cluster) Connect(database string) *pgx.Conn {
	c.t.Helper()
	conn, err := c.Cluster.Connect(c.t.Context(), database)
	check(c.t, err)
	c.t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

// Run runs one of the install's programs, such as pgbench or pg_waldump, with
// PGHOST and PGDATA set for this cluster, and returns its standard output.
func (c *Cluster) Run(program string, args ...string) string {
	c.t.Helper()
	out, err := c.Cluster.Run(c.t.Context(), program, args...)
	check(c.t, err)
	return out
}

// ControlData returns what pg_controldata prints, by the label of each line.
func (c *Cluster) ControlData() map[string]string {
	c.t.Helper()
	fields := map[string]string{}
	for line := range strings.Lines(c.Run("pg_controldata")) {
		label, value, _ := strings.Cut(line, ":")
		fields[label] = plainLSN(strings.TrimSpace(value))
	}
	return fields
}

var paddedLSN = regexp.MustCompile(`^([0-9A-F]{1,8}/)0{1,7}([0-9A-F]+)$`)

// plainLSN spells a position from PostgreSQL 19 as pgahead and older servers do.
// It leaves any other text alone.
func plainLSN(text string) string { return paddedLSN.ReplaceAllString(text, "$1$2") }
