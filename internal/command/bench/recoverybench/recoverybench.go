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

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/bench/volume"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Options choose the experiment. Each list is swept, and has a default.
type Options struct {
	// If Dir is set, pristine copies are kept there and used again.
	bench.Options
	Variant

	Workloads    []Workload
	Scales       []int        // 0 is the workload's own
	Caches       []disk.Cache // cold or cached
	Kinds        []Kind
	Settings     []Sweep       // of the server; swept only where it does the replay
	Flags        []Sweep       // of pgahead recover, without their dashes
	Chunks       []int         // bytes in each read of pgahead prefetch
	RestoreDelay time.Duration // added to each call of restore_command
}

// complete fills in the defaults and refuses what makes no sense.
func (o *Options) complete(installs []pgserver.Install) error {
	bench.OrDefault(&o.Workloads, Bulk)
	bench.OrDefault(&o.Scales, 0)
	bench.OrDefault(&o.Caches, disk.Cold)
	bench.OrDefault(&o.Kinds, Pgahead, InPlace, Tuned, Default)
	bench.OrDefault(&o.Chunks, 128<<10, 512<<10)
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
	if len(o.Flags) > 0 && !slices.ContainsFunc(o.Kinds, Kind.recovers) {
		return bench.Refusef("--flag needs the contender pgahead or in-place")
	}
	if len(o.fixedSettings()) < len(o.Settings) && !slices.ContainsFunc(o.Kinds, func(k Kind) bool { return !k.recovers() }) {
		return bench.Refusef("--set with several values needs a contender in which the server replays")
	}
	if o.RestoreDelay < 0 || o.RestoreDelay > 0 && !slices.ContainsFunc(o.Workloads, Workload.archived) {
		return bench.Refusef("a restore delay must be positive, and needs --workload archive or shop")
	}
	if o.FiveIndexes && slices.ContainsFunc(o.Workloads, Workload.trades) {
		return bench.Refusef("--five-indexes is for pgbench's tables, which the shop workload does not have")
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
	needs := bench.Needs{Server: true, Pgahead: true, Programs: []string{"pgbench"}}
	if slices.ContainsFunc(o.Workloads, Workload.archived) || slices.Contains(o.Workloads, Standby) {
		needs.Programs = append(needs.Programs, "pg_basebackup")
	}
	for _, r := range o.recipes() {
		data, wal := r.space()
		work := data + wal // the server copies archived WAL into pg_wal
		if r.workload.archived() && o.Volume != (volume.Limits{}) {
			work += wal
		}
		needs.Bytes = max(needs.Bytes, work)
		if o.Dir == "" {
			needs.HostBytes = max(needs.HostBytes, data+wal)
		} else if p := pristineIn(o.Dir, pg, r); !p.load() {
			needs.HostBytes += data + wal
		}
		if r.workload == Standby { // the primary, and a copy of it
			needs.HostBytes += 2*data + wal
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

// Run runs the experiment. With PrepareOnly it returns no report. If the
// contenders left different bytes, the report comes with [bench.ErrDifferent].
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
	goal := "the server accepts writes"
	if slices.Contains(o.Workloads, Standby) {
		goal += ", or a standby has caught up"
	}
	e := &experiment{Options: o, lab: lab, report: lab.Report("Recovery: time until " + goal)}
	err = lab.Finish(ctx, e.run(ctx))
	if len(e.report.Tables) == 0 {
		return nil, err
	}
	e.addNotes()
	if err == nil && e.differ {
		err = bench.ErrDifferent
	}
	return e.report, err
}

func (e *experiment) run(ctx context.Context) error {
	for _, w := range e.Workloads {
		for _, c := range e.contenders(w, e.lab.Installs) {
			if err := c.check(ctx, e.lab, e.Variant); err != nil {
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
	if r.workload.archived() {
		if h.archive = p.archive(); e.lab.Volume != nil {
			h.archive = filepath.Join(e.lab.Dir, "archive")
			defer os.RemoveAll(h.archive)
			if err := e.lab.Volume.Uncapped(func() error { return pgserver.CopyTree(ctx, p.archive(), h.archive) }); err != nil {
				return err
			}
		}
	}
	if r.workload == Standby {
		if h.primary, err = e.copyPrimary(ctx, p); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, h.primary.Remove()) }()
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
