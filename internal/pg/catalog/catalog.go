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
// Names are in the database's encoding.
package catalog

import (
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
	pgDatabase  OID = 1262
	pgIndex     OID = 2610
	pgInherits  OID = 2611
	pgNamespace OID = 2615
	pgOpclass   OID = 2616
	pgCollation OID = 3456
	pgEnum      OID = 3501
	pgRange     OID = 3541

	// firstUserOID is the first OID that initdb does not use.
	firstUserOID OID = 16384
)

// Source is where catalogs are read from.
type Source struct {
	Dir *datadir.Dir
	// Scan calls visit with each visible tuple of the named table.
	Scan func(ctx context.Context, name string, files wal.Relation, visit func(tuple.Heap) error) error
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

// Databases lists the cluster's databases.
func (s Source) Databases(ctx context.Context) ([]Database, error) {
	shared, err := s.readMap(datadir.GlobalTablespace, 0)
	if err != nil {
		return nil, err
	}
	files := wal.Relation{Tablespace: datadir.GlobalTablespace, File: shared[pgDatabase]}
	var list []Database
	err = s.each(ctx, "pg_database", files, databaseColumns(s.Dir.Control.Version), func(r *row) {
		list = append(list, Database{
			OID:         r.oid("oid"),
			Name:        r.name("datname"),
			Tablespace:  r.oid("dattablespace"),
			Encoding:    Encoding(r.int("encoding")),
			Collation:   r.collation("datlocprovider", "datcollate", "datlocale"),
			HalfDropped: r.int("datconnlimit") == -2,
		})
	})
	return list, err
}

// Catalog is what one database holds. It is not safe for concurrent use, but
// the relations and types that it returns are.
type Catalog struct {
	Database  Database
	Relations map[OID]*Relation

	source    Source
	typeRows  map[OID]*typeRow // read on first use
	types     map[OID]*datum.Type
	textProcs map[OID]bool // read on first use
}

// Open reads a database's relations, with their columns and indexes.
func (s Source) Open(ctx context.Context, db Database) (*Catalog, error) {
	c := &Catalog{Database: db, Relations: map[OID]*Relation{}, source: s, types: map[OID]*datum.Type{}}
	for _, read := range []func(context.Context) error{c.readRelations, c.readSchemas, c.readIndexes, c.readInheritance} {
		if err := read(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// each visits the rows of a catalog that pg_class has described.
func (c *Catalog) each(ctx context.Context, catalog OID, visit func(*row)) error {
	rel := c.Relations[catalog]
	if rel == nil {
		return damaged("pg_class has no row for the catalog with OID %d", catalog)
	}
	return c.source.each(ctx, rel.Name, rel.Files, rel.Columns, visit)
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the system catalogs are damaged: "+format, args...)
}
