package tune

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/units"
)

// Applies says what makes a setting take effect.
type Applies string

// The ways.
const (
	Reload  Applies = "reload"
	Restart Applies = "restart"
	Kernel  Applies = "kernel" // it is the device's setting and not the server's
)

// Advice is one recommended value.
type Advice struct {
	Name, Value string
	Current     string
	Applies     Applies
	Reason      string // whole sentences, with the measurement
	Noisy       bool   // another value looked better, but not beyond doubt
}

// Changes reports whether the value differs from the one that is set.
func (a Advice) Changes() bool { return a.Value != a.Current && a.Current != "unknown" }

const (
	defaultWorkers    = 3 // io_workers
	defaultMaxWorkers = 8 // io_max_workers
	defaultCombineKB  = 128

	// worthwhile is the least gain for which a setting is changed.
	worthwhile = 1.1
)

// A choice is the outcome of comparing a baseline with alternatives.
type choice struct {
	*point
	reason string
	noisy  bool
}

// choose takes the first candidate that is surely and usefully faster than base
// and nearly as fast as the best such one. Failing that it keeps base.
func choose(base *point, candidates series) choice {
	faster := slices.DeleteFunc(slices.Clone(candidates), func(p *point) bool { return p.rate().Mean < worthwhile*base.rate().Mean })
	sure := slices.DeleteFunc(slices.Clone(faster), func(p *point) bool { return !report.Difference(p.rate(), base.rate()).Excludes(0) })
	switch {
	case len(sure) > 0:
		best := sure.fastest().rate().Mean
		p := sure[slices.IndexFunc(sure, func(p *point) bool { return worthwhile*p.rate().Mean >= best })]
		return choice{p, fmt.Sprintf("%s, against %s.", p.describe(), base.describe()), false}
	case len(faster) > 0:
		return choice{base, fmt.Sprintf("%s. Noise hides whether %s is really more; a longer --duration may tell.", base.describe(), faster.fastest().describe()), true}
	case len(candidates) > 0:
		return choice{base, fmt.Sprintf("%s; the best alternative, %s, is not 10%% more.", base.describe(), candidates.fastest().describe()), false}
	}
	return choice{base, base.describe() + ".", false}
}

// between returns the points whose value is over low and at most high.
func (s series) between(low, high int) series {
	return slices.DeleteFunc(slices.Clone(s), func(p *point) bool { return p.value <= low || p.value > high })
}

// improve chooses between a value and all the others.
func (s series) improve(value int) choice {
	base := s.at(value)
	return choose(base, slices.DeleteFunc(slices.Clone(s), func(p *point) bool { return p == base }))
}

// advice returns a number's advice. It is a change only if another point than the one for measured has won.
func (c choice) advice(name string, current, measured int, unit string, applies Applies, what string) Advice {
	a := Advice{Name: name, Current: fmt.Sprint(current, unit), Applies: applies, Reason: what + ": " + c.reason, Noisy: c.noisy}
	if a.Value = a.Current; c.value != measured {
		a.Value = fmt.Sprint(c.value, unit)
	}
	return a
}

// advise returns the changes, and then the settings to keep.
func advise(s *server, v *measurements, limits Limits) (list []Advice) {
	if s.major >= 18 {
		list = adviseMethod(s, v)
	}
	if s.major >= 17 {
		list = append(list, adviseCombining(s, v)...)
	}
	list = append(list,
		adviseConcurrency(v, "effective_io_concurrency", s.now.effective),
		adviseConcurrency(v, "maintenance_io_concurrency", s.now.maintenance),
		advisePrefetch(s, v, limits), adviseReadAhead(s, v, limits))
	changes := slices.DeleteFunc(slices.Clone(list), func(a Advice) bool { return !a.Changes() })
	return append(changes, slices.DeleteFunc(list, Advice.Changes)...)
}

func adviseMethod(s *server, v *measurements) []Advice {
	workers := v.workers.improve(s.now.workers)
	methods := map[string]*point{"worker": v.workers.fastest(), "io_uring": v.ring, "sync": v.advice}
	method := Advice{Name: "io_method", Value: s.now.method, Current: s.now.method, Applies: Restart}
	base := methods[s.now.method]
	others := slices.DeleteFunc(series{methods["worker"], v.ring}, func(p *point) bool { return p == nil || p == base })
	if base == nil {
		method.Reason = fmt.Sprintf("Random reads: %s.", workers.describe())
	} else {
		c := choose(base, others)
		switch method.Reason, method.Noisy = "Random reads: "+c.reason, c.noisy; c.point {
		case base:
		case v.ring:
			method.Value = "io_uring"
			method.Reason += " The server's own sandbox and limits must allow io_uring too."
		default:
			method.Value = "worker"
		}
	}
	if v.ring == nil {
		method.Reason += fmt.Sprintf(" io_uring was not measured: %v.", s.noRing)
	}
	setting, _ := s.workersSetting()
	count := workers.advice(setting, s.now.workers, s.now.workers, "", Reload, "Random reads")
	if method.Value != "worker" {
		count.Value, count.Noisy = count.Current, false
		count.Reason = fmt.Sprintf("It matters only under io_method = worker, which gave %s.", v.workers.at(s.now.workers).describe())
	}
	return []Advice{method, count}
}

