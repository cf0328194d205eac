// Package verifybench times pgahead verify and pg_checksums on the same cluster,
// cached and cold, beside what fio gets from the device.
package verifybench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os/exec"
	"slices"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/sys/checksum"
)

// DefaultScale gives a table of 3.75 GB.
const DefaultScale = 240

// Options describe the experiment.
type Options struct {
	bench.Options
	Scales []int        // the table's sizes, in units of 16 MB; DefaultScale if empty
	Caches []disk.Cache // cached or cold; both if empty
}

// Run measures every combination of scale and cache. It returns no report for
// PrepareOnly.
func Run(ctx context.Context, o Options) (_ *report.Report, err error) {
	bench.OrDefault(&o.Scales, DefaultScale)
	bench.OrDefault(&o.Caches, disk.Cached, disk.Cold)
	needs, err := o.needs()
	if err != nil {
		return nil, err
	}
	lab, err := bench.Open(ctx, o.Options, needs)
	if err != nil {
		return nil, err
	}
	defer func() { err = lab.Finish(ctx, err) }()

	e := &experiment{Options: o, lab: lab, report: lab.Report("Verifying a cluster")}
	e.addTable()
	for _, scale := range o.Scales {
		if err := e.atScale(ctx, scale); err != nil {
			return nil, err
		}
	}
	if o.PrepareOnly {
		return nil, nil
	}
	return e.report, nil
}

type experiment struct {
	Options
	lab    *bench.Lab
	report *report.Report
	table  *report.Table
}

func (e *experiment) addTable() {
	e.table = e.report.AddTable("Checking every page",
		report.Column{Key: "case", Title: "Cluster"},
		report.Column{Key: "scale"},
		report.Column{Key: "bytes", Format: report.Bytes},
		report.Column{Key: "cache"},
		report.Column{Key: "read_ahead_kb"},
		report.Column{Key: "name", Title: "Contender"},
		report.Column{Key: "seconds", Title: "Time", Format: report.Seconds},
		report.Column{Key: "bytes_per_second", Title: "Throughput", Format: report.Rate, Brief: true},
		report.Column{Key: "speedup", Title: "Speed-up", Format: report.Factor},
		report.Column{Key: "cpu_seconds", Title: "CPU", Format: report.Seconds, Brief: true},
		report.Column{Key: "peak_memory_bytes", Title: "Memory", Format: report.Bytes, Brief: true})
	e.table.Charts = []report.Chart{{X: "case", Y: "bytes_per_second", Series: "name"}}
	e.report.Notef("Each time is that of a whole process. Speed-ups are against pg_checksums --check of PostgreSQL %s.", e.lab.Installs[0])
	e.report.Notef("pgahead's checksum kernel is %s.", checksum.Kernel())
}

func (e *experiment) atScale(ctx context.Context, scale int) error {
	c, err := e.prepare(ctx, scale)
	if err != nil || e.PrepareOnly {
		return err
	}
	return errors.Join(e.lab.EachReadAhead(func(kB int) error {
		for _, cache := range e.Caches {
			if err := e.race(ctx, c, cache, kB); err != nil {
				return err
			}
		}
		return nil
	}), e.discard(c))
}

// contenders returns those that can run on a cluster, the baseline first.
func (e *experiment) contenders(c *cluster, cache disk.Cache) (list []contender) {
	for _, pg := range e.lab.Installs {
		if first := e.lab.Installs[0]; pg.Major != first.Major {
			e.report.Notef("pg_checksums of PostgreSQL %s was left out: it cannot read a cluster of %s.", pg, first)
		} else if len(list) == 0 {
			list = append(list, pgChecksums("pg_checksums", pg, c))
		} else {
			list = append(list, pgChecksums("pg_checksums in "+pg.Bin, pg, c))
		}
	}
	list = append(list, pgahead("pgahead", e.lab.Pgahead, c), pgahead("pgahead --jobs 1", e.lab.Pgahead, c, "--jobs=1"))
	if cache == disk.Cached {
		return list
	}
	path, err := exec.LookPath("fio")
	if err != nil {
		e.report.Notef("Install fio to see the device's own speed beside these figures.")
		return list
	}
	e.report.Notef("fio only reads the table, directly, 256 kB at a time and 64 at once, into huge pages where it can. Its time is its own figure, scaled to the cluster's size.")
	return append(list, fio(path, c))
}

func (e *experiment) race(ctx context.Context, c *cluster, cache disk.Cache, readAheadKB int) error {
	label := fmt.Sprintf("%s, %s", report.Bytes.Text(c.bytes), cache)
	if len(e.ReadAheadKB) > 1 {
		label += fmt.Sprintf(", read-ahead %d kB", readAheadKB)
	}
	contenders := e.contenders(c, cache)
	var names []string
	for _, one := range contenders {
		names = append(names, label+", "+one.name)
	}
	arrange := bench.Cold
	if cache == disk.Cached {
		arrange = bench.Warm
	}
	trials := make([][]trial, len(contenders))
	err := e.lab.Rounds(ctx, names, func(i int, counted bool) error {
		if err := e.lab.Volume.Uncapped(func() error { return arrange(c.dir) }); err != nil {
			return err
		}
		t, err := contenders[i].run(ctx)
		if counted {
			trials[i] = append(trials[i], t)
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, one := range contenders {
		e.table.Add(append([]any{label, c.scale, c.bytes, string(cache), readAheadKB, one.name}, figures(c, trials, i)...)...)
	}
	return nil
}

// figures returns the measured columns of contender i.
func figures(c *cluster, all [][]trial, i int) []any {
	seconds := func(t trial) float64 { return t.seconds }
	trials := all[i]
	var speedup, memory any
	if i > 0 {
		speedup = report.Ratio(report.SummarizeBy(all[0], seconds), report.SummarizeBy(trials, seconds))
	}
	if !slices.ContainsFunc(trials, func(t trial) bool { return math.IsNaN(t.memory) }) {
		memory = report.SummarizeBy(trials, func(t trial) float64 { return t.memory })
	}
	rate := report.SummarizeBy(trials, func(t trial) float64 { return float64(c.bytes) / t.seconds })
	cpu := report.SummarizeBy(trials, func(t trial) float64 { return t.cpu })
	return []any{report.SummarizeBy(trials, seconds), rate, speedup, cpu, memory}
}
