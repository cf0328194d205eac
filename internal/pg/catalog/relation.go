package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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

	// Broken says why its own description cannot be trusted, and LacksChildren
	// why Children may be incomplete. Each is nil in a sound catalog.
	Broken, LacksChildren error

	schema, toast OID
	hadChildren   bool
	parents       int    // at least how many rows of pg_inherits name it as the child
	bound         string // of a partition, as a node tree
}

// String is the relation's qualified name, as SQL would write it.
func (r *Relation) String() string { return QuoteName(r.Schema) + "." + QuoteName(r.Name) }

// IsSystem reports whether initdb made the relation.
func (r *Relation) IsSystem() bool { return r.OID < firstUserOID }

// IsIndex reports whether the relation is an index, partitioned or not.
func (r *Relation) IsIndex() bool { return r.Kind == PlainIndex || r.Kind == PartitionedIndex }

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

	number  int
	parents int // that it is inherited from
}

// Layout returns how the columns are stored.
func Layout(columns []Column) []tuple.Column {
	layout := make([]tuple.Column, len(columns))
	for i := range columns {
		layout[i] = columns[i].Storage
	}
	return layout
}

func (c *Catalog) eachAttribute(ctx context.Context, only oidSet, visit func(*row)) error {
	return c.source.each(ctx, "pg_attribute", c.filesOf(pgAttribute), attributeColumns(c.source.Dir.Control.Version), only, c.loses(pgAttribute), visit)
}

// readColumns returns the columns of some relations, in order.
func (c *Catalog) readColumns(ctx context.Context, only oidSet) (map[OID][]Column, error) {
	all := map[OID][]Column{}
	err := c.eachAttribute(ctx, only, func(r *row) {
		number := r.int("attnum")
		if number < 1 {
			return
		}
		generated := r.char("attgenerated")
		column := Column{
			Name: r.name("attname"), Type: r.oid("atttypid"), Storage: r.storage("attlen", "attalign"),
			Dropped: r.bool("attisdropped"), Generated: generated != 0, Virtual: generated == 'v',
			number: number, parents: r.int("attinhcount"),
		}
		if r.bool("atthasmissing") && !column.Dropped && r.stored("attmissingval") != nil {
			values, err := datum.Elements(r.data("attmissingval"), column.Storage)
			if r.check("attmissingval", err); len(values) == 1 {
				column.Storage.Missing = values[0]
			} else {
				r.check("attmissingval", errors.New("it does not hold one value"))
			}
		}
		if relation := r.oid("attrelid"); r.err == nil {
			all[relation] = append(all[relation], column)
		}
	})
	for _, columns := range all {
		slices.SortFunc(columns, func(a, b Column) int { return a.number - b.number })
	}
	return all, err
}

// readRelations adds some relations, none of which has been read yet.
func (c *Catalog) readRelations(ctx context.Context, only oidSet) error {
	db := &c.Database
	shared, err := c.source.readMap(datadir.GlobalTablespace, 0)
	if err != nil {
		return err
	}
	if c.mapped, err = c.source.readMap(db.Tablespace, db.OID); err != nil {
		return err
	}
	columns, err := c.readColumns(ctx, only)
	if err != nil {
		return err
	}
	maps.Copy(c.columns, columns)
	err = c.eachOf(ctx, pgClass, only, func(r *row) {
		if rel := c.relation(r, shared); r.err == nil {
			if c.Relations[rel.OID] != nil {
				rel.Broken = fmt.Errorf("pg_class has two rows for %s", QuoteName(rel.Name))
			}
			c.Relations[rel.OID] = rel
		}
	})
	if err == nil && len(c.Relations) == 0 {
		return c.Damage.Explain(damaged("no row of pg_class can be read"))
	}
	c.checkRelations()
	return err
}

// relation reads a row of pg_class.
func (c *Catalog) relation(r *row, shared map[OID]OID) *Relation {
	oid, persistence := r.oid("oid"), r.char("relpersistence")
	rel := &Relation{
		OID: oid, Name: r.name("relname"), Kind: Kind(r.char("relkind")), Method: r.oid("relam"),
		Files: wal.Relation{
			Tablespace: cmp.Or(r.oid("reltablespace"), c.Database.Tablespace),
			Database:   c.Database.OID,
			File:       cmp.Or(r.oid("relfilenode"), c.mapped[oid], shared[oid]),
		},
		Unlogged: persistence == 'u', Temporary: persistence == 't', Populated: r.bool("relispopulated"),
		Columns: c.columns[oid],
		schema:  r.oid("relnamespace"), toast: r.oid("reltoastrelid"), bound: string(r.data("relpartbound")),
		hadChildren: r.bool("relhassubclass"),
	}
	if r.bool("relisshared") {
		rel.Files.Database = 0
	}
	if r.bool("relispartition") {
		rel.parents = 1
	}
	for _, column := range rel.Columns {
		if !column.Dropped {
			rel.parents = max(rel.parents, column.parents)
		}
	}
	if len(rel.Columns) != r.int("relnatts") || !numbered(rel.Columns) {
		rel.Broken = fmt.Errorf("pg_attribute does not list the columns of %s once each", QuoteName(rel.Name))
	}
	return rel
}

// numbered reports whether columns count from 1 without a gap or a repeat.
func numbered(columns []Column) bool {
	for i, column := range columns {
		if column.number != i+1 {
			return false
		}
	}
	return true
}

// readSchemas names the schemas. One whose row is lost goes by its OID.
func (c *Catalog) readSchemas(ctx context.Context) error {
	names := map[OID]string{11: "pg_catalog"}
	err := c.each(ctx, pgNamespace, func(r *row) { names[r.oid("oid")] = r.name("nspname") })
	for _, rel := range c.inOrder() {
		if names[rel.schema] == "" {
			names[rel.schema] = fmt.Sprint(rel.schema)
			c.Damage.add(fmt.Errorf("pg_namespace has no row for the schema of %s, which goes by the name %q here", QuoteName(rel.Name), names[rel.schema]))
		}
		rel.Schema, rel.Toast = names[rel.schema], c.Relations[rel.toast]
	}
	return err
}
