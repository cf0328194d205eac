// Package indexbench times B-tree range scans by pgahead scan and by
// PostgreSQL, on the same files.
package indexbench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Part is a group of measurements.
type Part string

// The parts.
const (
	Ranges Part = "ranges" // a whole range of keys, both ways
	Limits Part = "limits" // the first rows of that range
	Memory Part = "memory" // pgahead's memory while it exports a whole table
)

// Parts lists them all.
var Parts = []Part{Ranges, Limits, Memory}

// Options choose what is measured. Every combination of the lists is.
type Options struct {
	bench.Options
	Layouts    []Layout // all but Shuffled if empty
	Scales     []int    // DefaultScale if empty
	Modes      []Mode   // all if empty; Limits uses only the first, and Memory is direct
	Parts      []Part   // all if empty
	Limits     []int    // 1, 32 and 1024 if empty
	PrefetchOn bool     // leave out the contender that does not prefetch
}

// Run measures. With Options.Dir the generated clusters stay there for later runs.
func Run(ctx context.Context, o Options) (_ *report.Report, err error) {
	bench.OrDefault(&o.Layouts, Jittered, Reversed, Scattered)
	bench.OrDefault(&o.Scales, DefaultScale)
	bench.OrDefault(&o.Modes, Modes...)
	bench.OrDefault(&o.Parts, Parts...)
	bench.OrDefault(&o.Limits, 1, 32, 1024)
	var tables []table
	for _, scale := range o.Scales {
		for _, layout := range o.Layouts {
			tables = append(tables, table{layout, scale})
		}
	}
	needs, err := o.needs(tables)
	if err != nil {
		return nil, err
	}
	lab, err := bench.Open(ctx, o.Options, needs)
	if err != nil {
		return nil, err
	}
	defer func() { err = lab.Finish(ctx, err) }()
	e := &experiment{Options: o, lab: lab, results: newResults(lab.Report("Index scans"), lab.Volume != nil)}
	for _, t := range tables {
		if err := e.measureTable(ctx, t); err != nil {
			return nil, err
		}
	}
	if o.PrepareOnly {
		return nil, nil
	}
	return e.results.finish(), nil
}

// needs allows for one table at a time, and for all that are to be kept.
func (o *Options) needs(tables []table) (bench.Needs, error) {
	installs, err := o.Installs()
	needs, capped := bench.Needs{Server: true}, o.Volume.IOPS != 0
	for _, t := range tables {
		all := t.bytes() * int64(len(installs))
		if capped {
			needs.Bytes = max(needs.Bytes, all)
		}
		if o.Dir == "" {
			needs.HostBytes = max(needs.HostBytes, all)
			continue
		}
		for _, pg := range installs {
			if _, err := os.Stat(t.keptIn(o.Dir, pg)); err != nil {
				needs.HostBytes += t.bytes()
			}
		}
	}
	return needs, err
}

type experiment struct {
	Options
	lab     *bench.Lab
	results *results
}

