// Package catalog reads a stopped cluster's system catalogs: its databases,
// their tables, columns and indexes, and how their types are stored.
//
// A catalog's layout is itself in a catalog, so reading starts from two whose
// layouts are known for each version, and whose files the relation maps name:
//
//	global/pg_filenode.map -> pg_database -> a database's directory
//	its pg_filenode.map -> pg_attribute -> pg_class -> every other relation
//
// All other catalogs are read by column name, and need nothing per version.
// With a catalog version that is later than the tested one, pg_attribute must
// first confirm those two layouts.
//
// Names are in the database's encoding.
//
// Rows that cannot be read are left out and noted. The catalogs are then checked
// against each other, and a relation that lacks something says so: see damage.go.
package catalog

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// OID identifies a row of a catalog.
type OID = wal.OID

// The OIDs of the catalogs that are read.
const (
	pgType      OID = 1247
	pgAttribute OID = 1249
	pgProc      OID = 1255
	pgClass     OID = 1259
	pgAuthID    OID = 1260
	pgDatabase  OID = 1262
	pgDepend    OID = 2608
	pgIndex     OID = 2610
	pgInherits  OID = 2611
	pgNamespace OID = 2615
	pgOpclass   OID = 2616
	pgOperator  OID = 2617
	pgCollation OID = 3456
	pgEnum      OID = 3501
	pgRange     OID = 3541
	pgTSDict    OID = 3600
	pgTSConfig  OID = 3602

	// firstUserOID is the first OID that initdb does not use.
	firstUserOID OID = 16384
)

// catalogNames has those that are read by column name.
var catalogNames = map[OID]string{
	pgType: "pg_type", pgProc: "pg_proc", pgClass: "pg_class", pgDepend: "pg_depend", pgIndex: "pg_index", pgInherits: "pg_inherits",
	pgNamespace: "pg_namespace", pgOpclass: "pg_opclass", pgCollation: "pg_collation", pgEnum: "pg_enum", pgRange: "pg_range",
	pgAuthID: "pg_authid", pgDatabase: "pg_database", pgOperator: "pg_operator", pgTSDict: "pg_ts_dict", pgTSConfig: "pg_ts_config",
}

// Source is where catalogs are read from.
type Source struct {
	Dir *datadir.Dir
	// Scan calls visit with each visible tuple of the named table. It tells lost
	// of each file, page and tuple that it or visit cannot read, and goes on.
	Scan func(ctx context.Context, name string, files wal.Relation, visit func(tuple.Heap) error, lost func(error)) error
}

// Database is a row of pg_database.
type Database struct {
	OID        OID
	Name       string
	Tablespace OID
	Encoding   Encoding
	Collation  Collation // the default
	// HalfDropped means that DROP DATABASE began to remove it.
	HalfDropped bool
}

// Databases lists the cluster's databases, and the damage that may hide others.
func (s Source) Databases(ctx context.Context) (list []Database, damage Damage, err error) {
	shared, err := s.readMap(datadir.GlobalTablespace, 0)
	if err != nil {
		return nil, nil, err
	}
	files := wal.Relation{Tablespace: datadir.GlobalTablespace, File: shared[pgDatabase]}
	err = s.each(ctx, "pg_database", files, databaseColumns(s.Dir.Control.Version), nil, damage.add, func(r *row) {
		db := Database{
			OID:         r.oid("oid"),
			Name:        r.name("datname"),
			Tablespace:  r.oid("dattablespace"),
			Encoding:    Encoding(r.int("encoding")),
			Collation:   r.collation("datlocprovider", "datcollate", "datlocale"),
			HalfDropped: r.int("datconnlimit") == -2,
		}
		if r.err == nil {
			list = append(list, db)
		}
	})
	if err == nil && len(list) == 0 {
		err = damage.Explain(damaged("pg_database has no rows"))
	}
	if err == nil && !s.Dir.Control.CatalogTested() {
		if err = s.checkLayouts(ctx, list); err != nil {
			list = nil
		}
	}
	return list, damage, err
}

// Catalog is what one database holds. It is not safe for concurrent use, but
// the relations and types that it returns are.
type Catalog struct {
	Database  Database
	Relations map[OID]*Relation
	// Damage grows as further catalogs are read.
	Damage Damage

	columns  map[OID][]Column // of every relation that pg_attribute names
	mapped   map[OID]OID      // the database's relation map
	lost     map[OID]bool     // the catalogs that lack rows
	source   Source
	narrow   bool             // see OpenFor
	typeRows map[OID]*typeRow // read on first use
	types    map[OID]*datum.Type
	outputs  map[OID]datum.Kind // of the extensions' output functions; read on first use
}

// Open reads a database's relations, with their columns and indexes.
func (s Source) Open(ctx context.Context, db Database) (*Catalog, error) {
	c := s.newCatalog(db)
	err := c.readRelations(ctx, nil)
	if err == nil {
		err = c.describe(ctx, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("database %s cannot be read: %w", QuoteName(db.Name), err)
	}
	return c, nil
}

func (s Source) newCatalog(db Database) *Catalog {
	return &Catalog{
		Database: db, Relations: map[OID]*Relation{}, source: s,
		columns: map[OID][]Column{}, lost: map[OID]bool{}, types: map[OID]*datum.Type{},
	}
}

// describe adds what other catalogs say of some relations that have been read.
func (c *Catalog) describe(ctx context.Context, only oidSet) error {
	if err := c.readSchemas(ctx); err != nil {
		return err
	}
	if err := c.readIndexes(ctx, only); err != nil {
		return err
	}
	return c.readInheritance(ctx, only)
}

// each visits the rows of a catalog that can be read.
func (c *Catalog) each(ctx context.Context, catalog OID, visit func(*row)) error {
	return c.eachOf(ctx, catalog, nil, visit)
}

// eachOf is each for some of the rows.
func (c *Catalog) eachOf(ctx context.Context, catalog OID, only oidSet, visit func(*row)) error {
	name, lost := catalogNames[catalog], c.loses(catalog)
	if columns := c.columns[catalog]; len(columns) == 0 || !numbered(columns) {
		lost(fmt.Errorf("pg_attribute does not list the columns of %s once each", name))
		return nil
	}
	return c.source.each(ctx, name, c.filesOf(catalog), c.columns[catalog], only, lost, visit)
}

// filesOf finds a catalog even without its row in pg_class: unless it is mapped
// or has been rewritten, its OID names its file, and no other file gets that name.
func (c *Catalog) filesOf(catalog OID) wal.Relation {
	if rel := c.Relations[catalog]; rel != nil {
		return rel.Files
	}
	return wal.Relation{Tablespace: c.Database.Tablespace, Database: c.Database.OID, File: cmp.Or(c.mapped[catalog], catalog)}
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the system catalogs are damaged: "+format, args...)
}
