// Package restorebench times restores: pgahead, and a backup tool followed by
// PostgreSQL, each take one cold repository to the point where the server accepts writes,
// or where the rows of a dropped table are out.
//
// The real tool makes the repository, from package shop's workload. Every contender
// runs as child processes, and their results are compared byte for byte.
package restorebench

import (
	"cmp"
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/bench/shop"
)

// A Compression is how a repository is compressed.
type Compression string

// The compressions.
const (
	Zstd Compression = "zstd"
	Gzip Compression = "gzip"
)

// A Case is what the contenders get out of a repository.
type Case string

// The cases.
const (
	WholeCluster Case = "cluster"
	DroppedTable Case = "table"
	Check        Case = "check"
)

// Options choose the experiment. Each list is swept, and has a default.
type Options struct {
	bench.Options

	Cases        []Case
	Tools        []Tool
	Compressions []Compression
	Scale        int
	Keep         string        // if set, repositories stay in this directory and are used again
	S3           bool          // read the repositories from an S3 server
	S3Delay      time.Duration // added to each request
	Flags        []string      // of pgahead, without their dashes
	Settings     []string      // "name=value", over those of the tuned server

	// Paths of programs; those on PATH if empty.
	PgBackRest, Barman, Minio string
}

// complete fills in the defaults and refuses what makes no sense.
func (o *Options) complete() (err error) {
	bench.OrDefault(&o.Cases, WholeCluster)
	bench.OrDefault(&o.Tools, PgBackRest)
	bench.OrDefault(&o.Compressions, Zstd)
	o.Cases, o.Tools, o.Compressions = distinct(o.Cases), distinct(o.Tools), distinct(o.Compressions)
	o.Scale = cmp.Or(o.Scale, shop.DefaultScale)
	switch {
	case len(o.PGBin) > 1:
		return bench.Refusef("this benchmark runs one build of PostgreSQL; give --pg-bin once")
	case o.PrepareOnly && o.Keep == "":
		return bench.Refusef("what --prepare generates needs a place to stay; add --keep")
	case o.S3Delay < 0:
		return bench.Refusef("--s3-delay cannot be negative")
	case o.S3 && slices.Contains(o.Tools, Barman):
		return bench.Refusef("Barman's own restore is measured from a folder only; leave out --s3-delay or --tool barman")
	}
	if o.Keep != "" {
		if o.Keep, err = filepath.Abs(o.Keep); err != nil {
			return bench.Refusal{Err: err}
		}
	}
	for _, t := range o.Tools {
		if err := locate(o.program(t), string(t)); err != nil {
			return err
		}
	}
	if o.S3 {
		return locate(&o.Minio, "minio")
	}
	return nil
}

func distinct[T comparable](list []T) (once []T) {
	for _, x := range list {
		if !slices.Contains(once, x) {
			once = append(once, x)
		}
	}
	return once
}

func (o *Options) program(t Tool) *string {
	if t == Barman {
		return &o.Barman
	}
	return &o.PgBackRest
}

// locate makes the path of a program absolute. Its flag has the program's name.
func locate(path *string, name string) (err error) {
	if *path, err = exec.LookPath(cmp.Or(*path, name)); err == nil {
		*path, err = filepath.Abs(*path)
	}
	if err != nil {
		return bench.Refusef("%w; install %s, or give its path with --%[2]s", err, name)
	}
	return nil
}

func (o *Options) needs() bench.Needs {
	data, wal := shop.Space(o.Scale, shop.Cycles)
	// The peer's WAL goes through pg_wal, and Barman first unpacks all of it.
	needs := bench.Needs{Server: true, Pgahead: true, Bytes: data + wal}
	if slices.Contains(o.Tools, Barman) {
		needs.Programs, needs.Bytes = []string{"pg_basebackup"}, data+2*wal
	}
	if o.PrepareOnly {
		needs.Bytes = 0
	} else if o.S3 {
		needs.HostBytes = (data + wal) / 3 * int64(len(o.Compressions))
	}
	return needs
}

// An experiment is one run of the command.
type experiment struct {
	Options
	lab    *bench.Lab
	report *report.Report
	differ bool
}

// Run runs the experiment. With PrepareOnly it returns no report. If the
// contenders left different bytes, the report comes with [bench.ErrDifferent].
func Run(ctx context.Context, o Options) (*report.Report, error) {
	if err := o.complete(); err != nil {
		return nil, err
	}
	common := o.Options
	common.PrepareOnly = false // the lab would ask for Dir, and here Keep is the place
	lab, err := bench.Open(ctx, common, o.needs())
	if err != nil {
		return nil, err
	}
	var goals []string
	for _, c := range o.Cases {
		goals = append(goals, map[Case]string{WholeCluster: "the server accepts writes", DroppedTable: "a dropped table's rows are out", Check: "the repository is checked"}[c])
	}
	e := &experiment{Options: o, lab: lab, report: lab.Report("Restore: time from a cold repository until " + strings.Join(goals, ", or "))}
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
	for _, s := range e.Settings {
		if name, _, ok := strings.Cut(s, "="); !ok || name == "" {
			return bench.Refusef("--set takes NAME=VALUE, and %q is not that", s)
		}
	}
	for _, c := range e.Cases {
		command := map[Case]string{WholeCluster: "restore", DroppedTable: "scan", Check: "restore"}[c]
		if err := e.lab.Child(ctx, command, append(e.flags(), "--help")...).Check(); err != nil {
			return err
		}
	}
	repositories, err := e.repositories(ctx)
	if err != nil || e.PrepareOnly {
		return err
	}
	for _, r := range repositories {
		if err := e.measure(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

func (e *experiment) flags() (flags []string) {
	for _, f := range e.Flags {
		flags = append(flags, "--"+strings.TrimLeft(f, "-"))
	}
	return flags
}
