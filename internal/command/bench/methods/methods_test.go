package methods

import (
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func options(t *testing.T, major int) bench.Options {
	return bench.Options{PGBin: []string{pgtest.Major(t, major).Bin}, Dir: pgtest.DiskDir(t), Runs: 1, NoWarmUp: true}
}

func TestEveryExperiment(t *testing.T) {
	t.Parallel()
	o := Options{Options: options(t, 19), Bytes: 16 << 20, Caches: []disk.Cache{disk.Direct}, Scans: []int{3}, Workers: []int{2}, QueueSizes: []int{1}}
	r, err := Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	var rows []int
	for _, table := range r.Tables {
		rows = append(rows, len(table.Rows))
		for _, row := range table.Rows {
			cell := func(key string) any {
				return row[slices.IndexFunc(table.Columns, func(c report.Column) bool { return c.Key == key })]
			}
			if cell("bytes_per_second").(report.Estimate).Mean <= 0 {
				t.Errorf("%s: %v", table.Title, row)
			}
			if wakeups, ok := cell("worker_wakeups_per_gb").(report.Estimate); ok && cell("method") != "io_uring" && (wakeups.Mean > 0) != (cell("method") == "worker") {
				t.Errorf("%s: workers woke %v times in %v", table.Title, wakeups.Mean, row)
			}
		}
	}
	withoutRing := strings.Count(strings.Join(r.Notes, ""), "not measured with io_uring")
	if !slices.Equal(rows, []int{6 - withoutRing, 3, 4, 4}) || runtime.GOOS == "linux" && withoutRing > 1 {
		t.Errorf("the tables have %v rows; notes: %q", rows, r.Notes)
	}
	if err := r.WriteHTML(io.Discard); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(o.Dir); len(left) > 0 {
		t.Errorf("%s was left behind", left[0])
	}
}

func TestEveryContenderVerifiesChecksums(t *testing.T) {
	t.Parallel()
	lab, err := bench.Open(t.Context(), options(t, 18), bench.Needs{Server: true})
	if err != nil {
		t.Fatal(err)
	}
	defer lab.Close()
	d, err := load(t.Context(), lab, 16<<20)
	if err != nil {
		t.Fatal(err)
	}
	content, _ := os.ReadFile(d.paths[7])
	content[len(content)-1] ^= 1
	if err := os.WriteFile(d.paths[7], content, 0o600); err != nil {
		t.Fatal(err)
	}
	r := &runner{lab: lab, data: d}
	for _, c := range []contender{{}, {scalar: true}, {inWorker: true}, {server: &lab.Installs[0]}} {
		c.method, c.scans = aio.Worker, 2
		if _, err := r.trial(t.Context(), c, disk.Cached); err == nil || !strings.Contains(err.Error(), "block 63") {
			t.Errorf("%+v gave %v", c, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, o := range []Options{{Options: options(t, 18), Bytes: 1 << 50}, {Options: bench.Options{PGBin: []string{t.TempDir()}}}} {
		if _, err := Run(t.Context(), o); !errors.As(err, new(bench.Refusal)) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}
