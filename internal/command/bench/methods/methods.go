// Package methods measures concurrent scans with checksums under each I/O
// method, in pgahead and in PostgreSQL 18 or later, on the same tables.
package methods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// MaxScans is the most scans at once, and the number of tables.
const MaxScans = 32

// Options choose what is measured. Each zero value stands for a default.
type Options struct {
	bench.Options
	Bytes       int64 // of all tables
	Experiments []Experiment
	Caches      []disk.Cache
	Scans       []int // all but the Scans experiment use the largest
	Workers     []int
	QueueSizes  []int
}

func (o *Options) fillIn() {
	o.Bytes = cmp.Or(o.Bytes, 1<<30)
	bench.OrDefault(&o.Experiments, Experiments...)
	bench.OrDefault(&o.Caches, disk.Cached, disk.Direct)
	bench.OrDefault(&o.Scans, 1, 4, MaxScans)
	bench.OrDefault(&o.Workers, 1, 3, 8, 32)
	bench.OrDefault(&o.QueueSizes, 16, 64, 512)
}

func (o *Options) check() error {
	installs, err := o.Installs()
	if err != nil {
		return err
	}
	for _, i := range installs {
		if i.Major < 18 {
			return bench.Refusef("PostgreSQL %s in %s has no io_method; name a build of version 18 or later with --pg-bin", i, i.Bin)
		}
	}
	switch {
	case o.Bytes < 16<<20 || o.Bytes > MaxScans<<30:
		return bench.Refusef("the tables must come to between 16MB and 32GB")
	case slices.Contains(o.Caches, disk.Cached):
		return bench.CheckCacheable(o.Bytes, "--size")
	}
	return nil
}

// Run does the experiments.
func Run(ctx context.Context, o Options) (_ *report.Report, err error) {
	o.fillIn()
	if err := o.check(); err != nil {
		return nil, err
	}
	const clusterBytes = 256 << 20
	lab, err := bench.Open(ctx, o.Options, bench.Needs{Bytes: o.Bytes + clusterBytes, Server: true})
	if err != nil {
		return nil, err
	}
	defer func() { err = lab.Finish(ctx, err) }()
	r := &runner{Options: o, lab: lab, report: lab.Report("Concurrent scans by I/O method")}
	lab.Stepf("loading %s of tables", report.Bytes.Text(o.Bytes))
	err = lab.Volume.Uncapped(func() (err error) {
		if r.data, err = load(ctx, lab, o.Bytes); err == nil {
			r.findRings(ctx)
		}
		return err
	})
	if err == nil {
		err = lab.EachReadAhead(func(kB int) error { return r.runAll(ctx, kB) })
	}
	if err != nil {
		return nil, err
	}
	r.report.Notef("CPU time and wake-ups are for each GB read. A scan's wake-ups are its waits for I/O in pgahead, and its voluntary context switches in PostgreSQL.")
	r.report.Notef("PostgreSQL runs count(*) on tables of one row a page, and so does a little more than read and verify.")
	return r.report, nil
}

type runner struct {
	Options
	lab    *bench.Lab
	report *report.Report
	data   *dataset
	noRing map[*pgserver.Install]bool // nil stands for pgahead
}

// findRings finds out who can use io_uring here, by trying.
func (r *runner) findRings(ctx context.Context) {
	r.noRing = map[*pgserver.Install]bool{}
	for _, server := range r.programs() {
		c := contender{server: server, method: aio.IOUring, scans: 1}
		s, err := c.start(ctx, r.data, disk.Cached)
		if err == nil {
			err = s.close(ctx)
		}
		if err != nil {
			r.noRing[server] = true
			r.report.Notef("%s was not measured with io_uring: %s", r.name(server), firstFatal(err))
		}
	}
}

// programs lists pgahead, as nil, and the servers.
func (r *runner) programs() []*pgserver.Install {
	programs := []*pgserver.Install{nil}
	for i := range r.lab.Installs {
		programs = append(programs, &r.lab.Installs[i])
	}
	return programs
}

func (r *runner) name(server *pgserver.Install) string {
	switch {
	case server == nil:
		return "pgahead"
	case len(r.lab.Installs) > 1:
		return fmt.Sprintf("PostgreSQL %s (%s)", server, server.Bin)
	}
	return "PostgreSQL " + server.String()
}

func (r *runner) runAll(ctx context.Context, readAheadKB int) error {
	for _, cache := range r.Caches {
		for _, e := range r.Experiments {
			p := r.plan(e)
			p.title += fmt.Sprintf(", %s", cache)
			if r.lab.Volume != nil {
				p.title += fmt.Sprintf(", read_ahead_kb %d", readAheadKB)
			}
			names, samples := make([]string, len(p.contenders)), make([][]sample, len(p.contenders))
			for i, c := range p.contenders {
				names[i] = fmt.Sprintf("%s, %s, %s", cache, c.series, c.describe())
			}
			err := r.lab.Rounds(ctx, names, func(i int, counted bool) error {
				s, err := r.trial(ctx, p.contenders[i], cache)
				if counted {
					samples[i] = append(samples[i], s)
				}
				return err
			})
			if err != nil {
				return err
			}
			r.tabulate(e, p, cache, readAheadKB, samples)
		}
	}
	return nil
}

// A sample is the outcome of one trial.
type sample struct {
	bytes   int64
	elapsed time.Duration
	usage
}

// trial has a contender's scans read every table, twice if they are cached.
func (r *runner) trial(ctx context.Context, c contender, cache disk.Cache) (_ sample, err error) {
	var s session
	err = r.lab.Volume.Uncapped(func() (err error) {
		if s, err = c.start(ctx, r.data, cache); err != nil {
			return err
		}
		// The first scans touch memory and fill catalog caches.
		if _, err := r.data.scanAll(ctx, s, c.scans, max(c.scans, 4)); err != nil {
			return err
		}
		return r.data.place(cache)
	})
	if s != nil {
		defer func() { err = errors.Join(err, s.close(ctx)) }()
	}
	if err != nil {
		return sample{}, err
	}
	tables := MaxScans
	if cache == disk.Cached {
		tables *= 2
	}
	before, start := s.usage(), time.Now()
	bytes, err := r.data.scanAll(ctx, s, c.scans, tables)
	return sample{bytes, time.Since(start), s.usage().since(before)}, err
}
