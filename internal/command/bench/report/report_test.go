package report

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestIntervalsMatchTheTables(t *testing.T) {
	a, b := Summarize([]float64{1, 2, 3}), Summarize([]float64{4, 5, 6})
	for _, c := range []struct{ got, want float64 }{
		{a.CI95, 4.303 / math.Sqrt(3)},
		{Difference(a, b).CI95, 2.776 * math.Sqrt(2.0/3)},
		{Summarize([]float64{7, 7}).CI95, 0},
	} {
		if !(math.Abs(c.got-c.want) < 1e-3) {
			t.Errorf("half-width %v, want %v", c.got, c.want)
		}
	}
	if one := Summarize([]float64{1}); one.Excludes(100) {
		t.Error("one sample excludes a value")
	}
}

func TestRatioCoversTheTruth(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	sample := func(mean, deviation float64) Estimate {
		xs := make([]float64, 5)
		for i := range xs {
			xs[i] = mean + deviation*random.NormFloat64()
		}
		return Summarize(xs)
	}
	misses := 0
	for range 2000 {
		if Ratio(sample(10, 1), sample(4, 0.2)).Excludes(2.5) {
			misses++
		}
	}
	if misses < 60 || misses > 140 {
		t.Errorf("%d of 2000 intervals miss, want about 100", misses)
	}
}

func TestFormats(t *testing.T) {
	for _, c := range []struct {
		format Format
		value  any
		want   string
	}{
		{Plain, 1234567, "1,234,567"},
		{Plain, -123456.7, "-123,457"},
		{Plain, nil, "-"},
		{Plain, math.NaN(), "-"},
		{Seconds, Estimate{Mean: 6.234, CI95: 0.31}, "6.23 ± 0.31 s"},
		{Seconds, 0.0125, "12.5 ms"},
		{Bytes, uint32(8192), "8 kB"},
		{Bytes, 3 << 29, "1.50 GB"},
		{Rate, 125 << 20, "125 MB/s"},
		{Factor, 2.5, "2.50x"},
		{Percent, 0.25, "25.0%"},
	} {
		if got := c.format.Text(c.value); got != c.want {
			t.Errorf("%v: got %q, want %q", c.value, got, c.want)
		}
	}
}

func example(name string) *Report {
	r := &Report{Title: name, Command: name, Machine: Machine{Storage: name}, Notes: []string{name}}
	t := r.AddTable(name, Column{Key: "name", Title: "Name"}, Column{Key: "hidden"}, Column{Key: "seconds", Title: "Time", Format: Seconds})
	t.Add(name, "unseen", Summarize([]float64{1, 2, 3}))
	t.Add("once", math.NaN(), Summarize([]float64{12}))
	t.Charts = []Chart{{X: "name", Y: "seconds"}, {X: "name", Y: "seconds", Series: "name", Lines: true}}
	return r
}

func TestNamesStayText(t *testing.T) {
	var page, text strings.Builder
	r := example("</text><script>\x1b[2J")
	if err := r.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(page.String(), "<script") || strings.Count(page.String(), "<svg") != 2 {
		t.Errorf("want two charts and no script in\n%s", &page)
	}
	if err := r.WriteText(&text); err != nil || strings.Contains(text.String(), "\x1b") {
		t.Errorf("%q, %v", &text, err)
	}
}

func TestTextAndJSON(t *testing.T) {
	var text strings.Builder
	if err := example("a").WriteText(&text); err != nil {
		t.Fatal(err)
	}
	if want := "  Name           Time\n  a     2.00 ± 2.48 s\n  once         12.0 s\n"; !strings.Contains(text.String(), want) {
		t.Errorf("got\n%s\nwant\n%s", &text, want)
	}
	data, err := json.Marshal(example("a"))
	if want := `{"hidden":null,"name":"once","seconds":{"ci95":null,"mean":12,"samples":[12]},"table":"a"}]`; err != nil || !strings.Contains(string(data), want) {
		t.Errorf("got %s, %v; want %s in it", data, err, want)
	}
}
