package scan

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/wal"
)

// Database is a database in a listing. Sizes count every fork of a relation.
type Database struct {
	Name     string  `json:"name"`
	Encoding string  `json:"encoding"`
	Bytes    int64   `json:"bytes"` // of all its relations, the system's included
	Tables   []Table `json:"tables"`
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

// List describes the users' tables and indexes in one database, or with "" in all.
func (c *Cluster) List(ctx context.Context, database string) ([]Database, error) {
	databases, err := c.catalogs().Databases(ctx)
	if err == nil && database != "" {
		databases = make([]catalog.Database, 1)
		databases[0], err = c.database(ctx, database)
	}
	if err != nil {
		return nil, err
	}
	listing, err := c.dir.Walk()
	if err != nil {
		return nil, err
	}
	files, totals := sizes{}, map[wal.OID]int64{}
	for _, f := range listing.Files {
		if !f.Unlogged || !c.crashed || f.Fork == wal.InitFork {
			files[f.Relation] += f.Size
			totals[f.Relation.Database] += f.Size
		}
	}
	var list []Database
	for _, db := range databases {
		if db.HalfDropped {
			c.options.Warn("database %q was being dropped, and is left out", db.Name)
			continue
		}
		cat, err := c.catalogs().Open(ctx, db)
		if err != nil {
			return nil, err
		}
		list = append(list, Database{db.Name, db.Encoding.String(), totals[db.OID], files.tables(ctx, cat)})
	}
	slices.SortFunc(list, func(a, b Database) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}

// sizes has the bytes in each relation's files.
type sizes map[wal.Relation]int64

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
