package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/relset"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// A partial restore makes a cluster with one database, or with some of its tables. It
// first replays the catalogs alone, to learn which files those have at the target. What
// is left out has no file, so that the server fails on it and never shows it empty.

// partialSettings keep a partial cluster from acting on what it lacks. A subscription
// would also take the publisher's changes away from the real subscriber.
var partialSettings = []conf.Setting{{Name: "autovacuum", Value: "off"}, {Name: "max_logical_replication_workers", Value: "0"}}

// standardDatabases keep their catalogs, since tools connect to them and copy them.
var standardDatabases = []string{"postgres", "template0", "template1"}

// The OIDs of pg_largeobject and its index, which hold users' data.
const largeObjects, largeObjectIndex = 2613, 2683

// Choice is the files of a partial restore, in whichever tablespace they lie.
type Choice struct {
	Whole []wal.OID             `json:"databases"` // 0 stands for the shared catalogs
	Files map[wal.OID][]wal.OID `json:"files"`     // by database, sorted

	bytes int64 // of those files, in a dry run
}

// Has reports whether a relation is chosen.
func (c *Choice) Has(rel wal.Relation) bool {
	_, listed := slices.BinarySearch(c.Files[rel.Database], rel.File)
	return listed || slices.Contains(c.Whole, rel.Database)
}

func (c *Choice) add(rel wal.Relation) {
	if at, listed := slices.BinarySearch(c.Files[rel.Database], rel.File); !listed && !slices.Contains(c.Whole, rel.Database) {
		c.Files[rel.Database] = slices.Insert(c.Files[rel.Database], at, rel.File)
	}
}

func (l *Layout) keepsCatalogs(db catalog.Database) bool {
	return db.Name == l.Database || slices.Contains(standardDatabases, db.Name)
}

// pick resolves the names in a layout. It returns every relation that is known to be needed.
func (l *Layout) pick(ctx context.Context, cluster *scan.Cluster) (picked []wal.Relation, asked wal.OID, err error) {
	source := cluster.Catalogs()
	named, err := cluster.Database(ctx, l.Database)
	if err != nil {
		return nil, 0, failure.Usage.Mark(err)
	} else if named.HalfDropped {
		return nil, 0, failure.Usage.Errorf("database %q was being dropped, and a server would not open it: choose a target before DROP DATABASE began, such as the commit before it", l.Database)
	}
	databases, _, err := source.Databases(ctx)
	for _, db := range databases {
		if !l.keepsCatalogs(db) || db.HalfDropped {
			continue
		}
		cat, err := source.Open(ctx, db)
		if err != nil {
			return nil, 0, err
		}
		relations := slices.Collect(maps.Values(cat.Relations))
		if db.OID != named.OID || len(l.Only) > 0 {
			relations = slices.DeleteFunc(relations, func(rel *catalog.Relation) bool { return !comesAlong(rel, db.OID == named.OID) })
		}
		if db.OID == named.OID {
			tables, err := pickTables(ctx, cat, l.Only)
			if relations = append(relations, tables...); err != nil {
				return nil, 0, err
			}
		}
		if len(cat.Damage) > 0 {
			return nil, 0, failure.DamagedBackup.Errorf("the catalogs of database %q are damaged, so its files cannot be told: %v. Restore all of the cluster, or use another backup", db.Name, cat.Damage[0])
		}
		for _, rel := range relations {
			if rel.Files.File != 0 && !rel.Temporary {
				picked = append(picked, rel.Files)
			}
		}
	}
	return picked, named.OID, err
}

// comesAlong reports whether a relation is restored though nobody has named it. From
// PostgreSQL 18 on, pg_dump reads all of a database's sequences for any one table.
func comesAlong(rel *catalog.Relation, inNamedDatabase bool) bool {
	if !inNamedDatabase {
		return rel.IsSystem()
	}
	return rel.Kind == catalog.Sequence || rel.IsSystem() && rel.OID != largeObjects && rel.OID != largeObjectIndex
}

// pickTables returns the named tables with their partitions and heirs, and the TOAST
// tables and indexes of all of those.
func pickTables(ctx context.Context, cat *catalog.Catalog, names []string) (all []*catalog.Relation, err error) {
	for _, name := range names {
		table, err := cat.Lookup(name)
		if missing, ok := errors.AsType[*catalog.NotFoundError](err); ok && strings.Contains(name, ",") {
			return nil, failure.Usage.Errorf("%v at the target; give each table its own --only", err)
		} else if ok && len(missing.Similar) > 0 {
			return nil, failure.Usage.Errorf("%w at the target; did you mean %s?", err, strings.Join(missing.Similar, " or "))
		} else if ok {
			return nil, failure.Usage.Mark(cat.Damage.Explain(fmt.Errorf("%w at the target; pgahead scan --list shows those that it has", err)))
		} else if err != nil {
			return nil, failure.Usage.Mark(err)
		}
		if table.IsIndex() || table.Files.File == 0 && table.Kind != catalog.PartitionedTable {
			return nil, failure.Usage.Errorf("%s is of the kind %q: --only takes tables, materialized views and sequences", name, table.Kind)
		}
		for _, rel := range cat.Family(ctx, table) {
			if rel.Unlogged && rel.Files.File != 0 || rel.Temporary {
				return nil, failure.Usage.Errorf("%s is unlogged or temporary, so neither a backup nor the WAL has its rows", cat.Database.Encoding.Decode(rel.String()))
			}
			all = slices.Concat(all, rel.WithToast(), rel.Indexes)
		}
	}
	return all, nil
}

