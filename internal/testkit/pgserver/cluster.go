package pgserver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Superuser names the role that [Install.Init] creates and clients log in as.
const Superuser = "postgres"

// port as a rule only names the socket: each cluster has its own socket directory.
func (c *Cluster) port() string { return strconv.Itoa(cmp.Or(c.Port, 5432)) }

// A Cluster is a data directory and, while it runs, its server. Starting and
// stopping are not safe for concurrent use; making clients is.
type Cluster struct {
	Install Install
	Dir     string // the data directory
	Socket  string // a private directory for the socket and the log

	// Port, if set, is one on which the server also listens at 127.0.0.1.
	Port int

	server *server // nil when stopped
}

// Cluster returns the existing, stopped data directory dir as a Cluster. The
// caller must Close it.
func (i Install) Cluster(dir string) (*Cluster, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	socket, err := MkdirTemp("/tmp", "pgahead-socket-") // $TMPDIR may be too long for a socket's path
	if err != nil {
		return nil, err
	}
	return &Cluster{Install: i, Dir: dir, Socket: socket}, nil
}

// InitOptions are the choices that only initdb can make.
type InitOptions struct {
	SegmentMB   int // size of a WAL segment; 0 is PostgreSQL's default, 16
	NoChecksums bool
}

// Init makes a UTF-8 cluster in dir, which must be empty or absent, without
// syncing it. The caller must Close it.
func (i Install) Init(ctx context.Context, dir string, o InitOptions) (*Cluster, error) {
	c, err := i.Cluster(dir)
	if err != nil {
		return nil, err
	}
	if err := c.init(ctx, o); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) init(ctx context.Context, o InitOptions) error {
	if err := Mkdir(c.Dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	args := []string{"-D", c.Dir, "-U", Superuser, "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"}
	if o.SegmentMB != 0 {
		args = append(args, fmt.Sprintf("--wal-segsize=%d", o.SegmentMB))
	}
	if !o.NoChecksums {
		args = append(args, "--data-checksums")
	} else if c.Install.Major >= 18 {
		args = append(args, "--no-data-checksums")
	}
	if _, err := c.Run(ctx, "initdb", args...); err != nil {
		return err
	}
	return c.Configure("listen_addresses=", "timezone=UTC", "log_timezone=UTC")
}

// Close kills the server if it runs and removes the socket directory with the
// log. It leaves the data directory.
func (c *Cluster) Close() error { return errors.Join(c.Crash(), os.RemoveAll(c.Socket)) }

// Path joins names to the data directory.
func (c *Cluster) Path(names ...string) string {
	return filepath.Join(c.Dir, filepath.Join(names...))
}

var confEscaper = strings.NewReplacer(`\`, `\\`, `'`, `''`, "\n", `\n`)

// Configure appends settings to postgresql.conf. Each is "name=value", with
// the value unquoted.
func (c *Cluster) Configure(settings ...string) error {
	var text bytes.Buffer
	for _, s := range settings {
		name, value, ok := strings.Cut(s, "=")
		if !ok {
			return fmt.Errorf("setting %q is not of the form name=value", s)
		}
		fmt.Fprintf(&text, "%s = '%s'\n", strings.TrimSpace(name), confEscaper.Replace(strings.TrimSpace(value)))
	}
	f, err := os.OpenFile(c.Path("postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = text.WriteTo(f)
	return errors.Join(err, f.Close())
}

// WriteFile writes a file, such as recovery.signal, into the data directory
// for the server's user.
func (c *Cluster) WriteFile(name string, data []byte) error {
	if err := os.WriteFile(c.Path(name), data, 0o600); err != nil {
		return err
	}
	return giveOne(c.Path(name))
}

// DSN returns a connection URL for a database, good for libpq and pgx.
func (c *Cluster) DSN(database string) string {
	query := url.Values{"host": {c.Socket}, "port": {c.port()}, "user": {Superuser}, "sslmode": {"disable"}}
	return "postgresql:///" + url.PathEscape(database) + "?" + query.Encode()
}

// Connect opens a session as the superuser.
func (c *Cluster) Connect(ctx context.Context, database string) (*pgx.Conn, error) {
	return pgx.Connect(ctx, c.DSN(database))
}

// Exec runs statements one after another in one session of the database
// "postgres". Statements that share a string share a transaction.
func (c *Cluster) Exec(ctx context.Context, statements ...string) error {
	conn, err := c.Connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, sql := range statements {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return fmt.Errorf("%.200s: %w", sql, err)
		}
	}
	return nil
}

// Value returns, as the server prints it, the first column of the first row of
// a query in the database "postgres". NULL is the empty string.
func (c *Cluster) Value(ctx context.Context, sql string) (string, error) {
	conn, err := c.Connect(ctx, "postgres")
	if err != nil {
		return "", err
	}
	defer conn.Close(ctx)
	r := conn.PgConn().ExecParams(ctx, sql, nil, nil, nil, nil).Read()
	if r.Err != nil {
		return "", fmt.Errorf("%.200s: %w", sql, r.Err)
	}
	if len(r.Rows) == 0 || len(r.Rows[0]) == 0 {
		return "", fmt.Errorf("%.200s: %w", sql, pgx.ErrNoRows)
	}
	return string(r.Rows[0][0]), nil
}

// Command prepares one of the install's programs, such as pgbench, with an
// environment that points it at this cluster.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := Command(ctx, c.Install.Program(program), args...)
	cmd.Env = append(cmd.Env, "PGHOST="+c.Socket, "PGPORT="+c.port(), "PGUSER="+Superuser, "PGDATABASE=postgres", "PGDATA="+c.Dir)
	return cmd
}

// Run runs [Cluster.Command] and returns its standard output. An error
// includes its standard error.
func (c *Cluster) Run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := c.Command(ctx, program, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, errors.Join(ctx.Err(), err), bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

func (c *Cluster) logPath() string { return filepath.Join(c.Socket, "server.log") }

// Log returns what the server has logged since it was last launched.
func (c *Cluster) Log() string {
	text, _ := os.ReadFile(c.logPath()) // absent before the first launch
	return string(text)
}

// LogTail returns the last lines of [Cluster.Log].
func (c *Cluster) LogTail() string {
	lines := strings.Split(strings.TrimSpace(c.Log()), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}
