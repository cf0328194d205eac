package blocksize

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestEveryCombinationIsMeasured(t *testing.T) {
	dir := t.TempDir()
	r, err := Run(t.Context(), Options{Options: bench.Options{Dir: dir, Runs: 2, NoWarmUp: true},
		FileBytes: 16 << 20, Duration: 2 * time.Millisecond, Sizes: []int64{4 << 10, 8 << 20}, Depths: []int{1, 8}, DepthSizes: []int64{8 << 10}})
	if err != nil || len(r.Tables) != 4 {
		t.Fatalf("%+v, %v", r, err)
	}
	for _, table := range r.Tables {
		if len(table.Rows) != 6 {
			t.Errorf("%s has %d rows", table.Title, len(table.Rows))
		}
		for _, row := range table.Rows {
			if rate := row[5].(report.Estimate); len(rate.Samples) != 2 || rate.Mean <= 0 {
				t.Errorf("%s: %v", table.Title, row)
			}
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%s was left behind", left[0])
	}
}

func TestRefusals(t *testing.T) {
	for _, o := range []Options{{Sizes: []int64{5000}}, {Sizes: []int64{16 << 20}}, {DepthSizes: []int64{2 << 20}}, {FileBytes: 1 << 60}, {Duration: -1}} {
		if _, err := Run(t.Context(), o); !errors.As(err, new(bench.Refusal)) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

func TestFioRepeatsEachDirectLoad(t *testing.T) {
	o := Options{Options: bench.Options{Dir: pgtest.DiskDir(t), Runs: 1, NoWarmUp: true}, Fio: true, Caches: []disk.Cache{disk.Direct},
		FileBytes: 16 << 20, Duration: 20 * time.Millisecond, Sizes: []int64{8 << 10}, Depths: []int{4}, DepthSizes: []int64{8 << 10}}
	pgtest.Program(t, "fio")
	r, err := Run(t.Context(), o)
	if err != nil || len(r.Tables) != 2 {
		t.Fatalf("%+v, %v", r, err)
	}
	for _, table := range r.Tables {
		for _, row := range table.Rows {
			if ours, fio, ratio := row[5].(report.Estimate), row[8].(report.Estimate), row[9].(report.Estimate); fio.Mean <= 0 || ratio.Mean != ours.Mean/fio.Mean {
				t.Errorf("%s: %v", table.Title, row)
			}
		}
	}
	t.Setenv("PATH", t.TempDir())
	if _, err := Run(t.Context(), o); !errors.As(err, new(bench.Refusal)) {
		t.Errorf("without fio: %v", err)
	}
}
