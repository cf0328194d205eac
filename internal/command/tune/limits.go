package tune

import (
	"math"
	"slices"
)

// Limits are the most that the volume gave.
type Limits struct {
	IOPS, Bandwidth Limit
}

// A Limit is a ceiling. It is a cap if it stayed put when the size and depth of
// the reads changed, as a quota does and a device that is merely busy does not.
type Limit struct {
	PerSecond float64
	Capped    bool
}

// steadiness is how far, as a fraction, the rates under a cap lie from their median.
const steadiness = 0.05

func (v *measurements) limits() Limits {
	deep := append(v.depths.between(9, 64), v.halved)
	large := append(v.sizes.between(255, math.MaxInt), v.windows.last())
	l := Limits{IOPS: Limit{PerSecond: v.depths.fastest().iops()}, Bandwidth: Limit{PerSecond: large.fastest().rate().Mean}}
	l.IOPS.findCap(deep, func(p *point) float64 { return float64(p.load.Size) })
	l.Bandwidth.findCap(large, func(*point) float64 { return 1 })
	return l
}

// findCap judges loads that should each saturate the volume. unit gives the bytes that count as one.
func (l *Limit) findCap(loads series, unit func(*point) float64) {
	var all []float64
	for _, p := range loads {
		for _, s := range p.samples {
			all = append(all, s/unit(p))
		}
	}
	median := medianOf(all)
	// Somebody else's I/O can pull a few samples down, and quota saved up during a
	// stall can push one up. But every load must reach a cap, and none can stay above it.
	for _, p := range loads {
		if slices.Max(p.samples)/unit(p) < median*(1-steadiness) || medianOf(p.samples)/unit(p) > median*(1+2*steadiness) {
			return
		}
	}
	steady := slices.DeleteFunc(slices.Clone(all), func(x float64) bool { return math.Abs(x/median-1) > steadiness })
	if 3*len(steady) >= 2*len(all) {
		*l = Limit{median, true}
	}
}

func medianOf(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
