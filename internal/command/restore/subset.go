package restore

import (
	"context"
	"errors"
	"slices"

	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

// Subset says what to extract. Its functions may be called several times, also with the
// backup's own catalogs.
type Subset struct {
	// Files are wanted by their numbers at the Point.
	Files []wal.Relation
	// Database, if set, picks the databases whose catalogs are wanted. One that picks
	// the zero value is taken to pick all.
	Database func(catalog.Database) bool
	// Relations, if set, picks relations from each of those.
	Relations func(context.Context, *catalog.Catalog) ([]*catalog.Relation, error)
	// Names are the plain names of relations that it may pick. They spare a second pass
	// through the WAL for those made after the backup.
	Names []string
	// Sizes measures every relation, for scan's List.
	Sizes bool
	// KeepDamaged leaves the backup's damaged pages for the reader to meet.
	KeepDamaged bool
	// Watch, if set, is called at the start of each pass through the WAL. What it returns
	// sees each record, with the outcome of one that ends a transaction.
	Watch func() func(*wal.Record, *xact.Outcome)
}

// needs is what a Subset comes to in one state of the catalogs.
type needs struct {
	files     map[wal.Relation]string // with a name for messages
	relations []*catalog.Relation
	databases int
}

// needs reads the catalogs as far as they are there. It calls fetch, if that is set,
// before it reads one.
func (s *Subset) needs(ctx context.Context, cluster *scan.Cluster, fetch func(wal.Relation) error) (needs, error) {
	n := needs{files: map[wal.Relation]string{}}
	for _, rel := range s.Files {
		n.files[rel] = ""
	}
	if s.Database == nil {
		return n, nil
	}
	source := cluster.Catalogs()
	read := source.Scan
	source.Scan = func(ctx context.Context, name string, files wal.Relation, visit func(tuple.Heap) error, lost func(error)) error {
		if n.files[files] = "pg_catalog." + name; fetch != nil {
			if err := fetch(files); err != nil {
				return err
			}
		}
		return read(ctx, name, files, visit, lost)
	}
	databases, _, err := source.Databases(ctx)
	for _, db := range slices.DeleteFunc(databases, func(db catalog.Database) bool { return !s.Database(db) }) {
		n.databases++
		err = errors.Join(err, s.addDatabase(ctx, &n, source, db))
	}
	return n, err
}

func (s *Subset) addDatabase(ctx context.Context, n *needs, source catalog.Source, db catalog.Database) error {
	cat, err := source.Open(ctx, db)
	if err != nil {
		// The next pass had better have all catalogs, and most are where they were made.
		for _, oid := range catalog.ReadOIDs() {
			files := wal.Relation{Tablespace: db.Tablespace, Database: db.OID, File: oid}
			n.relations = append(n.relations, &catalog.Relation{OID: oid, Files: files})
		}
		if db.HalfDropped && !errors.Is(err, scan.ErrNotExtracted) {
			return nil
		}
		return err
	}
	var picked []*catalog.Relation
	if s.Relations != nil {
		picked, err = s.Relations(ctx, cat)
	}
	for _, rel := range append(cat.Read(), picked...) {
		if n.relations = append(n.relations, rel); rel.Files.File != 0 {
			n.files[rel.Files] = db.Encoding.Decode(rel.String())
		}
	}
	return err
}
