package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/wal"
)

// Database is a database in a listing. Sizes count every fork of a relation.
type Database struct {
	Name     string  `json:"name"`
	Encoding string  `json:"encoding"`
	Bytes    int64   `json:"bytes"` // of all its relations, the system's included
	Tables   []Table `json:"tables"`
	// Unreadable says why its tables are not listed.
	Unreadable string `json:"unreadable,omitempty"`
}

// Table is a relation that can be scanned. Its name is as Request.Table takes it.
type Table struct {
	Name     string  `json:"name"`
	Kind     string  `json:"kind"`
	Unlogged bool    `json:"unlogged"`
	Bytes    int64   `json:"bytes"` // with its TOAST table; for a partitioned table, of its partitions
	Indexes  []Index `json:"indexes"`
}

// Index is an index of a Table. Its name is as Request.Index takes it.
type Index struct {
	Name    string `json:"name"`
	Bytes   int64  `json:"bytes"`
	Btree   bool   `json:"btree"`
	Valid   bool   `json:"valid"`
	Partial bool   `json:"partial"`
}

// List describes the users' tables and indexes in one database, or with "" in
// all. It goes on after damage: if Damage is not empty, the list may be incomplete.
func (c *Cluster) List(ctx context.Context, database string) ([]Database, error) {
	databases, _, err := c.databases(ctx)
	if err == nil && database != "" {
		databases = make([]catalog.Database, 1)
		databases[0], err = c.database(ctx, database)
	} else if err == nil && c.partial == nil { // at a moment in the WAL, one may be half made
		err = c.noteUnlisted(databases)
	}
	if err != nil {
		return nil, err
	}
	var list []Database
	for _, db := range databases {
		if db.HalfDropped {
			c.options.Warn("database %q was being dropped, and is left out", db.Name)
			continue
		}
		entry := Database{Name: db.Name, Encoding: db.Encoding.String(), Tables: []Table{}}
		if err := c.describe(ctx, db, &entry); err != nil {
			if database != "" || ctx.Err() != nil || !isLocal(err) {
				return nil, err
			}
			c.note("not listed", err)
			entry.Unreadable = err.Error()
		}
		list = append(list, entry)
	}
	slices.SortFunc(list, func(a, b Database) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

// isLocal reports whether a failure concerns some files only, and not the
// process or the whole directory.
func isLocal(err error) bool {
	return !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) && !errors.Is(err, syscall.ENOMEM) && !errors.Is(err, tablespace.ErrForeign)
}

// noteUnlisted looks for databases whose row is gone without a trace, as on a page of zeros.
func (c *Cluster) noteUnlisted(databases []catalog.Database) error {
	known := map[string]bool{}
	for _, db := range databases {
		known[fmt.Sprint(db.OID)] = true
	}
	entries, err := os.ReadDir(c.dir.Join("base"))
	for _, e := range entries {
		if _, err := strconv.ParseUint(e.Name(), 10, 32); err == nil && !known[e.Name()] && c.dir.Has("base/"+e.Name()+"/pg_filenode.map") {
			c.note("not listed", fmt.Errorf("base/%s holds a database that is not in pg_database", e.Name()))
		}
	}
	return err
}

func (c *Cluster) describe(ctx context.Context, db catalog.Database, entry *Database) error {
	cat, err := c.catalogs().Open(ctx, db)
	if err != nil {
		return err
	}
	files, spaces := sizes{}, map[wal.OID]bool{}
	var missing []error
	for _, oid := range slices.Sorted(maps.Keys(cat.Relations)) {
		rel := cat.Relations[oid]
		if rel.Files.File != 0 && rel.Files.Database == db.OID && !spaces[rel.Files.Tablespace] {
			spaces[rel.Files.Tablespace] = true
			if err := c.measure(files, rel.Files.Tablespace, db.OID); err != nil && isLocal(err) {
				missing = append(missing, err)
			} else if err != nil {
				return err
			}
		}
		if !rel.IsSystem() {
			if err := c.missingFile(rel); err != nil {
				missing = append(missing, err)
			}
		}
	}
	for _, bytes := range files {
		entry.Bytes += bytes
	}
	entry.Tables = files.tables(ctx, cat)
	c.note(placeOf(db), append(missing, cat.Damage...)...)
	return ctx.Err()
}

// sizes has the bytes in each relation's files.
type sizes map[wal.Relation]int64

// measure adds a database's files in one tablespace. Unlike a walk of the whole
// directory, it is not stopped by another tablespace that is not mounted.
func (c *Cluster) measure(s sizes, space, database wal.OID) error {
	if c.partial != nil {
		for rel, bytes := range c.partial.Sizes {
			if rel.Tablespace == space && rel.Database == database {
				s[rel] = bytes
			}
		}
		return nil
	}
	dir := c.dir.DatabasePath(space, database)
	entries, err := os.ReadDir(c.dir.Join(dir))
	names := map[string]bool{}
	for _, e := range entries {
		names[e.Name()] = true
	}
	for name := range names {
		number, fork, segment, ok := datadir.ParseFileName(name)
		emptied := c.crashed && fork != wal.InitFork && names[fmt.Sprint(number, "_init")]
		if !ok || emptied || uint64(segment)*uint64(c.dir.Control.SegmentBlocks) >= 1<<32 {
			continue
		}
		if info, failure := os.Stat(c.dir.Join(dir, name)); failure != nil {
			err = cmp.Or(err, failure)
		} else if info.Mode().IsRegular() {
			s[wal.Relation{Tablespace: space, Database: database, File: number}] += info.Size()
		}
	}
	return err
}

func (s sizes) tables(ctx context.Context, cat *catalog.Catalog) []Table {
	tables, decode := []Table{}, cat.Database.Encoding.Decode
	kinds := []catalog.Kind{catalog.Table, catalog.PartitionedTable, catalog.MaterializedView, catalog.Sequence}
	for _, rel := range cat.Relations {
		if rel.IsSystem() || rel.Temporary || !slices.Contains(kinds, rel.Kind) {
			continue
		}
		table := Table{decode(rel.String()), rel.Kind.String(), rel.Unlogged, s.of(ctx, cat, rel), []Index{}}
		for _, index := range rel.Indexes {
			table.Indexes = append(table.Indexes, Index{
				decode(index.Name), s.of(ctx, cat, index), index.Method == catalog.BtreeMethod, index.Index.Valid, index.Index.Partial,
			})
		}
		tables = append(tables, table)
	}
	slices.SortFunc(tables, func(a, b Table) int { return cmp.Compare(a.Name, b.Name) })
	return tables
}

// of is the size of a relation with its TOAST table, or of all its partitions.
func (s sizes) of(ctx context.Context, cat *catalog.Catalog, rel *catalog.Relation) (bytes int64) {
	family := []*catalog.Relation{rel}
	if rel.Kind == catalog.PartitionedTable || rel.Kind == catalog.PartitionedIndex {
		family = cat.Family(ctx, rel)
	}
	for _, rel := range family {
		if bytes += s[rel.Files]; rel.Toast != nil {
			bytes += s[rel.Toast.Files]
			for _, index := range rel.Toast.Indexes {
				bytes += s[index.Files]
			}
		}
	}
	return bytes
}
