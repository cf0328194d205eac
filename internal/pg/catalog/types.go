package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/tuple"
)

// builtinKinds has the base types that can be printed, by their fixed OIDs.
var builtinKinds = map[OID]datum.Kind{
	16: datum.Bool, 17: datum.Bytea, 18: datum.Char, 19: datum.Name,
	20: datum.Int8, 21: datum.Int2, 23: datum.Int4,
	22: datum.Vector, 30: datum.Vector,
	26: datum.Uint4, 28: datum.Uint4, 29: datum.Uint4, 5069: datum.Uint8, 6437: datum.Uint8, // oid, xid, cid, xid8, oid8
	25: datum.Text, 1043: datum.Text, 114: datum.Text, // text, varchar, json
	194: datum.Text, 1790: datum.Text, // pg_node_tree, refcursor
	1042: datum.PaddedText, CStringType: datum.Name,
	27: datum.TID, 142: datum.XML, 2950: datum.UUID, 3220: datum.LSN, 3802: datum.JSONB,
	700: datum.Float4, 701: datum.Float8, 1700: datum.Numeric,
	650: datum.CIDR, 869: datum.Inet, 829: datum.MACAddr, 774: datum.MACAddr8,
	1082: datum.Date, 1083: datum.Time, 1266: datum.TimeTZ,
	1114: datum.Timestamp, 1184: datum.TimestampTZ, 1186: datum.Interval,
	1560: datum.Bits, 1562: datum.Bits,
	600: datum.Point, 601: datum.Segment, 602: datum.Path, 603: datum.Box, 604: datum.Polygon, 628: datum.Line, 718: datum.Circle,
	790: datum.Money, 3614: datum.TSVector, 3615: datum.TSQuery, 4072: datum.JSONPath,
	2970: datum.Snapshot, 5038: datum.Snapshot, aclitem: datum.ACLItem, 2277: datum.AnyArray,
	3361: datum.NDistinct, 3402: datum.Dependencies, 5017: datum.Bytea, // pg_mcv_list
	3642: datum.IndexOnly, 4600: datum.IndexOnly, 4601: datum.IndexOnly, // gtsvector, and BRIN's summaries
}

// kindsFrom19 has those that PostgreSQL 19 prints in a new way.
var kindsFrom19 = map[datum.Kind]datum.Kind{
	datum.LSN: datum.PaddedLSN, datum.NDistinct: datum.NDistinctList, datum.Dependencies: datum.DependencyList,
}

const (
	// CStringType is the type in which a B-tree stores a column of type name.
	CStringType OID = 2275

	arrayOutput     OID = 751  // the function array_out
	arraySubscripts OID = 6179 // the function array_subscript_handler
)

// UnsupportedTypeError is the error for a type whose values cannot be printed.
type UnsupportedTypeError struct {
	Name string // of the innermost type at fault
}

func (e *UnsupportedTypeError) Error() string {
	return fmt.Sprintf("values of type %s cannot be printed without a server", QuoteName(e.Name))
}

// typeRow is a row of pg_type, with what pg_enum and pg_range add to it.
type typeRow struct {
	name      string
	class     byte // typtype
	storage   tuple.Column
	delimiter byte
	output    OID
	inner     OID // an array's element, a domain's base, or a range's subtype
	table     OID // of a composite
	labels    map[uint32]string
	open      bool // being resolved
}

// readTypes reads all types, or for a narrow catalog one type, unless that is 0, and
// those that may be wanted next.
func (c *Catalog) readTypes(ctx context.Context, wanted OID) error {
	var only oidSet
	if c.narrow && wanted != 0 {
		only = c.columnTypes()
		only[wanted] = true
		maps.DeleteFunc(only, func(oid OID, _ bool) bool { return c.typeRows[oid] != nil })
	}
	rows := map[OID]*typeRow{}
	err := c.eachOf(ctx, pgType, only, func(r *row) {
		t := &typeRow{
			name: r.name("typname"), class: r.char("typtype"), storage: r.storage("typlen", "typalign"),
			output: r.oid("typoutput"), inner: r.oid("typelem"), table: r.oid("typrelid"), delimiter: r.char("typdelim"),
		}
		if t.class == 'd' {
			t.inner = r.oid("typbasetype")
		} else if t.class == 'e' {
			t.labels = map[uint32]string{}
		}
		if oid := r.oid("oid"); r.err == nil {
			rows[oid] = t
		}
	})
	if err != nil {
		return err
	}
	err = c.each(ctx, pgEnum, func(r *row) {
		if t := rows[r.oid("enumtypid")]; t != nil && t.labels != nil {
			t.labels[uint32(r.oid("oid"))] = r.name("enumlabel")
		}
	})
	if err != nil {
		return err
	}
	err = c.each(ctx, pgRange, func(r *row) {
		for _, column := range []string{"rngtypid", "rngmultitypid"} {
			if t := rows[r.oid(column)]; t != nil {
				t.inner = r.oid("rngsubtype")
			}
		}
	})
	if err == nil {
		maps.Copy(rows, c.typeRows)
		c.typeRows = rows
	}
	return err
}