func adviseCombining(s *server, v *measurements) []Advice {
	most := 1024
	if s.major == 17 {
		most = 256
	}
	inForce := s.now.readKB()
	c := v.sizes.between(0, max(most, inForce)).improve(inForce)
	list := []Advice{c.advice("io_combine_limit", s.now.combineKB, inForce, "kB", Reload, "Sequential reads")}
	if c.value > inForce && c.value < s.now.combineKB {
		list[0].Value = list[0].Current // only the cap is in the way
	}
	if s.major >= 18 {
		reason := fmt.Sprintf("It silently caps io_combine_limit, so it must allow what gave %s.", c.describe())
		list = append(list, Advice{"io_max_combine_limit", fmt.Sprint(max(c.value, s.now.maxCombineKB), "kB"), fmt.Sprint(s.now.maxCombineKB, "kB"), Restart, reason, false})
	}
	return list
}

func adviseConcurrency(v *measurements, name string, current int) Advice {
	depth := depthOf(current)
	return v.depths.improve(depth).advice(name, current, depth, "", Reload, "Random reads")
}

// advisePrefetch weighs what prefetching gains against what it wastes. With
// full_page_writes on, the WAL brings an image of each page that it changes, and
// the prefetcher still reads many of those pages.
func advisePrefetch(s *server, v *measurements, limits Limits) Advice {
	// tolerableWaste is how many times the cost of reading an image from the WAL a needless read may cost.
	const tolerableWaste = 3
	a := Advice{Name: "recovery_prefetch", Value: s.now.prefetch, Current: s.now.prefetch, Applies: Reload}
	waste := report.Ratio(v.sizes.fastest().rate(), v.depths.fastest().rate())
	iops := units.Number(int64(limits.IOPS.PerSecond))
	const images = "With full_page_writes on, crash recovery gets its pages from the WAL, yet the prefetcher reads many of them"
	const standby = " A standby whose working set does not fit in memory may still gain from try."
	switch {
	case !s.fullPageWrites:
		c := choose(v.depths[0], v.depths[1:])
		a.Reason, a.Noisy = "With full_page_writes off, recovery reads every page that it changes, and prefetching overlaps those reads: "+c.reason, c.noisy
		if a.Current == "off" && c.point != v.depths[0] {
			a.Value = "try"
		}
	case limits.IOPS.Capped:
		a.Value, a.Reason = "off", fmt.Sprintf("%s, out of a cap of %s IOPS.%s", images, iops, standby)
	case waste.Mean > tolerableWaste && waste.Excludes(tolerableWaste):
		a.Value, a.Reason = "off", fmt.Sprintf("%s. At %s IOPS each such read takes %.1f times as long as reading the image.%s", images, iops, waste.Mean, standby)
	case waste.Mean > tolerableWaste:
		a.Reason, a.Noisy = fmt.Sprintf("%s. Noise hides what such a read costs at %s IOPS; a longer --duration may tell.", images, iops), true
	default:
		a.Reason = fmt.Sprintf("%s. At %s IOPS such a read costs little, %.1f times as much as reading the image.", images, iops, waste.Mean)
	}
	return a
}

func adviseReadAhead(s *server, v *measurements, limits Limits) Advice {
	a := Advice{Name: "read_ahead_kb", Applies: Kernel}
	c := choose(v.present, v.windows.between(s.readAheadKB, math.MaxInt))
	a.Reason, a.Noisy = "A scan by pages, as of the WAL: "+c.reason, c.noisy
	if s.readAheadKB < 0 {
		a.Value, a.Current = "unchanged", "unknown"
		a.Reason += " No block device was found under the directory, so its read-ahead is not known."
		return a
	}
	a.Value, a.Current = strconv.Itoa(c.value), strconv.Itoa(s.readAheadKB)
	if c.point != v.present {
		inReads := func(kB int) string {
			return units.Number(int64(math.Ceil(float64(kB<<10) / limits.Bandwidth.PerSecond * limits.IOPS.PerSecond)))
		}
		a.Reason += fmt.Sprintf(" The larger setting was imitated, not tried. Random reads pay for it: when the kernel takes neighbouring ones for a scan, it reads up to %s that nobody wants."+
			" That takes this volume as long as %s random reads, against %s now, and pushes other pages out of memory. Keep the present value if most reads are random."+
			" As root: blockdev --setra %d /dev/%s, which holds for files opened afterwards and until the next boot.",
			report.Bytes.Text(c.value<<10), inReads(c.value), inReads(s.readAheadKB), 2*c.value, s.device)
	}
	return a
}
