package disk

import (
	"os"
	"slices"
	"testing"
	"time"
)

func TestColdLoadVisitsEachPlaceOnce(t *testing.T) {
	for _, slots := range []int64{1, 2, 7, 64, 1000} {
		for _, order := range []Order{Forward, Backward, Random} {
			tr := &trial{Load: Load{Cache: Cold, Order: order, Size: 1}, slots: slots, first: slots / 3}
			var offsets []int64
			steps := map[int64]int64{}
			for offset, ok := tr.next(); ok; offset, ok = tr.next() {
				if len(offsets) > 0 {
					steps[offset-offsets[len(offsets)-1]]++
				}
				offsets = append(offsets, offset)
			}
			slices.Sort(offsets)
			if n := int64(len(slices.Compact(offsets))); n != slots || offsets[0] != 0 || offsets[n-1] != slots-1 {
				t.Errorf("%s visited %d of %d places", order, n, slots)
			}
			if ok := map[Order]bool{Forward: steps[1] == 998, Backward: steps[-1] == 998, Random: len(steps) > 500}; slots == 1000 && !ok[order] {
				t.Errorf("%s took these steps: %v", order, steps)
			}
		}
	}
}

func TestEveryDriverReadsANamelessFile(t *testing.T) {
	dir := t.TempDir()
	f, err := Create(dir, false)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := f.Fill(t.Context(), 2*LargestRead+1, 0); err != nil || f.Size() != 2*LargestRead {
		t.Fatalf("filled %d bytes: %v", f.Size(), err)
	}
	if names, _ := os.ReadDir(dir); len(names) > 0 {
		t.Errorf("%s has a name", names[0])
	}
	for _, cache := range []Cache{Cached, Cold, Direct} {
		for _, driver := range []Driver{Threads, Async, Advice} {
			l := Load{cache, Random, 8192, 4, driver}
			if r, err := f.Measure(t.Context(), l, time.Millisecond, 5*time.Millisecond); err != nil || r.ReadsPerSecond <= 0 || r.BytesPerSecond != 8192*r.ReadsPerSecond {
				t.Errorf("%+v: %+v, %v", l, r, err)
			}
		}
	}
}