// Type describes a type. The error is an *UnsupportedTypeError if it, or a
// type within it, cannot be printed.
func (c *Catalog) Type(ctx context.Context, oid OID) (*datum.Type, error) {
	if t := c.types[oid]; t != nil {
		return t, nil
	}
	if c.typeRows == nil || c.narrow && c.typeRows[oid] == nil {
		if err := c.readTypes(ctx, oid); err != nil {
			return nil, err
		}
	}
	r := c.typeRows[oid]
	if r == nil || r.open {
		return nil, c.Damage.Explain(damaged("type %d is not in pg_type, or contains itself", oid))
	}
	r.open = true
	t, err := c.resolve(ctx, oid, r)
	r.open, c.types[oid] = false, t
	return t, err
}

func (c *Catalog) resolve(ctx context.Context, oid OID, r *typeRow) (_ *datum.Type, err error) {
	t := &datum.Type{Name: r.name, Kind: builtinKinds[oid], Storage: r.storage, Delimiter: r.delimiter, Labels: r.labels}
	switch {
	case t.Kind == datum.Interval && c.source.Dir.Control.Version < 17:
		t.Kind = datum.FiniteInterval
	case kindsFrom19[t.Kind] != 0 && c.source.Dir.Control.Version >= 19:
		t.Kind = kindsFrom19[t.Kind]
	case t.Kind == datum.ACLItem:
		t.Labels, err = c.granteeNames(ctx)
	case t.Kind == datum.AnyArray:
		err = c.anyArray(ctx, t)
	case t.Kind != 0:
	case aliasCatalogs[oid].oid != 0:
		t.Kind = datum.Alias
		t.Labels, err = c.aliasNames(ctx, oid)
	case r.class == 'd':
		return c.Type(ctx, r.inner)
	case r.class == 'e':
		t.Kind = datum.Enum
	case r.class == 'r':
		t.Kind = datum.Range
	case r.class == 'm':
		t.Kind = datum.Multirange
	case r.output == arrayOutput:
		t.Kind = datum.Array
	case r.class == 'c':
		t.Kind, err = datum.Composite, c.resolveFields(ctx, t, r.table)
	default:
		t.Kind, err = c.extensionKind(ctx, r)
	}
	switch t.Kind {
	case datum.Array, datum.Vector, datum.Range, datum.Multirange:
		t.Element, err = c.Type(ctx, r.inner)
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (c *Catalog) resolveFields(ctx context.Context, t *datum.Type, table OID) error {
	if c.narrow && c.Relations[table] == nil {
		if err := c.readRelations(ctx, setOf(table)); err != nil {
			return err
		}
	}
	rel := c.Relations[table]
	if rel == nil {
		return damaged("pg_class has no row for the composite type %s", QuoteName(t.Name))
	} else if rel.Broken != nil {
		return damaged("%w", rel.Broken)
	}
	t.Layout, t.Fields = Layout(rel.Columns), make([]*datum.Type, len(rel.Columns))
	for i := range rel.Columns {
		if rel.Columns[i].Dropped {
			continue
		}
		var err error
		if t.Fields[i], err = c.ColumnType(ctx, &rel.Columns[i]); err != nil {
			return err
		}
	}
	return nil
}

// ColumnType is Type for a column, whose storage has to agree with its type's.
func (c *Catalog) ColumnType(ctx context.Context, column *Column) (*datum.Type, error) {
	t, err := c.Type(ctx, column.Type)
	if err == nil && t.Storage.Len != column.Storage.Len {
		return nil, damaged("column %s and its type %s differ in length", QuoteName(column.Name), QuoteName(t.Name))
	}
	return t, err
}

// anyArray describes the type of columns such as pg_statistic's, whose values may have
// elements of any type. One that cannot be described is an error only if it is met.
func (c *Catalog) anyArray(ctx context.Context, t *datum.Type) error {
	if c.narrow {
		if err := c.readTypes(ctx, 0); err != nil {
			return err
		}
	}
	t.Types = map[uint32]*datum.Type{}
	for _, oid := range slices.Sorted(maps.Keys(c.typeRows)) {
		// No array holds a type that has an anyarray within it: that one is open now.
		if element, err := c.Type(ctx, oid); err == nil {
			t.Types[uint32(oid)] = element
		}
	}
	return ctx.Err()
}
