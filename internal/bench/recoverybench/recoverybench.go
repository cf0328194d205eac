// Package recoverybench times recovery: pgahead and PostgreSQL each take a copy
// of one pristine cluster to the point where the server accepts writes.
//
// Every contender runs as child processes, as it would for an operator, and
// their results are compared byte for byte.
package recoverybench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/bench"
	"github.com/pgahead/pgahead/internal/bench/report"
	"github.com/pgahead/pgahead/internal/bench/volume"
	"github.com/pgahead/pgahead/internal/diff"
	"github.com/pgahead/pgahead/internal/pgserver"
)

// A Cache is the state of the page cache when a contender starts.
type Cache string

// The states.
const (
	Cold   Cache = "cold"
	Cached Cache = "cached"
)

// Options choose the experiment. Each list is swept, and has a default.
type Options struct {
	// If Dir is set, pristine copies are kept there and used again.
	bench.Options
	Variant

	Binary       string // the pgahead to run
	Workloads    []Workload
	Scales       []int // 0 is the workload's own
	Caches       []Cache
	Kinds        []Kind
	Settings     []Sweep       // of the server, where it does the replay
	Flags        []Sweep       // of pgahead recover, without their dashes
	Chunks       []int         // bytes in each read of pgahead prefetch
	RestoreDelay time.Duration // added to each call of restore_command
	PrepareOnly  bool          // make the pristine copies and measure nothing
}

// ErrDifferent comes with a report in which contenders left different bytes.
var ErrDifferent = errors.New("the contenders' results differ")

func orDefault[T any](list *[]T, values ...T) {
	if len(*list) == 0 {
		*list = values
	}
}

// complete fills in the defaults and refuses what makes no sense.
func (o *Options) complete(installs []pgserver.Install) error {
	orDefault(&o.Workloads, Bulk)
	orDefault(&o.Scales, 0)
	orDefault(&o.Caches, Cold)
	orDefault(&o.Kinds, Pgahead, InPlace, Tuned, Default)
	orDefault(&o.Chunks, 128<<10, 512<<10)
	o.Repeat = max(o.Repeat, 1)
	for _, i := range installs {
		if i.Major != installs[0].Major {
			return bench.Refusef("PostgreSQL %s and %s cannot recover the same cluster; name builds of one major version", installs[0], i)
		}
	}
	for _, w := range o.Workloads {
		if len(o.contenders(w, installs)) == 0 {
			return bench.Refusef("no contender is left for the %s workload: in-place needs an archive and no restore delay", w)
		}
	}
	switch {
	case o.RestoreDelay < 0 || o.RestoreDelay > 0 && !slices.Contains(o.Workloads, Archive):
		return bench.Refusef("a restore delay must be positive, and needs --workload archive")
	case o.PrepareOnly && o.Dir == "":
		return bench.Refusef("a prepared copy needs a place to stay; add --dir")
	}
	return nil
}

func (o Options) recipes() (list []recipe) {
	for _, w := range o.Workloads {
		for _, scale := range o.Scales {
			list = append(list, recipe{o.Variant, w, cmp.Or(scale, defaultScale[w])})
		}
	}
	return list
}

func (o Options) needs(pg pgserver.Install) bench.Needs {
	needs := bench.Needs{Server: true}
	for _, r := range o.recipes() {
		data, wal := r.space()
		work := data + wal // the server copies archived WAL into pg_wal
		if r.workload == Archive && o.Volume != (volume.Limits{}) {
			work += wal
		}
		needs.Bytes = max(needs.Bytes, work)
		if o.Dir == "" {
			needs.HostBytes = max(needs.HostBytes, data+wal)
		} else if p := pristineIn(o.Dir, pg, r); !p.load() {
			needs.HostBytes += data + wal
		}
	}
	return needs
}

// An experiment is one run of the command.
type experiment struct {
	Options
	lab    *bench.Lab
	report *report.Report
	speed  speed
	differ bool
}

// Run runs the experiment. With PrepareOnly it returns no report.
func Run(ctx context.Context, o Options) (_ *report.Report, err error) {
	installs, err := o.Installs()
	if err != nil {
		return nil, err
	}
	if err := o.complete(installs); err != nil {
		return nil, err
	}
	lab, err := bench.Open(ctx, o.Options, o.needs(installs[0]))
	if err != nil {
		return nil, err
	}
	e := &experiment{Options: o, lab: lab, report: lab.Report("Recovery: time until the server accepts writes")}
	err = e.run(ctx)
	if err != nil && ctx.Err() != nil {
		err = ctx.Err() // the rest is its consequence
	}
	if closeErr := lab.Close(); closeErr != nil {
		err = errors.Join(err, closeErr)
	}
	if len(e.report.Tables) == 0 {
		return nil, err
	}
	e.addNotes()
	if err == nil && e.differ {
		err = ErrDifferent
	}
	return e.report, err
}