func (e *experiment) measureTable(ctx context.Context, t table) (err error) {
	var contenders []contender
	var scratch []string
	defer func() {
		for _, dir := range scratch {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()
	for i, pg := range e.lab.Installs {
		dir, err := t.prepare(ctx, e.lab, pg, cmp.Or(e.Dir, e.lab.Host))
		if err != nil {
			return err
		} else if e.Dir == "" {
			scratch = append(scratch, dir)
		}
		if e.lab.Volume != nil && !e.PrepareOnly {
			e.lab.Stepf("copying the %s table to the volume", t.layout)
			copied := filepath.Join(e.lab.Dir, fmt.Sprint(i))
			err := e.lab.Volume.Uncapped(func() error { return cmp.Or(pgserver.CopyTree(ctx, dir, copied), bench.Sync(copied)) })
			if err != nil {
				return err
			}
			dir, scratch = copied, append(scratch, copied)
		}
		label := "PostgreSQL " + pg.String()
		if len(e.lab.Installs) > 1 {
			label += " in " + pg.Bin
		}
		contenders = append(contenders, server{pg, dir, label})
	}
	if e.PrepareOnly {
		return nil
	}
	return e.measureWith(ctx, t, contenders)
}

// measureWith sets pgahead against the servers, on the first one's files.
func (e *experiment) measureWith(ctx context.Context, t table, contenders []contender) error {
	ours := scanner{e.Binary, contenders[0].(server).dir, true}
	if contenders = append(contenders, ours); !e.PrefetchOn {
		contenders = append(contenders, scanner{ours.binary, ours.dir, false})
	}
	if slices.Contains(e.Parts, Ranges) || slices.Contains(e.Parts, Limits) {
		if err := e.compareRows(ctx, t, contenders[0], ours); err != nil {
			return err
		}
	}
	return e.lab.EachReadAhead(func(kB int) error {
		e.results.readAheadKB = kB
		return e.measureParts(ctx, t, contenders, ours)
	})
}

func (e *experiment) measureParts(ctx context.Context, t table, contenders []contender, ours scanner) error {
	var groups [][]query
	for _, mode := range e.Modes {
		if slices.Contains(e.Parts, Ranges) {
			groups = append(groups, []query{{table: t, mode: mode}, {table: t, mode: mode, backward: true}})
		}
	}
	for _, limit := range e.Limits {
		if slices.Contains(e.Parts, Limits) {
			groups = append(groups, []query{{table: t, mode: e.Modes[0], limit: limit}})
		}
	}
	for _, queries := range groups {
		if err := e.race(ctx, queries, contenders); err != nil {
			return err
		}
	}
	if slices.Contains(e.Parts, Memory) {
		return e.measureMemory(ctx, t, ours)
	}
	return nil
}

// compareRows checks that pgahead prints what the server does, both ways.
func (e *experiment) compareRows(ctx context.Context, t table, theirs, ours contender) error {
	e.lab.Stepf("comparing the rows of the %s table", t.layout)
	for _, backward := range []bool{false, true} {
		q, a, b := query{table: t, backward: backward}, sha256.New(), sha256.New()
		if err := cmp.Or(theirs.export(ctx, q, a), ours.export(ctx, q, b)); err != nil {
			return err
		}
		if !bytes.Equal(a.Sum(nil), b.Sum(nil)) {
			return fmt.Errorf("%w on the %s table: %s", bench.ErrDifferent, t.layout, q.sql())
		}
	}
	return nil
}

// entry is one contender's samples for one query.
type entry struct {
	query
	contender
	samples []sample
}

// race measures queries that are to be compared with each other in the same rounds.
func (e *experiment) race(ctx context.Context, queries []query, contenders []contender) error {
	var entries []*entry
	var names []string
	for _, q := range queries {
		for _, c := range contenders {
			if !c.can(q.mode) {
				e.results.Notef("%s has no direct I/O.", c.name())
				continue
			}
			entries = append(entries, &entry{query: q, contender: c})
			names = append(names, fmt.Sprintf("%s, %s, %s: %s", q.layout, q.mode, q.sql(), c.name()))
		}
	}
	rows := int64(-1)
	err := e.lab.Rounds(ctx, names, func(i int, counted bool) error {
		s, err := entries[i].measure(ctx, entries[i].query)
		if err == nil && rows >= 0 && s.rows != rows {
			return fmt.Errorf("%w: %d rows against %d", bench.ErrDifferent, s.rows, rows)
		}
		if rows = s.rows; counted {
			entries[i].samples = append(entries[i].samples, s)
		}
		return err
	})
	if err == nil {
		e.results.addRace(entries)
	}
	return err
}

func (e *experiment) measureMemory(ctx context.Context, t table, ours scanner) error {
	for _, order := range []struct {
		name string
		args []string
	}{{"stored", nil}, {"index", []string{"--index", "t_a"}}} {
		e.lab.Stepf("exporting the whole %s table in %s order", t.layout, order.name)
		s, err := ours.measureArgs(ctx, Direct, order.args)
		if err != nil {
			return err
		}
		e.results.addMemory(t, order.name, s)
	}
	return nil
}
