package indexbench

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestLayouts(t *testing.T) {
	keys := func(l Layout) []int { return slices.Collect(table{l, 1}.rows()) }
	sorted := slices.Sorted(slices.Values(keys(Scattered)))
	for _, layout := range []Layout{Jittered, Reversed} {
		got, moved := keys(layout), 0
		if layout == Reversed {
			slices.Reverse(got)
		}
		for row, key := range got {
			if key < sorted[max(row-2*jitter, 0)] || key > sorted[min(row+2*jitter, len(sorted)-1)] {
				t.Fatalf("%s: row %d has key %d", layout, row, key)
			} else if key != sorted[row] {
				moved++
			}
		}
		if slices.Sort(got); moved < keysPerScale || !slices.Equal(got, sorted) {
			t.Errorf("%s: %d rows moved, or its keys are not those of the scattered table", layout, moved)
		}
	}
	if len(sorted) != keysPerScale*rowsPerKey || slices.IsSorted(keys(Scattered)) {
		t.Error("the scattered table has the wrong size, or is in order")
	}
}

func TestRun(t *testing.T) {
	o := Options{
		Options: bench.Options{Dir: pgtest.DiskDir(t), Runs: 1, NoWarmUp: true, Binary: pgtest.Binary(t)},
		Layouts: []Layout{Reversed}, Scales: []int{1}, Modes: []Mode{Direct, Cached}, Limits: []int{1},
	}
	r, err := Run(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	text, err := json.Marshal(r)
	var got struct {
		Results []struct {
			Name        string
			Limit, Rows int
			Pages       int `json:"pages_read"`
			Reads       int
		}
		Memory []struct {
			Rows int
			Peak int `json:"peak_memory_bytes"`
		}
	}
	if err := errors.Join(err, json.Unmarshal(text, &got), r.WriteHTML(io.Discard)); err != nil {
		t.Fatal(err)
	}
	if len(got.Results) != 3*(2*2+1) || len(got.Memory) != 2 || got.Memory[1].Rows != 100000 || got.Memory[1].Peak == 0 {
		t.Fatalf("%+v", got)
	}
	for _, row := range got.Results {
		switch {
		case row.Limit == 1 && (row.Rows != 1 || row.Pages > 5+4),
			row.Limit == 0 && row.Rows != 327*rowsPerKey,
			row.Limit == 0 && row.Name == "pgahead" && row.Reads*8 > row.Pages,
			row.Name == "pgahead, no prefetch" && row.Reads != row.Pages:
			t.Errorf("%+v", row)
		}
	}

	// A contender with other rows fails the run, on the table that was kept.
	o.Binary = filepath.Join(t.TempDir(), "wrong")
	if err := os.WriteFile(o.Binary, []byte("#!/bin/sh\necho 1\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	if _, err := Run(t.Context(), o); !errors.Is(err, bench.ErrDifferent) {
		t.Errorf("got %v, want ErrDifferent", err)
	}
}
