package tune

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
)

// A point is one load, and the setting's value that it stands for.
type point struct {
	value   int
	label   string
	load    disk.Load
	samples []float64 // bytes a second
}

func (p *point) rate() report.Estimate { return report.Summarize(p.samples) }

func (p *point) iops() float64 { return p.rate().Mean / float64(p.load.Size) }

// describe gives the measurement in the unit that suits it.
func (p *point) describe() string {
	if p.load.Order == disk.Random {
		return fmt.Sprintf("%s IOPS %s", units.Number(int64(p.iops())), p.label)
	}
	return fmt.Sprintf("%s %s", report.Rate.Text(p.rate().Mean), p.label)
}

// A series is points in ascending order of value.
type series []*point

func (s series) at(value int) *point {
	return s[slices.IndexFunc(s, func(p *point) bool { return p.value == value })]
}

func (s series) last() *point { return s[len(s)-1] }

func (s series) fastest() *point {
	return slices.MaxFunc(s, func(a, b *point) int { return cmp.Compare(a.rate().Mean, b.rate().Mean) })
}

// measurements holds the samples of every load.
type measurements struct {
	depths series // random pages, by reads in flight
	halved *point // the deepest of those with reads of half the size
	sizes  series // a scan, by kB in a read

	// The kernel's read-ahead is not ours to change. Each of windows does what
	// it would at that many kB: keep two such windows in flight.
	present *point // a scan by pages under the present read-ahead
	windows series

	// Random pages through the page cache, as each io_method reads them. Empty before 18.
	workers      series
	advice, ring *point // ring is nil if the server cannot use it
}

func newMeasurements(s *server) *measurements {
	v := new(measurements)
	_, maintenance := s.concurrencyDefaults()
	for _, depth := range sorted(1, 4, maintenance, 32, 64, depthOf(s.now.effective), depthOf(s.now.maintenance)) {
		v.depths = append(v.depths, &point{value: depth, label: fmt.Sprintf("at depth %d", depth), load: direct(disk.Random, page.Size, depth)})
	}
	v.halved = &point{label: "with 4 kB reads at depth 64", load: direct(disk.Random, page.Size/2, 64)}
	for _, kB := range sorted(128, 256, 512, 1024, s.now.readKB()) {
		v.sizes = append(v.sizes, &point{value: kB, label: "with reads of " + report.Bytes.Text(kB<<10), load: direct(disk.Forward, kB<<10, 8)})
	}
	v.present = &point{value: s.readAheadKB, label: "with the present read-ahead", load: disk.Load{Cache: disk.Cold, Order: disk.Forward, Size: page.Size, Depth: 1}}
	for _, kB := range []int{256, 1024, 4096} {
		size := min(kB, 1024)
		v.windows = append(v.windows, &point{value: kB, label: "with windows of " + report.Bytes.Text(kB<<10), load: direct(disk.Forward, size<<10, 2*kB/size)})
	}
	if s.major < 18 {
		return v
	}
	for _, n := range sorted(defaultWorkers, defaultMaxWorkers, 32, s.now.workers) {
		v.workers = append(v.workers, &point{value: n, label: fmt.Sprintf("with %d workers", n), load: scattered(disk.Threads, n)})
	}
	v.advice = &point{label: "with sync", load: scattered(disk.Advice, 32)}
	if s.noRing == nil {
		v.ring = &point{label: "with io_uring", load: scattered(disk.Async, 32)}
	}
	return v
}

// sorted drops repeats too, since a value that is set may be a usual one.
func sorted(values ...int) []int { return slices.Compact(slices.Sorted(slices.Values(values))) }

// depthOf is the reads in flight under a concurrency setting, of which 0 means no prefetching.
func depthOf(concurrency int) int { return max(concurrency, 1) }

func direct(order disk.Order, size, depth int) disk.Load {
	return disk.Load{Cache: disk.Direct, Order: order, Size: size, Depth: depth, Driver: disk.Async}
}

func scattered(driver disk.Driver, depth int) disk.Load {
	return disk.Load{Cache: disk.Cold, Order: disk.Random, Size: page.Size, Depth: depth, Driver: driver}
}

// A group is the points of one table.
type group struct {
	name, title string
	points      series
}

func (v *measurements) groups() []group {
	groups := []group{
		{"depth", "Random direct reads of 8 kB", append(slices.Clone(v.depths), v.halved)},
		{"method", "Random reads of 8 kB through the page cache", append(slices.Clone(v.workers), v.advice, v.ring)},
		{"size", "Sequential direct reads, 8 in flight", v.sizes},
		{"read_ahead", "A scan by pages, and larger read-ahead imitated by direct reads", append(series{v.present}, v.windows...)},
	}
	for i := range groups {
		groups[i].points = slices.DeleteFunc(groups[i].points, func(p *point) bool { return p == nil })
	}
	return slices.DeleteFunc(groups, func(g group) bool { return len(g.points) == 0 })
}

// measure takes every point once a round, in alternating order, until the deadline.
func (v *measurements) measure(ctx context.Context, file *disk.File, deadline time.Time, progress func(string)) error {
	var points series
	for _, g := range v.groups() {
		points = append(points, g.points...)
	}
	const trialTime = 275 * time.Millisecond
	rounds := min(max(int(time.Until(deadline)/trialTime)/len(points), 3), 20)
	for round := range rounds {
		progress(fmt.Sprintf("measuring, round %d of %d", round+1, rounds))
		for i, p := range points {
			lead, window := divide(time.Until(deadline) / time.Duration((rounds-round)*len(points)-i))
			result, err := file.Measure(ctx, p.load, lead, window)
			if err != nil {
				return err
			}
			p.samples = append(p.samples, result.BytesPerSecond)
		}
		slices.Reverse(points)
	}
	return nil
}

// divide splits a trial's time into a lead, which spends any saved-up quota, and
// the window that counts. Linux grants a quota in slices of up to 100 ms, and a
// window of whole slices sees the true rate wherever it starts.
func divide(trial time.Duration) (lead, window time.Duration) {
	const slice = 100 * time.Millisecond
	trial = max(trial, 5*time.Millisecond)
	if window = trial * 3 / 4; window > slice {
		window = window.Truncate(slice)
	}
	return trial - window, window
}
