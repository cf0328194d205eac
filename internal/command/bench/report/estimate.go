package report

import (
	"encoding/json"
	"math"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// An Estimate is a mean and the half-width of its 95% confidence interval.
type Estimate struct {
	Samples []float64 // nil for a difference or a ratio
	Mean    float64
	CI95    float64 // NaN if there are too few samples to tell
}

// Summarize estimates the mean of what was sampled, by Student's t.
func Summarize(samples []float64) Estimate {
	e := Estimate{Samples: samples, Mean: stat.Mean(samples, nil)}
	e.CI95 = halfWidth(term{e.variance(), len(samples)})
	return e
}

// SummarizeBy is [Summarize] of one figure from each trial.
func SummarizeBy[T any](trials []T, figure func(T) float64) Estimate {
	samples := make([]float64, len(trials))
	for i, t := range trials {
		samples[i] = figure(t)
	}
	return Summarize(samples)
}

// Difference estimates a - b from their samples, by Welch's method.
func Difference(a, b Estimate) Estimate {
	return Estimate{
		Mean: a.Mean - b.Mean,
		CI95: halfWidth(term{a.variance(), len(a.Samples)}, term{b.variance(), len(b.Samples)}),
	}
}

// Ratio estimates a / b from their samples. The interval is a first-order
// approximation, good while b's own is small beside its mean.
func Ratio(a, b Estimate) Estimate {
	r, b2 := a.Mean/b.Mean, b.Mean*b.Mean
	return Estimate{
		Mean: r,
		CI95: halfWidth(term{a.variance() / b2, len(a.Samples)}, term{b.variance() * r * r / b2, len(b.Samples)}),
	}
}

// Excludes reports whether x lies outside the interval. A difference is more
// than noise if it excludes 0, and a ratio if it excludes 1.
func (e Estimate) Excludes(x float64) bool { return math.Abs(e.Mean-x) > e.CI95 }

// variance returns the variance of the mean.
func (e Estimate) variance() float64 { return stat.Variance(e.Samples, nil) / float64(len(e.Samples)) }

// A term is the variance that a set of n samples adds to an estimate.
type term struct {
	variance float64
	n        int
}

func halfWidth(terms ...term) float64 {
	var total, spread float64
	for _, t := range terms {
		if t.n < 2 {
			return math.NaN()
		}
		total += t.variance
		spread += t.variance * t.variance / float64(t.n-1)
	}
	if total == 0 || !finite(total) {
		return total
	}
	return math.Sqrt(total) * distuv.StudentsT{Sigma: 1, Nu: total * total / spread}.Quantile(0.975)
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// orNull returns x, or nil where JSON has no such number.
func orNull(x float64) any {
	if !finite(x) {
		return nil
	}
	return x
}

// MarshalJSON writes samples, mean and ci95, with null for what is unknown.
func (e Estimate) MarshalJSON() ([]byte, error) {
	object := map[string]any{"mean": orNull(e.Mean), "ci95": orNull(e.CI95)}
	if e.Samples != nil {
		samples := make([]any, len(e.Samples))
		for i, x := range e.Samples {
			samples[i] = orNull(x)
		}
		object["samples"] = samples
	}
	return json.Marshal(object)
}
