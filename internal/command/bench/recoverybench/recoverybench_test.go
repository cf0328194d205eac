package recoverybench

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/volume"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

type result struct {
	Name, Workload string
	Ready          struct {
		Samples []float64
		Mean    float64
	} `json:"ready_seconds"`
	Same  *bool   `json:"same_bytes"`
	Limit float64 `json:"limit_seconds"`
	Pages int
}

func once(dir string, args ...string) []string {
	return append([]string{"bench", "recovery", "--dir", dir, "--scale", "1", "--runs", "1", "--no-warm-up"}, args...)
}

func TestEachWorkload(t *testing.T) {
	cases := []struct {
		workload, flags string
		contenders      int
	}{
		{"bulk", "--contenders pgahead,default --flag io-combine-limit=16,128", 3},
		{"oltp", "--contenders pgahead,default --five-indexes --wal-compression lz4 --cache cached", 2},
		{"updates", "--contenders default,prefetch --chunk 128kB --no-full-page-writes --repeat 2", 2},
		{"archive", "--contenders pgahead,in-place,tuned", 3},
		{"standby", "--contenders pgahead,tuned", 2},
	}
	if testing.Short() {
		cases = cases[:1]
	}
	for _, c := range cases {
		t.Run(c.workload, func(t *testing.T) {
			out := pgtest.Pgahead(t, append(once(pgtest.DiskDir(t), "--json", "--workload", c.workload), strings.Fields(c.flags)...)...)
			var report struct{ Results []result }
			if err := json.Unmarshal([]byte(out.Stdout), &report); err != nil || out.Status != 0 || len(report.Results) != c.contenders {
				t.Fatalf("%v: %+v", err, out)
			}
			same := 0
			for _, r := range report.Results {
				if r.Workload != c.workload || len(r.Ready.Samples) != 1 || r.Ready.Mean <= 0 || r.Limit <= 0 || r.Pages < 1000 {
					t.Errorf("%+v", r)
				}
				if r.Same != nil && *r.Same {
					same++
				}
			}
			if same != c.contenders-1 {
				t.Errorf("%d results are the same as the baseline's, want %d", same, c.contenders-1)
			}
		})
	}
}

// A contender that is quick because it throws the WAL away must be caught. The
// second run also shows that the pristine copy is used again.
func TestWrongResultIsReported(t *testing.T) {
	pg, dir := pgtest.Newest(t), pgtest.DiskDir(t)
	cheat := filepath.Join(dir, "cheat")
	script := fmt.Sprintf("#!/bin/sh\n[ \"$2\" != -D ] || '%s' -f \"$3\" >&2\necho {}\n", pg.Program("pg_resetwal"))
	if err := os.WriteFile(cheat, []byte(script), 0o755); err != nil {
		t.Fatal(err)
	}
	generated := 0
	o := Options{Scales: []int{1}, Kinds: []Kind{Pgahead, Default}}
	o.Options = bench.Options{Dir: dir, Runs: 1, NoWarmUp: true, Progress: func(step string) { generated += strings.Count(step, "generating") }}
	o.Binary, o.PrepareOnly = cheat, true
	if _, err := Run(t.Context(), o); err != nil {
		t.Fatal(err)
	}
	o.PrepareOnly = false
	r, err := Run(t.Context(), o)
	if !errors.Is(err, bench.ErrDifferent) || !strings.Contains(r.Notes[0], "differences") || generated != 1 {
		t.Errorf("generated %d times; got %v, %+v", generated, err, r)
	}
}

func TestBadInputIsRefusedBeforeGenerating(t *testing.T) {
	dir := pgtest.DiskDir(t)
	for flags, want := range map[string]string{
		"--set no_such_setting=1":                      "no_such_setting",
		"--flag io-method=pigeon":                      "pigeon",
		"--scale 20000 --repeat 99":                    "disk space",
		"--pg-bin /nonexistent":                        "no PostgreSQL server",
		"--volume gp3":                                 "capped volume needs",
		"--volume 3000":                                "6000,250MB",
		"--html /nonexistent/x":                        "--html",
		"--restore-delay 1s":                           "--workload archive",
		"--contenders tuned --flag jobs=1":             "--flag needs",
		"--contenders pgahead --set work_mem=1MB,2MB":  "several values",
		"--contenders pgahead --set no_such_setting=1": "no_such_setting",
		"--workload shop --five-indexes":               "pgbench's tables",
		"--contenders in-place":                        "no contender",
	} {
		out := pgtest.Pgahead(t, once(dir, strings.Fields(flags)...)...)
		if left, _ := os.ReadDir(dir); out.Status != 2 || !strings.Contains(out.Stderr, want) || len(left) > 0 {
			t.Errorf("%s: %+v, and left %v", flags, out, left)
		}
	}
}

func TestInterruptCleansUp(t *testing.T) {
	dir := pgtest.DiskDir(t)
	cmd := pgtest.Command(t, once(dir, "--contenders", "default", "--runs", "100")...)
	if volume.Check() == nil {
		cmd.Args, cmd.SysProcAttr = append(cmd.Args, "--volume", "gp3"), nil
	}
	stderr, _ := cmd.StderrPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	var said []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if said = append(said, lines.Text()); strings.Contains(lines.Text(), "round 2 ") {
			_ = cmd.Process.Signal(syscall.SIGINT)
		}
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 3 || !slices.Contains(said, "pgahead: error: interrupted before the work was done") {
		t.Errorf("%v: %q", cmd.ProcessState, said)
	}
	mounts, _ := os.ReadFile("/proc/self/mounts")
	if left, _ := filepath.Glob(filepath.Join(dir, "pgahead-bench-*")); len(left) > 0 || strings.Contains(string(mounts), dir) {
		t.Errorf("left %v or a mount", left)
	}
}