// choose returns the files that a layout asks for, and with a set those that they were copied from.
func (l *Layout) choose(picked []wal.Relation, asked wal.OID, copies *relset.Set) *Choice {
	c := &Choice{Whole: []wal.OID{0}, Files: map[wal.OID][]wal.OID{}}
	if len(l.Only) == 0 {
		c.Whole = append(c.Whole, asked)
	}
	slices.SortFunc(picked, func(a, b wal.Relation) int { return cmp.Compare(a.File, b.File) })
	for _, rel := range picked {
		if c.add(rel); copies != nil {
			for _, source := range copies.Sources(rel) {
				c.add(source)
			}
		}
	}
	return c
}

// wants returns the relations to restore, or nil for all.
func (l *Layout) wants() func(wal.Relation) bool {
	if l.Choice == nil {
		return nil
	}
	return l.Choice.Has
}

// resolve replays the catalogs in a scratch destination, and sets the Choice and the backup.
func (req *Request) resolve(ctx context.Context, to *destination, measure bool) (err error) {
	req.Note("replaying the catalogs first, to find the files")
	j := &job{req: &Request{Options: req.Options}, to: to}
	e := &Extraction{job: j, subset: &Subset{Database: req.keepsCatalogs, Sizes: measure}}
	defer func() { err = errors.Join(err, e.closeCluster(), to.stopCommitting()) }()
	if err := e.run(ctx); err != nil {
		return err
	}
	picked, asked, err := req.pick(ctx, e.Cluster)
	if err != nil {
		return err
	}
	req.Choice, req.Backup = req.choose(picked, asked, e.set), e.Backup.Label
	for rel, bytes := range e.sizes {
		if req.Choice.Has(rel) {
			req.Choice.bytes += bytes
		}
	}
	return nil
}

// pinChoice settles the Choice of a partial restore, unless a run that was interrupted has. It
// works in the destination, where WAL that a command takes out of the archive has to stay.
func (j *job) pinChoice(ctx context.Context) error {
	to, req := j.to, j.req
	if req.Database == "" {
		return nil
	}
	if pinned := to.journal.backup; pinned != nil && !to.journal.stopped && to.journal.Layout.Choice != nil {
		req.Choice, req.Backup = to.journal.Layout.Choice, pinned.Label
		return nil
	}
	info, err := os.Stat(to.path)
	if err != nil {
		return err
	}
	if err := to.restart(ctx); err != nil {
		return err
	}
	if err := to.reach(ctx, stageFetching, to.journal.fetched || req.RestoreCommand == ""); err != nil {
		return err
	}
	scratch := newDestination(req, to.path)
	to.oldMode, scratch.scratch, scratch.holdsOnlyCopy = info.Mode(), true, to.holdsOnlyCopy
	err = req.resolve(ctx, scratch, false)
	if to.holdsOnlyCopy = scratch.holdsOnlyCopy; err != nil {
		return err
	}
	return to.restart(ctx)
}

// planSubset is eachBackup for a dry run, which may be of a partial restore.
func (j *job) planSubset(ctx context.Context, plan func(*attempt, context.Context) error) error {
	if j.req.Database != "" {
		if err := j.req.resolve(ctx, j.to, true); err != nil {
			return err
		}
		if err := j.to.restart(ctx); err != nil {
			return err
		}
	}
	return j.eachBackup(ctx, plan)
}

// finishPartial checks the choice against the catalogs as they have turned out, and removes
// all other relations: a copy of a database takes files along that replay then leaves stale.
func (a *attempt) finishPartial(ctx context.Context) error {
	dir, err := datadir.OpenUnfinished(a.to.path)
	if err != nil {
		return err
	}
	cluster, err := scan.OpenPartial(dir, a.req.scanOptions(), scan.Partial{Has: a.req.Choice.Has})
	if err != nil {
		return err
	}
	defer cluster.Close()
	picked, asked, err := a.req.pick(ctx, cluster)
	if errors.Is(err, scan.ErrNotExtracted) || slices.ContainsFunc(picked, func(rel wal.Relation) bool { return !a.req.Choice.Has(rel) }) {
		return failure.Usage.Errorf("the WAL has grown since the restore began, and gives the tables other files: run the same command again, or name a target")
	} else if err != nil {
		return err
	}
	return a.sweep(dir, a.req.choose(picked, asked, nil))
}

func (a *attempt) sweep(dir *datadir.Dir, keep *Choice) error {
	listing, err := dir.Walk()
	if err != nil {
		return err
	}
	for _, f := range listing.Files {
		if rel, _, _, ok := datadir.ParsePath(f.Path); ok && !keep.Has(rel) {
			err = errors.Join(err, a.to.fs.Remove(dir.Join(f.Path)))
		}
	}
	return err
}
