package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/wal"
)

// Kind is pg_class.relkind.
type Kind byte

// The kinds of relation.
const (
	Table            Kind = 'r'
	PartitionedTable Kind = 'p'
	MaterializedView Kind = 'm'
	Sequence         Kind = 'S'
	ToastTable       Kind = 't'
	PlainIndex       Kind = 'i'
	PartitionedIndex Kind = 'I'
	View             Kind = 'v'
	ForeignTable     Kind = 'f'
	CompositeType    Kind = 'c'
)

var kindNames = map[Kind]string{
	Table: "table", PartitionedTable: "partitioned table", MaterializedView: "materialized view",
	Sequence: "sequence", ToastTable: "TOAST table", PlainIndex: "index", PartitionedIndex: "partitioned index",
	View: "view", ForeignTable: "foreign table", CompositeType: "composite type",
}

func (k Kind) String() string { return cmp.Or(kindNames[k], "relation of an unknown kind") }

// The access methods whose pages have a known layout.
const (
	HeapMethod  OID = 2
	BtreeMethod OID = 403
)

// Relation is a row of pg_class, with what other catalogs say about it.
type Relation struct {
	OID          OID
	Schema, Name string
	Kind         Kind
	Method       OID
	Files        wal.Relation // File is 0 if it has no storage
	Unlogged     bool
	Temporary    bool
	Populated    bool     // false for a materialized view WITH NO DATA
	Columns      []Column // in stored order, dropped ones included

	Toast    *Relation
	Indexes  []*Relation
	Index    *Index      // of an index
	Children []*Relation // its partitions, or the tables that inherit from it

	schema, toast OID
	bound         string // of a partition, as a node tree
}

// String is the relation's qualified name, as SQL would write it.
func (r *Relation) String() string { return QuoteName(r.Schema) + "." + QuoteName(r.Name) }

// IsSystem reports whether initdb made the relation.
func (r *Relation) IsSystem() bool { return r.OID < firstUserOID }

// Find returns the position of a column in Columns, or -1.
func (r *Relation) Find(column string) int {
	return slices.IndexFunc(r.Columns, func(c Column) bool { return c.Name == column && !c.Dropped })
}

// Column is a row of pg_attribute.
type Column struct {
	Name      string
	Type      OID
	Storage   tuple.Column
	Dropped   bool
	Generated bool
	Virtual   bool // generated when read, and not stored

	number int
}

// Layout returns how the columns are stored.
func Layout(columns []Column) []tuple.Column {
	layout := make([]tuple.Column, len(columns))
	for i := range columns {
		layout[i] = columns[i].Storage
	}
	return layout
}

// readColumns returns the columns of every relation, in order.
func (c *Catalog) readColumns(ctx context.Context, files wal.Relation) (map[OID][]Column, error) {
	all := map[OID][]Column{}
	err := c.source.each(ctx, "pg_attribute", files, attributeColumns(c.source.Dir.Control.Version), func(r *row) {
		number := r.int("attnum")
		if number < 1 {
			return
		}
		generated := r.char("attgenerated")
		column := Column{
			Name: r.name("attname"), Type: r.oid("atttypid"), Storage: r.storage("attlen", "attalign"),
			Dropped: r.bool("attisdropped"), Generated: generated != 0, Virtual: generated == 'v', number: number,
		}
		if r.bool("atthasmissing") && !column.Dropped && r.stored("attmissingval") != nil {
			values, err := datum.Elements(r.data("attmissingval"), column.Storage)
			if r.check("attmissingval", err); len(values) == 1 {
				column.Storage.Missing = values[0]
			} else {
				r.check("attmissingval", errors.New("it does not hold one value"))
			}
		}
		relation := r.oid("attrelid")
		all[relation] = append(all[relation], column)
	})
	for _, columns := range all {
		slices.SortFunc(columns, func(a, b Column) int { return a.number - b.number })
	}
	return all, err
}

func (c *Catalog) readRelations(ctx context.Context) error {
	db := &c.Database
	shared, err := c.source.readMap(datadir.GlobalTablespace, 0)
	if err != nil {
		return err
	}
	local, err := c.source.readMap(db.Tablespace, db.OID)
	if err != nil {
		return err
	}
	mapped := func(catalog OID) wal.Relation {
		return wal.Relation{Tablespace: db.Tablespace, Database: db.OID, File: local[catalog]}
	}
	columns, err := c.readColumns(ctx, mapped(pgAttribute))
	if err != nil {
		return err
	}
	return c.source.each(ctx, "pg_class", mapped(pgClass), columns[pgClass], func(r *row) {
		oid, persistence := r.oid("oid"), r.char("relpersistence")
		rel := &Relation{
			OID: oid, Name: r.name("relname"), Kind: Kind(r.char("relkind")), Method: r.oid("relam"),
			Files: wal.Relation{
				Tablespace: cmp.Or(r.oid("reltablespace"), db.Tablespace),
				Database:   db.OID,
				File:       cmp.Or(r.oid("relfilenode"), local[oid], shared[oid]),
			},
			Unlogged: persistence == 'u', Temporary: persistence == 't', Populated: r.bool("relispopulated"),
			Columns: columns[oid],
			schema:  r.oid("relnamespace"), toast: r.oid("reltoastrelid"), bound: string(r.data("relpartbound")),
		}
		if r.bool("relisshared") {
			rel.Files.Database = 0
		}
		complete := len(rel.Columns) == r.int("relnatts")
		for i, column := range rel.Columns {
			complete = complete && column.number == i+1
		}
		if !complete {
			r.check("relnatts", errors.New("pg_attribute does not list the columns of "+QuoteName(rel.Name)+" once each"))
		}
		c.Relations[oid] = rel
	})
}

func (c *Catalog) readSchemas(ctx context.Context) error {
	names := map[OID]string{}
	err := c.each(ctx, pgNamespace, func(r *row) { names[r.oid("oid")] = r.name("nspname") })
	for _, rel := range c.Relations {
		rel.Schema, rel.Toast = names[rel.schema], c.Relations[rel.toast]
	}
	return err
}
