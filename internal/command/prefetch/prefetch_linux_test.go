package prefetch_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// running is pgahead with its metrics on.
type running struct {
	*testing.T
	cmd      *exec.Cmd
	stdout   bytes.Buffer
	messages *bufio.Reader
	url      string
}

func start(t *testing.T, args ...string) *running {
	r := &running{T: t, cmd: pgtest.Command(t, append(args, "--json", "--metrics-listen", "127.0.0.1:0")...)}
	r.cmd.Stdout = &r.stdout
	stderr, err := r.cmd.StderrPipe()
	if err == nil {
		err = r.cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.cmd.Process.Kill() })
	for r.messages = bufio.NewReader(stderr); r.url == ""; {
		line, err := r.messages.ReadString('\n')
		if err != nil {
			t.Fatal(line, err)
		}
		r.url = regexp.MustCompile(`http://\S+`).FindString(line)
	}
	return r
}

func (r *running) metric(name string) float64 {
	r.Helper()
	response, err := http.Get(r.url)
	if err != nil {
		r.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	match := regexp.MustCompile(`(?m)^pgahead_` + name + ` (\S+)$`).FindSubmatch(text)
	if match == nil {
		r.Fatalf("no %s in:\n%s", name, text)
	}
	value, _ := strconv.ParseFloat(string(match[1]), 64)
	return value
}

func (r *running) await(name string, least float64) {
	r.Helper()
	for deadline := time.Now().Add(2 * time.Minute); r.metric(name) < least; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("%s stays at %v, below %v", name, r.metric(name), least)
		}
	}
}

type summary struct {
	Promoted bool
	Loaded   int `json:"pages_loaded"`
	Skipped  int `json:"pages_skipped"`
	IO       struct{ Writes int }
	warnings string
}

func (r *running) wait() (s summary) {
	r.Helper()
	defer time.AfterFunc(2*time.Minute, func() { _ = r.cmd.Process.Kill() }).Stop()
	warnings, _ := io.ReadAll(r.messages)
	if err := r.cmd.Wait(); err != nil {
		r.Fatalf("%v: %s", err, warnings)
	}
	if err := json.Unmarshal(r.stdout.Bytes(), &s); err != nil {
		r.Fatal(err)
	}
	s.warnings = string(warnings)
	return s
}

func (r *running) stop() summary {
	_ = r.cmd.Process.Signal(syscall.SIGTERM)
	return r.wait()
}

func position(t *testing.T, c *pgtest.Cluster, function string) float64 {
	var lsn wal.LSN
	if err := lsn.UnmarshalText([]byte(c.Value("select " + function + "()"))); err != nil {
		t.Fatal(err)
	}
	return float64(lsn)
}

// cachedPages counts a file's pages in the page cache, which it then leaves.
func cachedPages(t *testing.T, path string) int {
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	out, err := exec.Command(pgtest.Program(t, "fincore"), "--bytes", "--noheadings", "--output", "RES", path).Output()
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	}
	if err != nil {
		t.Fatal(err)
	}
	size, _ := strconv.Atoi(strings.TrimSpace(string(out)))
	return size / 8192
}

func TestLoadsJustWhatReplayReads(t *testing.T) {
	for _, images := range []string{"off", "on"} {
		t.Run("full_page_writes="+images, func(t *testing.T) {
			c := pgtest.StartOnDisk(t, pgtest.Newest(t), "full_page_writes="+images)
			c.Exec("create table t with (fillfactor = 50) as select n, repeat('x', 500) v from generate_series(1, 7000) n", "select count(*) from t", "checkpoint",
				"update t set v = '' where ctid in (select format('(%s,1)', b)::tid from generate_series(0, 899) b where b % 30 < 10)")
			table, end := filepath.Join(c.Dir, c.Value("select pg_relation_filepath('t')")), position(t, c, "pg_current_wal_flush_lsn")
			c.Crash()
			cachedPages(t, table)

			r := start(t, "prefetch", "-D", c.Dir)
			r.await("position_lsn", end)
			want := map[string]int{"off": 300, "on": 0}[images]
			if got := cachedPages(t, table); got != want {
				t.Errorf("%d pages of the table are cached, want %d", got, want)
			}
			if reads := r.metric("reads_total"); reads > 150 {
				t.Errorf("%v reads for 30 runs of pages", reads)
			}
			c.Start()
			if s := r.wait(); !s.Promoted || s.Loaded < want || s.Skipped < 300-want || s.IO.Writes != 0 {
				t.Errorf("got %+v", s)
			}
		})
	}
}

