package aio

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestLowerCombineLimitHolds(t *testing.T) {
	for _, c := range []struct{ limit, most, want int }{
		{0, 0, defaultCombineLimit},
		{0, 16 * block, 16 * block},
		{128 * block, 0, 128 * block},
		{128 * block, 32 * block, 32 * block},
		{block, 32 * block, block},
		{block + 5000, 0, block},
	} {
		if got := start(t, Config{CombineLimit: c.limit, MaxCombineLimit: c.most}).CombineLimit(); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestBadConfig(t *testing.T) {
	for _, c := range []Config{
		{Method: 9}, {Direct: -1}, {CombineLimit: 4096}, {MaxCombineLimit: 2 << 20}, {Concurrency: 1001}, {Concurrency: -2},
		{Workers: -1}, {QueueSize: 1 << 30}, {MaxIOPS: -1}, {MaxBandwidth: -1},
	} {
		if _, err := New(c); err == nil {
			t.Errorf("%+v was accepted", c)
		}
	}
}

func TestNames(t *testing.T) {
	var m Method
	var d Direct
	if m.UnmarshalText([]byte("IO_uring")) != nil || d.UnmarshalText([]byte("off")) != nil || m != IOUring || d != DirectOff {
		t.Errorf("parsed %v and %v", m, d)
	}
	if got := fmt.Sprintf("%s %s %v", must(m.MarshalText()), must(d.MarshalText()), Method(7)); got != "io_uring off invalid(7)" {
		t.Error(got)
	}
	if m.UnmarshalText([]byte("uring")) == nil || d.UnmarshalText(nil) == nil {
		t.Error("an unknown name was accepted")
	}
}

func TestRuns(t *testing.T) {
	for _, c := range []struct {
		blocks     []uint32
		limit, gap int
		segment    uint32
		want       string
	}{
		{nil, 4, 0, 0, "[]"},
		{[]uint32{0, 1, 2, 3, 4, 6}, 4, 0, 0, "[[0 1 2 3] [4] [6]]"},
		{[]uint32{0, 2, 5, 7, 9}, 4, 1, 0, "[[0 2] [5 7] [9]]"},
		{[]uint32{6, 7, 8, 9, 17}, 16, 9, 8, "[[6 7] [8 9] [17]]"},
		{[]uint32{3, 3, 4, 4}, 1, 0, 0, "[[3 3] [4 4]]"},
		{[]uint32{0, 1<<32 - 2, 1<<32 - 1}, 8, 0, 1 << 17, "[[0] [4294967294 4294967295]]"},
	} {
		var runs [][]uint32
		for i, j := range Runs(c.blocks, c.limit, c.gap, c.segment) {
			runs = append(runs, c.blocks[i:j])
		}
		if got := fmt.Sprint(runs); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestThrottleKeepsToTheTighterCap(t *testing.T) {
	now, th := time.Unix(1000, 0), newThrottle(100, 1<<20)
	got := []time.Duration{
		th.reserve(now, 2, 100),                  // within the burst
		th.reserve(now, 10, 100),                 // bound by IOPS
		th.reserve(now, 1, 1<<19),                // bound by bandwidth
		th.reserve(now.Add(time.Hour), 100, 100), // idling earns no more than the burst
	}
	want := []time.Duration{0, 100 * time.Millisecond, 600 * time.Millisecond, time.Second - burst}
	if !slices.Equal(got, want) {
		t.Errorf("delays are %v, want %v", got, want)
	}
}
