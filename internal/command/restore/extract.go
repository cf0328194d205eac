package restore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/relset"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Extraction is some relations as of a Point, in a temporary directory that no server
// can use. The other relations' files are absent, or not to be trusted.
type Extraction struct {
	Result
	// Dir has the files. Its Control is the backup's, with the counters of the Point.
	Dir *datadir.Dir
	// Cluster reads the catalogs and the rows.
	Cluster *scan.Cluster
	// Passes counts the passes through the WAL.
	Passes int

	job     *job
	subset  *Subset
	known   []needs // the guess, and what each pass has shown
	set     *relset.Set
	sizes   map[wal.Relation]int64
	damaged []basefiles.DamagedPage
	// Remove removes the directory, as Close does. Any goroutine may call it.
	Remove func() error
}

// maxPasses is more than catalogs that lead to one another can call for.
const maxPasses = 12

// Extract replays a subset of a cluster. It guesses the files from the backup's catalogs,
// follows them through the WAL, and goes round again if the catalogs at the end name
// others. The caller must close the result.
func Extract(ctx context.Context, o Options, s Subset) (*Extraction, error) {
	j, err := newScratchJob(&Request{Options: o})
	if err != nil {
		return nil, err
	}
	e := &Extraction{job: j, subset: &s}
	e.Remove = sync.OnceValue(func() error { return j.to.discard(context.WithoutCancel(ctx)) })
	if err := e.run(ctx); err != nil {
		return nil, errors.Join(Classify(err), e.Close())
	}
	return e, nil
}

// Close removes the directory.
func (e *Extraction) Close() error { return errors.Join(e.closeCluster(), e.Remove()) }

func (e *Extraction) closeCluster() (err error) {
	if e.Cluster != nil {
		err, e.Cluster = e.Cluster.Close(), nil
	}
	return err
}

func (o *Options) scanOptions() scan.Options {
	return scan.Options{Engine: o.Engine, Memory: o.Memory, Jobs: o.Jobs, Warn: o.warnf}
}

func (e *Extraction) run(ctx context.Context) error {
	j := e.job
	for {
		if err := j.eachBackup(ctx, e.pass); err != nil {
			return err
		}
		e.Result = j.result
		n, err := e.subset.needs(ctx, e.Cluster, nil)
		switch whole := !slices.ContainsFunc(slices.Collect(maps.Keys(n.files)), e.lacks); {
		case whole && err == nil:
			return j.adviseOnDamage(e.Backup, e.checkPages(n))
		case whole || ctx.Err() != nil:
			return errors.Join(e.checkPages(n), err, context.Cause(ctx))
		case e.Passes >= maxPasses:
			return errors.New("the files keep changing while the WAL grows: name a target")
		}
		e.known = append(e.known, e.withSources(n))
		j.req.Note("reading the WAL again, for files that the first reading has led to")
		j.req.Backup = e.Backup.Label
		if err := errors.Join(e.closeCluster(), j.to.stopCommitting(), j.to.restart(ctx)); err != nil {
			return err
		}
	}
}

func (e *Extraction) lacks(rel wal.Relation) bool { return !e.set.Has(rel) }

// withSources adds the files that the needed ones were copied from, with their database.
func (e *Extraction) withSources(n needs) needs {
	wanted := slices.Collect(maps.Keys(n.files))
	for _, rel := range n.relations {
		wanted = append(wanted, rel.Files)
	}
	for _, rel := range wanted {
		for _, source := range e.set.Sources(rel) {
			n.files[source] = ""
		}
	}
	return n
}

// pass is one replay of the files that are known so far.
func (e *Extraction) pass(a *attempt, ctx context.Context) error {
	if err := a.open(ctx); err != nil {
		return err
	}
	if e.Passes == 0 {
		guess, err := a.guess(ctx, e.subset)
		if e.known = []needs{guess}; err != nil {
			return err
		}
	}
	e.set = e.newSet()
	var sizes relset.Sizes
	if e.subset.Sizes {
		sizes = relset.Sizes{}
	}
	a.backup = &trimmed{a.backup, sync.OnceValue(func() []string { return a.wholeSegments(ctx) }), sizes}
	strategy := basefiles.WALFirst
	if !a.backup.Seekable() {
		strategy = basefiles.BackupFirst
	}
	if err := a.lay(ctx, strategy, e.set.Has); err != nil {
		return err
	}
	if err := a.configure(ctx); err != nil {
		return err
	}
	if err := a.findStart(ctx); err != nil {
		return err
	}
	return e.replay(ctx, a, sizes)
}

func (e *Extraction) newSet() *relset.Set {
	set := relset.New()
	set.Names = e.subset.Names
	// The database that is asked for may be younger than the backup.
	set.NewDatabases = e.subset.Database != nil && (e.known[len(e.known)-1].databases == 0 || e.subset.Database(catalog.Database{}))
	for _, n := range e.known {
		for rel := range n.files {
			set.AddFile(rel)
		}
		for _, rel := range n.relations {
			set.Add(rel)
		}
	}
	return set
}

func (e *Extraction) replay(ctx context.Context, a *attempt, sizes relset.Sizes) (err error) {
	cfg, goal, partial := a.replayConfig(), a.hand.Settings.Target, scan.Partial{Has: e.set.Has}
	var watch func(*wal.Record, *xact.Outcome)
	if e.subset.Watch != nil {
		watch = e.subset.Watch()
	}
	cfg.Wants, cfg.Admit = e.set.Has, func(rec *wal.Record, ended *xact.Outcome) bool {
		// DROP DATABASE removes the files before it commits.
		if rec.Rmgr == wal.Database && goal.Kind == target.XID && !goal.Inclusive && rec.XID == goal.XID {
			if list, _ := effect.AppendFiles(nil, rec, nil); len(list) > 0 && list[0].Kind == effect.DropDatabase {
				partial.Undropped = list[0].Relation.Database
				return false
			}
		}
		if e.set.Observe(rec, ended); sizes != nil {
			sizes.Observe(rec, ended)
		}
		if watch != nil {
			watch(rec, ended)
		}
		return true
	}
	e.Passes++
	if a.result.Report, err = replay.Run(ctx, cfg); err != nil {
		return err
	}
	e.Dir, e.damaged, e.sizes = a.dir.Data, nil, sizes.ByRelation()
	if err := a.files.DamagedPages(ctx, e.Dir, func(p basefiles.DamagedPage) { e.damaged = append(e.damaged, p) }); err != nil {
		return err
	}
	e.Dir.Control.Copy, partial.Sizes = a.result.Counters, e.sizes
	e.Cluster, err = scan.OpenPartial(e.Dir, a.req.scanOptions(), partial)
	return err
}

// skippable is damage that Subset.KeepDamaged would leave to the reader.
type skippable struct{ error }

func (s skippable) Unwrap() error { return s.error }

// checkPages names the first damaged page of a needed relation.
func (e *Extraction) checkPages(n needs) error {
	for _, p := range e.damaged {
		rel, fork, _, _ := datadir.ParsePath(p.File)
		if name, needed := n.files[rel]; needed && fork == wal.MainFork && !e.subset.KeepDamaged {
			if name != "" {
				name = fmt.Sprintf(" (%s)", name)
			}
			err := repo.Damaged("the backup "+e.Backup.Label, "has a damaged page that the WAL does not overwrite, block %d of %s%s: %s", p.Block, p.File, name, p.Reason)
			return failure.DamagedBackup.Mark(skippable{err})
		}
	}
	return nil
}