func TestBesideAStreamingStandby(t *testing.T) {
	primary := pgtest.StartOnDisk(t, pgtest.Newest(t), "full_page_writes=off", "wal_keep_size=64MB")
	primary.Run("pgbench", "-i", "-q", "postgres")
	standby := primary.Backup("-R")
	standby.Configure("hot_standby=on")
	byProcess := start(t, "prefetch", "-D", standby.Dir, "--memory", "8MB")
	standby.Start()
	byDSN := start(t, "prefetch", "-D", standby.Dir, "--dsn", standby.DSN("postgres"))

	for range 2 {
		primary.Run("pgbench", "-n", "-c", "2", "-t", "500", "postgres")
		primary.Exec("update pgbench_accounts set abalance = 1 where aid % 5 = 0")
		end := position(t, primary, "pg_current_wal_flush_lsn")
		byDSN.await("replay_lsn", end)
		byProcess.await("replay_lsn", end-1<<20)
		byProcess.await("position_lsn", end)
		standby.Stop()
		standby.Start()
	}
	if lag := byDSN.metric("lag_seconds"); lag <= 0 {
		t.Errorf("the lag is %v", lag)
	}
	stopped := start(t, "prefetch", "-D", standby.Dir)
	stopped.await("waiting", 1)
	if s := stopped.stop(); s.Promoted {
		t.Errorf("got %+v", s)
	}

	other := pgtest.New(t, pgtest.Newest(t), pgtest.Options{Fresh: true})
	other.Start()
	if out := pgtest.Pgahead(t, "prefetch", "-D", standby.Dir, "--dsn", other.DSN("postgres")); out.Status != 2 || !strings.Contains(out.Stderr, "another cluster") {
		t.Errorf("got %+v", out)
	}

	standby.Exec("select pg_promote()")
	for _, r := range []*running{byProcess, byDSN} {
		if s := r.wait(); !s.Promoted || s.Loaded == 0 || !strings.Contains(s.warnings, "recovery_prefetch") {
			t.Errorf("got %+v", s)
		}
	}
}

func TestWarnsOfDirectIO(t *testing.T) {
	standby := pgtest.StartOnDisk(t, pgtest.Major(t, 18)).Backup()
	standby.WriteFile("standby.signal", "")
	standby.Start("hot_standby=on", "debug_io_direct=data", "recovery_prefetch=off")
	r := start(t, "prefetch", "-D", standby.Dir)
	r.await("waiting", 1)
	if s := r.stop(); !strings.Contains(s.warnings, "direct I/O") || strings.Contains(s.warnings, "recovery_prefetch") {
		t.Errorf("got %+v", s)
	}
	r = start(t, "prefetch", "-D", standby.Dir, "--dsn", "host="+pgtest.Dir(t)+" password=hunter2")
	r.await("waiting", 1)
	if s := r.stop(); strings.Count(s.warnings, "--dsn cannot connect, though the server is running") != 1 || strings.Contains(s.warnings, "hunter2") {
		t.Errorf("got %+v", s)
	}
	if out := pgtest.Pgahead(t, "prefetch", "-D", standby.Dir, "--direct", "on"); out.Status != 2 {
		t.Errorf("got %+v", out)
	}
}

func TestFollowServesMetrics(t *testing.T) {
	primary := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	archive := primary.Archive()
	primary.Start()
	standby := primary.Backup()
	standby.WriteFile("standby.signal", "")
	r := start(t, "recover", "-D", standby.Dir, "--follow", "--archive", archive)
	for i := range 2 {
		primary.Exec(fmt.Sprintf("create table t%d as select generate_series(1, 1000) n", i), "checkpoint")
		end, writes := position(t, primary, "pg_current_wal_flush_lsn"), r.metric("writes_total")
		primary.SwitchWAL()
		r.await("position_lsn", end)
		r.await("writes_total", writes+1)
	}
	if lag, errors := r.metric("lag_seconds"), r.metric("errors_total"); lag <= 0 || errors != 0 {
		t.Errorf("the lag is %v, with %v errors", lag, errors)
	}
	r.stop()
}
