package methods

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// server scans with one backend for each scan.
type server struct {
	cluster           *pgserver.Cluster
	conns             []*pgx.Conn
	backends, workers []int // process ids
}

func startServer(ctx context.Context, c contender, d *dataset, cache disk.Cache) (session, error) {
	cluster, err := c.server.Cluster(d.dir)
	if err != nil {
		return nil, err
	}
	s := &server{cluster: cluster}
	if err := s.start(ctx, c, cache); err != nil {
		return nil, errors.Join(err, s.close(ctx))
	}
	return s, nil
}

// workerSettings fixes the number of I/O workers, so that the same processes can be
// watched throughout. PostgreSQL 19 would otherwise start and stop them with the load.
func workerSettings(c contender) (workers int, settings []string) {
	if c.server.Major >= 19 {
		workers = cmp.Or(c.workers, serverMaxWorkers)
		return workers, []string{fmt.Sprint("io_min_workers=", workers), fmt.Sprint("io_max_workers=", workers)}
	}
	workers = cmp.Or(c.workers, serverWorkers)
	return workers, []string{fmt.Sprint("io_workers=", workers)}
}

func (s *server) start(ctx context.Context, c contender, cache disk.Cache) error {
	workers, settings := workerSettings(c)
	settings = append(settings, "fsync=off", "io_method="+c.method.String())
	if cache == disk.Direct {
		settings = append(settings, "debug_io_direct=data")
	}
	if err := s.cluster.Start(ctx, settings...); err != nil {
		return err
	}
	for range c.scans {
		conn, err := s.cluster.Connect(ctx, "postgres")
		if err != nil {
			return err
		}
		s.conns, s.backends = append(s.conns, conn), append(s.backends, int(conn.PgConn().PID()))
	}
	if c.method != aio.Worker {
		return nil
	}
	const list = "from pg_stat_activity where backend_type = 'io worker'"
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := s.cluster.WaitUntil(ctx, fmt.Sprintf("select count(*) >= %d %s", workers, list)); err != nil {
		return err
	}
	return s.conns[0].QueryRow(ctx, "select array_agg(pid) "+list).Scan(&s.workers)
}

func (s *server) scan(ctx context.Context, scan, table int) (pages int64, err error) {
	err = s.conns[scan].QueryRow(ctx, fmt.Sprintf("select count(*) from t%d", table), pgx.QueryExecModeSimpleProtocol).Scan(&pages)
	return pages, err
}

func (s *server) usage() usage {
	scans, known := sideOf(s.backends)
	workers, _ := sideOf(s.workers)
	return usage{known, scans, workers}
}

// sideOf adds up what Linux says that some processes have spent.
func sideOf(pids []int) (total side, known bool) {
	const tick = 10 * time.Millisecond // of /proc, whatever the kernel's own
	for _, pid := range pids {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		_, rest, _ := strings.Cut(string(status), "\nvoluntary_ctxt_switches:")
		var switches int64
		if _, err := fmt.Sscan(rest, &switches); err != nil || len(fields) < 13 {
			return side{}, false
		}
		user, _ := strconv.Atoi(fields[11])
		system, _ := strconv.Atoi(fields[12])
		total.cpu += time.Duration(user+system) * tick
		total.wakeups += switches
	}
	return total, true
}

func (s *server) close(ctx context.Context) (err error) {
	for _, conn := range s.conns {
		conn.Close(ctx) // the server is about to stop in any case
	}
	if s.cluster.PID() != 0 && ctx.Err() == nil {
		err = s.cluster.Stop(ctx) // a crash would empty the unlogged tables
	}
	return errors.Join(err, s.cluster.Close())
}

// firstFatal shortens an error that holds a server's log to the line that matters.
func firstFatal(err error) string {
	text := err.Error()
	if _, rest, found := strings.Cut(text, "FATAL:"); found {
		text = rest
	}
	line, _, _ := strings.Cut(text, "\n")
	return strings.TrimSpace(line) + "."
}