func (e *experiment) run(ctx context.Context) error {
	// The server's user may not be able to reach the original, and a rebuild
	// must not change it between rounds.
	binary := filepath.Join(e.lab.Host, "pgahead")
	if err := pgserver.CopyTree(ctx, e.Binary, binary); err != nil {
		return bench.Refusal{Err: err}
	}
	e.Binary = binary
	for _, w := range e.Workloads {
		for _, c := range e.contenders(w, e.lab.Installs) {
			if err := c.check(ctx, e.lab, e.Binary, e.Variant); err != nil {
				return err
			}
		}
	}
	for _, r := range e.recipes() {
		if err := e.runRecipe(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (e *experiment) runRecipe(ctx context.Context, r recipe) (err error) {
	home := e.lab.Host
	if e.Dir != "" {
		home = filepath.Dir(home) // Dir, made absolute
	}
	p := pristineIn(home, e.lab.Installs[0], r)
	if !p.load() {
		e.lab.Stepf("generating %s", strings.Join(r.traits(), ", "))
		if err := p.make(ctx, e.lab, r); err != nil {
			return fmt.Errorf("generating the %s workload: %w", r.workload, err)
		}
	}
	if e.Dir == "" {
		defer os.RemoveAll(p.dir)
	} else {
		e.lab.Stepf("the pristine copy stays in %s for the next run; it is safe to delete", p.dir)
	}
	if e.PrepareOnly {
		return nil
	}
	if e.speed == (speed{}) {
		if e.speed, err = deviceSpeed(ctx, e.lab, p.WALBytes); err != nil {
			return err
		}
	}
	h := heat{experiment: e, recipe: r, pristine: p}
	if r.workload == Archive {
		if h.archive = p.archive(); e.lab.Volume != nil {
			h.archive = filepath.Join(e.lab.Dir, "archive")
			defer os.RemoveAll(h.archive)
			if err := e.lab.Volume.Uncapped(func() error { return pgserver.CopyTree(ctx, p.archive(), h.archive) }); err != nil {
				return err
			}
		}
	}
	return e.lab.EachReadAhead(func(kB int) error {
		for _, h.cache = range e.Caches {
			h.readAheadKB = kB
			if err := h.run(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

// A heat is all the contenders under one set of conditions.
type heat struct {
	*experiment
	recipe      recipe
	pristine    pristine
	archive     string // where restore_command finds WAL, or ""
	cache       Cache
	readAheadKB int
}

// An entry is a contender with what it did in a heat.
type entry struct {
	contender
	trials  []trial
	digests diff.Digests // of its first result, if there is another contender
}

func (h heat) run(ctx context.Context) error {
	var entries []entry
	var names []string
	for _, c := range h.contenders(h.recipe.workload, h.lab.Installs) {
		entries, names = append(entries, entry{contender: c}), append(names, c.name)
	}
	err := h.lab.Rounds(ctx, names, func(i int, counted bool) (err error) {
		e := &entries[i]
		cluster, err := h.freshCopy(ctx, e.install)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, h.lab.Volume.Uncapped(cluster.Remove)) }()
		t, err := h.time(ctx, e.contender, cluster)
		if err != nil {
			return err
		}
		h.lab.Stepf("  ready in %s", report.Seconds.Text(t.ready))
		if counted {
			e.trials = append(e.trials, t)
		}
		if e.digests != nil || len(entries) == 1 {
			return nil
		}
		return h.lab.Volume.Uncapped(func() (err error) {
			e.digests, err = diff.Digest(ctx, cluster.Dir, diff.Options{})
			return err
		})
	})
	if err == nil {
		h.addTables(entries)
	}
	return err
}

// freshCopy returns a copy of the pristine cluster in the heat's state of cache.
func (h heat) freshCopy(ctx context.Context, pg pgserver.Install) (*pgserver.Cluster, error) {
	cluster, err := pg.Cluster(filepath.Join(h.lab.Dir, "data"))
	if err != nil {
		return nil, err
	}
	if err := h.lab.Volume.Uncapped(func() error { return h.fill(ctx, cluster) }); err != nil {
		return nil, errors.Join(err, cluster.Remove())
	}
	return cluster, nil
}

func (h heat) fill(ctx context.Context, cluster *pgserver.Cluster) error {
	if err := pgserver.CopyTree(ctx, h.pristine.data(), cluster.Dir); err != nil {
		return err
	}
	// By now another process may have the id that this file holds.
	if err := os.RemoveAll(cluster.Path("postmaster.pid")); err != nil {
		return err
	}
	paths := []string{cluster.Dir}
	if h.archive != "" {
		command := pgserver.RestoreCommand(h.archive)
		if h.RestoreDelay > 0 {
			command = fmt.Sprintf("sleep %.3f; %s", h.RestoreDelay.Seconds(), command)
		}
		if err := errors.Join(cluster.Configure("restore_command="+command), cluster.WriteFile("recovery.signal", nil)); err != nil {
			return err
		}
		paths = append(paths, h.archive)
	}
	if h.cache == Cached {
		return bench.Warm(paths...)
	}
	return bench.Cold(paths...)
}
