package indexbench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Mode is where a scan finds its pages.
type Mode string

// The modes.
const (
	Direct   Mode = "direct"   // on the device, read past the page cache
	Buffered Mode = "buffered" // on the device, read through the page cache
	Cached   Mode = "cached"   // in the page cache, and for the server in its own buffers
)

// Modes lists them all.
var Modes = []Mode{Direct, Buffered, Cached}

// query is one range scan.
type query struct {
	table
	mode     Mode
	backward bool
	limit    int // 0 for none
}

func (q query) direction() string {
	if q.backward {
		return "backward"
	}
	return "forward"
}

func (q query) sql() string {
	from, to := q.bounds()
	sql := fmt.Sprintf("select * from t where a between %d and %d order by a", from, to)
	if q.backward {
		sql += " desc"
	}
	if q.limit > 0 {
		sql += " limit " + strconv.Itoa(q.limit)
	}
	return sql
}

func (q query) args() []string {
	from, to := q.bounds()
	args := []string{"--index", "t_a", "--from", strconv.Itoa(from), "--to", strconv.Itoa(to)}
	if q.backward {
		args = append(args, "--desc")
	}
	if q.limit > 0 {
		args = append(args, "--limit", strconv.Itoa(q.limit))
	}
	return args
}

// sample is one measurement. Figures that a contender does not give are 0.
type sample struct {
	seconds     float64
	rows, pages int64 // pages of the table and index that it read
	reads       int64 // of those pages, by its own count
	peakBytes   int64
	device      bench.Traffic
}

// contender runs queries on a stopped cluster, and leaves it stopped.
type contender interface {
	name() string
	// can reports whether it has the mode at all.
	can(Mode) bool
	measure(context.Context, query) (sample, error)
	// export writes the query's rows, for comparison.
	export(context.Context, query, io.Writer) error
}

// timed makes dir cold unless the mode is Cached, in which case it runs warm
// first, and then times run.
func timed(dir string, mode Mode, warm, run func() error) (s sample, err error) {
	if mode == Cached {
		err = warm()
	} else {
		err = bench.Cold(dir)
	}
	if err != nil {
		return s, err
	}
	device := bench.DeviceOf(dir)
	before, _ := device.Traffic()
	start := time.Now()
	err = run()
	s.seconds = time.Since(start).Seconds()
	after, _ := device.Traffic()
	s.device = after.Sub(before)
	return s, err
}

// server is PostgreSQL, made to use the index. It is timed from a session that
// has already planned the query, so its start and its catalogs cost it nothing.
type server struct {
	pg    pgserver.Install
	dir   string
	label string
}

func (s server) name() string       { return s.label }
func (s server) can(mode Mode) bool { return mode != Direct || s.pg.Major >= 16 }

// session starts the server, checks its plan for q, calls f and stops it again.
func (s server) session(ctx context.Context, q query, f func(copyTo func(target string, w io.Writer) (int64, error)) error) (err error) {
	c, err := s.pg.Cluster(s.dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Stop(context.WithoutCancel(ctx)), c.Close()) }()
	settings := []string{"enable_seqscan=off", "enable_bitmapscan=off", "enable_sort=off", "max_parallel_workers_per_gather=0", "jit=off"}
	if q.mode == Direct {
		settings = append(settings, "debug_io_direct=data")
	} else if q.mode == Cached {
		settings = append(settings, fmt.Sprintf("shared_buffers=%dMB", 128+12*q.scale))
	}
	if err := c.Start(ctx, settings...); err != nil {
		return err
	}
	conn, err := c.Connect(ctx, "postgres")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var plan string
	if err := conn.QueryRow(ctx, "explain (format yaml) "+q.sql()).Scan(&plan); err != nil {
		return err
	} else if !strings.Contains(plan, `"Index Scan"`) {
		return fmt.Errorf("the server chose a plan that is not an index scan:\n%s", plan)
	}
	return f(func(target string, w io.Writer) (int64, error) {
		tag, err := conn.PgConn().CopyTo(ctx, w, fmt.Sprintf("copy (%s) to %s", q.sql(), target))
		return tag.RowsAffected(), err
	})
}

func (s server) measure(ctx context.Context, q query) (result sample, err error) {
	err = s.session(ctx, q, func(copyTo func(string, io.Writer) (int64, error)) (err error) {
		var rows int64
		run := func() (err error) {
			rows, err = copyTo("'"+os.DevNull+"'", nil)
			return err
		}
		result, err = timed(s.dir, q.mode, run, run)
		result.rows = rows
		return err
	})
	return result, err
}

func (s server) export(ctx context.Context, q query, w io.Writer) error {
	q.mode = Buffered
	return s.session(ctx, q, func(copyTo func(string, io.Writer) (int64, error)) error {
		_, err := copyTo("stdout", w)
		return err
	})
}

// scanner is pgahead scan. It is timed as a process, from its start to its end.
type scanner struct {
	binary, dir string
	prefetch    bool
}

func (s scanner) can(Mode) bool { return true }

func (s scanner) name() string {
	if s.prefetch {
		return "pgahead"
	}
	return "pgahead, no prefetch"
}

func (s scanner) run(ctx context.Context, stdout io.Writer, args ...string) (*os.ProcessState, error) {
	cmd := exec.CommandContext(ctx, s.binary, append([]string{"scan", "--quiet", "-D", s.dir, "-d", "postgres", "t"}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("pgahead scan: %w: %s", err, bytes.TrimSpace(stderr.Bytes()))
	}
	return cmd.ProcessState, nil
}

func (s scanner) measure(ctx context.Context, q query) (sample, error) {
	return s.measureArgs(ctx, q.mode, q.args())
}

func (s scanner) measureArgs(ctx context.Context, mode Mode, args []string) (sample, error) {
	direct := map[Mode]string{Direct: "on", Buffered: "off", Cached: "off"}[mode]
	args = append(args, "--direct", direct, "--explain", "--json")
	if !s.prefetch {
		args = append(args, "--io-concurrency", "0", "--io-combine-limit", "8kB", "--jobs", "1")
	}
	var stdout bytes.Buffer
	var state *os.ProcessState
	run := func() (err error) {
		stdout.Reset()
		state, err = s.run(ctx, &stdout, args...)
		return err
	}
	result, err := timed(s.dir, mode, run, run)
	if err != nil {
		return result, err
	}
	var explained struct {
		Rows    int64
		Buffers []struct {
			Of        string
			Read, IOs int64
		}
	}
	err = json.Unmarshal(stdout.Bytes(), &explained)
	result.rows, result.peakBytes = explained.Rows, peakBytes(state)
	for _, b := range explained.Buffers {
		if b.Of == "total" {
			result.pages, result.reads = b.Read, b.IOs
		}
	}
	return result, err
}

func (s scanner) export(ctx context.Context, q query, w io.Writer) error {
	_, err := s.run(ctx, w, q.args()...)
	return err
}

// peakBytes is the most memory that a process had resident. Linux counts from
// the fork, so it is never less than the benchmark itself then held.
func peakBytes(state *os.ProcessState) int64 {
	peak := state.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS == "darwin" {
		return peak
	}
	return peak << 10
}
