package tune

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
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

// raise chooses between a default and the larger values up to most.
func (s series) raise(byDefault, most int) choice {
	return choose(s.at(byDefault), s.between(byDefault, most))
}

func advise(s *server, v *measurements, limits Limits) (list []Advice) {
	if s.major >= 18 {
		list = adviseMethod(s, v)
	}
	if s.major >= 17 {
		list = append(list, adviseCombining(s, v)...)
	}
	effective, maintenance := s.concurrencyDefaults()
	list = append(list,
		adviseConcurrency(s, v, "effective_io_concurrency", effective),
		adviseConcurrency(s, v, "maintenance_io_concurrency", maintenance),
		advisePrefetch(s, v, limits))
	return append(list, adviseReadAhead(s, v))
}

func adviseMethod(s *server, v *measurements) []Advice {
	setting, byDefault := s.workersSetting()
	workers := v.workers.raise(byDefault, math.MaxInt)
	method := Advice{Name: "io_method", Value: "worker", Current: s.current("io_method", "worker"), Applies: Restart}
	if v.ring == nil {
		method.Reason = fmt.Sprintf("Random reads: %s. io_uring is not offered: %v.", workers.describe(), s.noRing)
	} else {
		c := choose(v.workers.fastest(), series{v.ring})
		if method.Reason, method.Noisy = "Random reads: "+c.reason, c.noisy; c.point == v.ring {
			method.Value = "io_uring"
			method.Reason += " The server's own sandbox and limits must allow io_uring too."
		}
	}
	method.Reason += fmt.Sprintf(" It was %s, but that cannot read ahead for a scan or verify pages on another core.", v.advice.describe())
	reason := "Random reads: " + workers.reason
	if method.Value != "worker" {
		reason += " It matters only under io_method = worker."
	}
	return []Advice{method, {setting, strconv.Itoa(workers.value), s.current(setting, strconv.Itoa(byDefault)), Reload, reason, workers.noisy}}
}

func adviseCombining(s *server, v *measurements) []Advice {
	most := 1024
	if s.major == 17 {
		most = 256
	}
	c := v.sizes.raise(defaultCombineKB, most)
	value, usual := fmt.Sprintf("%dkB", c.value), fmt.Sprintf("%dkB", defaultCombineKB)
	list := []Advice{{"io_combine_limit", value, s.current("io_combine_limit", usual), Reload, "Sequential reads: " + c.reason, c.noisy}}
	if s.major >= 18 {
		reason := fmt.Sprintf("It silently caps io_combine_limit, so it must allow what gave %s.", c.describe())
		list = append(list, Advice{"io_max_combine_limit", value, s.current("io_max_combine_limit", usual), Restart, reason, c.noisy})
	}
	return list
}

func adviseConcurrency(s *server, v *measurements, name string, byDefault int) Advice {
	c := v.depths.raise(byDefault, math.MaxInt)
	return Advice{name, strconv.Itoa(c.value), s.current(name, strconv.Itoa(byDefault)), Reload, "Random reads: " + c.reason, c.noisy}
}

// advisePrefetch weighs what prefetching gains against what it wastes. With
// full_page_writes on, the WAL brings an image of each page that it changes, and
// the prefetcher still reads many of those pages.
func advisePrefetch(s *server, v *measurements, limits Limits) Advice {
	// tolerableWaste is how many times the cost of reading an image from the WAL a needless read may cost.
	const tolerableWaste = 3
	a := Advice{Name: "recovery_prefetch", Value: "try", Current: s.current("recovery_prefetch", "try"), Applies: Reload}
	overlap := fmt.Sprintf("%s against %s", v.depths.fastest().describe(), v.depths[0].describe())
	waste := limits.Bandwidth.PerSecond / page.Size / limits.IOPS.PerSecond
	const images = "With full_page_writes on, crash recovery gets its pages from the WAL, yet the prefetcher reads many of them"
	const standby = " A standby whose working set does not fit in memory may still gain from try."
	switch {
	case !s.fullPageWrites:
		a.Reason = fmt.Sprintf("With full_page_writes off, recovery reads every page that it changes, and prefetching overlaps those reads: %s.", overlap)
	case limits.IOPS.Capped:
		a.Value, a.Reason = "off", fmt.Sprintf("%s, out of a cap of %s IOPS.%s", images, units.Number(int64(limits.IOPS.PerSecond)), standby)
	case waste > tolerableWaste:
		a.Value, a.Reason = "off", fmt.Sprintf("%s. At %s IOPS each such read takes %.1f times as long as reading the image.%s", images, units.Number(int64(limits.IOPS.PerSecond)), waste, standby)
	default:
		a.Reason = fmt.Sprintf("%s. Here such a read costs little, %.1f times as much as reading the image, and needed reads overlap: %s.", images, waste, overlap)
	}
	return a
}

func adviseReadAhead(s *server, v *measurements) Advice {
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
		a.Reason += fmt.Sprintf(" The larger setting was imitated, not tried. As root: blockdev --setra %d /dev/%s, which holds for files opened afterwards and until the next boot.", 2*c.value, s.device)
	}
	return a
}
