// Package owners says which database and relation a file belongs to, as far as the
// catalogs can be read. It reads them only when asked, and keeps one database's at a time.
//
// Under a running server, or with WAL left to replay, the files lag. The names are then
// about those of the last checkpoint, and a younger relation has none.
package owners

import (
	"context"
	"errors"

	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/wal"
)

// Finder is for one goroutine at a time.
type Finder struct {
	dir     *datadir.Dir
	options scan.Options

	opened    bool
	refusal   error // scan's, if the catalogs lag
	cluster   *scan.Cluster
	source    catalog.Source
	databases []catalog.Database
	// read has the catalogs that were asked for, which are so known even if they are lost.
	read map[wal.Relation]*catalog.Relation

	current   wal.OID
	relations map[wal.Relation]*catalog.Relation // of current
	sound     bool
}

// New returns a Finder, which must be closed.
func New(dir *datadir.Dir, o scan.Options) *Finder {
	return &Finder{dir: dir, options: o, read: map[wal.Relation]*catalog.Relation{}}
}

func (f *Finder) open(ctx context.Context) {
	if f.opened {
		return
	}
	f.opened = true
	if f.cluster, f.refusal = scan.Open(ctx, f.dir, f.options); f.refusal != nil {
		cluster, err := scan.OpenPartial(f.dir, f.options, scan.Partial{Has: func(wal.Relation) bool { return true }})
		if err != nil {
			return
		}
		f.cluster = cluster
	}
	f.source = f.cluster.Catalogs()
	read := f.source.Scan
	f.source.Scan = func(ctx context.Context, name string, files wal.Relation, visit func(tuple.Heap) error, lost func(error)) error {
		if files.File != 0 {
			f.read[files] = &catalog.Relation{Schema: "pg_catalog", Name: name, Kind: catalog.Table, Files: files}
		}
		return read(ctx, name, files, visit, lost)
	}
	f.databases, _, _ = f.source.Databases(ctx)
}

// Exact reports whether the catalogs are as a server would show them.
func (f *Finder) Exact(ctx context.Context) bool {
	f.open(ctx)
	return f.refusal == nil
}

// NeedsRecovery reports whether that is prevented by WAL that is left to replay.
func (f *Finder) NeedsRecovery(ctx context.Context) bool {
	f.open(ctx)
	return errors.Is(f.refusal, scan.ErrNeedsRecovery)
}

// Find returns the database and the relation that own some files, as far as they
// are known. Shared catalogs have no database, and any one describes them.
func (f *Finder) Find(ctx context.Context, files wal.Relation) (db *catalog.Database, rel *catalog.Relation) {
	f.open(ctx)
	for i := range f.databases {
		if f.databases[i].OID == files.Database {
			db = &f.databases[i]
			rel = f.in(ctx, db)[files]
			break
		} else if files.Database == 0 {
			if rel = f.in(ctx, &f.databases[i])[files]; rel != nil || f.sound {
				break
			}
		}
	}
	if rel == nil {
		rel = f.read[files]
	}
	return db, rel
}

// Names is Find for messages. A name that is not known is "".
func (f *Finder) Names(ctx context.Context, files wal.Relation) (database, relation string) {
	db, rel := f.Find(ctx, files)
	if rel != nil {
		relation = rel.String()
	}
	if db != nil {
		database, relation = db.Name, db.Encoding.Decode(relation)
	}
	return database, relation
}

func (f *Finder) in(ctx context.Context, db *catalog.Database) map[wal.Relation]*catalog.Relation {
	if f.current != db.OID {
		f.current, f.relations, f.sound = db.OID, map[wal.Relation]*catalog.Relation{}, false
		if db.HalfDropped {
			return f.relations
		}
		if cat, err := f.source.Open(ctx, *db); err == nil {
			for _, rel := range cat.Relations {
				f.relations[rel.Files] = rel
			}
			f.sound = len(cat.Damage) == 0
		}
	}
	return f.relations
}

// Each visits the relations that have files, some more than once. It returns the databases
// whose catalogs were read without a fault, where 0 stands for the shared ones, and the
// names of the others.
func (f *Finder) Each(ctx context.Context, visit func(*catalog.Relation)) (sound map[wal.OID]bool, unsound []string) {
	f.open(ctx)
	sound = map[wal.OID]bool{}
	for i := range f.databases {
		db := &f.databases[i]
		for files, rel := range f.in(ctx, db) {
			if files.File != 0 && !rel.Temporary {
				visit(rel)
			}
		}
		if f.sound {
			sound[db.OID], sound[0] = true, true
		} else if !db.HalfDropped {
			unsound = append(unsound, db.Name)
		}
	}
	for _, rel := range f.read {
		visit(rel)
	}
	return sound, unsound
}

// Close frees the buffers.
func (f *Finder) Close() {
	if f.cluster != nil {
		f.cluster.Close() // it only read
	}
}
