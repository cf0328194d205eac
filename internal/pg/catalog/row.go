package catalog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/wal"
)

// row reads a catalog tuple's columns by name. A column that is missing or has
// the wrong form reads as zero and sets err, and the row then counts as lost.
type row struct {
	position map[string]int
	layout   []tuple.Column
	values   [][]byte
	err      error
}

func (s Source) each(ctx context.Context, name string, files wal.Relation, columns []Column, only oidSet, lost func(error), visit func(*row)) error {
	r := &row{position: map[string]int{}, layout: Layout(columns), values: make([][]byte, len(columns))}
	for i, column := range columns {
		r.position[column.Name] = i
	}
	return s.Scan(ctx, name, files, func(t tuple.Heap) error {
		if only.excludes(t) {
			return nil
		}
		if r.err = t.Split(r.values, r.layout); r.err == nil {
			visit(r)
		}
		return r.err
	}, lost)
}

func (r *row) check(column string, err error) {
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("column %s: %w", column, err)
	}
}

// stored returns a column's bytes, or nil for a null.
func (r *row) stored(column string) []byte {
	i, ok := r.position[column]
	if !ok {
		r.check(column, errors.New("pg_attribute does not list it"))
		return nil
	}
	return r.values[i]
}

// int reads a signed integer of 1, 2 or 4 bytes.
func (r *row) int(column string) int {
	switch b := r.stored(column); len(b) {
	case 1:
		return int(int8(b[0]))
	case 2:
		return int(int16(le.Uint16(b)))
	case 4:
		return int(int32(le.Uint32(b)))
	}
	r.check(column, errors.New("it is not an integer"))
	return 0
}

func (r *row) oid(column string) OID   { return OID(r.int(column)) }
func (r *row) char(column string) byte { return byte(r.int(column)) }
func (r *row) bool(column string) bool { return r.int(column) != 0 }

func (r *row) name(column string) string {
	name, _, _ := bytes.Cut(r.stored(column), []byte{0})
	return string(name)
}

// named reports whether a column of type name holds that text.
func (r *row) named(column, text string) bool {
	name, _, _ := bytes.Cut(r.stored(column), []byte{0})
	return string(name) == text
}

// data returns a copy of the data of a variable-length column, or nil for a null.
func (r *row) data(column string) []byte {
	stored := r.stored(column)
	if stored == nil {
		return nil
	}
	if toast.Size(stored) != len(stored) {
		r.check(column, errors.New("it is not of variable length"))
		return nil
	}
	data, err := toast.Inline(stored, new([]byte))
	r.check(column, err)
	return bytes.Clone(data)
}

// vector reads an int2vector or oidvector of at least count numbers of size bytes.
func (r *row) vector(column string, size, count int) []int {
	elements, err := datum.Elements(r.data(column), tuple.Column{Len: size, Align: size})
	numbers := make([]int, count)
	if err == nil && len(elements) < count {
		err = fmt.Errorf("it has %d entries, not %d", len(elements), count)
	}
	if r.check(column, err); err != nil {
		return numbers
	}
	for i, element := range elements[:count] {
		if len(element) == 2 {
			numbers[i] = int(int16(le.Uint16(element)))
		} else if len(element) == 4 {
			numbers[i] = int(le.Uint32(element))
		}
	}
	return numbers
}

// storage reads a length and an alignment code.
func (r *row) storage(length, align string) tuple.Column {
	column := tuple.Column{Len: r.int(length), Align: 1}
	shift := strings.IndexByte("csid", r.char(align))
	if shift < 0 || column.Len == 0 || column.Len < tuple.CString {
		r.check(length, fmt.Errorf("no type has length %d and alignment %q", column.Len, r.char(align)))
		return column
	}
	column.Align <<= shift
	return column
}

// bootstrapTypes has the types of the columns that are known without pg_attribute.
var bootstrapTypes = map[string]tuple.Column{
	"byte": {Len: 1, Align: 1},
	"int2": {Len: 2, Align: 2},
	"int4": {Len: 4, Align: 4},
	"name": {Len: 64, Align: 1},
	"var":  {Len: tuple.Varlena, Align: 4},
	"var8": {Len: tuple.Varlena, Align: 8},
}

// bootstrap makes columns from words: a type, and the names that have it.
func bootstrap(parts ...string) []Column {
	var columns []Column
	var storage tuple.Column
	for word := range strings.FieldsSeq(strings.Join(parts, " ")) {
		if s, ok := bootstrapTypes[word]; ok {
			storage = s
		} else {
			columns = append(columns, Column{Name: word, Storage: storage})
		}
	}
	return columns
}

// aclType is wider from 16 on, when privileges grew to 64 bits.
func aclType(v wal.Version) string {
	if v < 16 {
		return "var"
	}
	return "var8"
}

func attributeColumns(v wal.Version) []Column {
	const flags = "byte attbyval attalign attstorage attcompression attnotnull atthasdef atthasmissing " +
		"attidentity attgenerated attisdropped attislocal"
	middle := map[wal.Version][]string{
		15: {"int4 attstattarget int2 attlen attnum int4 attndims attcacheoff atttypmod", flags, "int4 attinhcount attcollation"},
		16: {"int2 attlen attnum int4 attcacheoff atttypmod int2 attndims", flags, "int2 attinhcount attstattarget int4 attcollation"},
		17: {"int2 attlen attnum int4 attcacheoff atttypmod int2 attndims", flags, "int2 attinhcount int4 attcollation int2 attstattarget"},
		18: {"int2 attlen attnum int4 atttypmod int2 attndims", flags, "int2 attinhcount int4 attcollation int2 attstattarget"},
	}[min(v, 18)]
	return bootstrap("int4 attrelid name attname int4 atttypid", strings.Join(middle, " "),
		aclType(v), "attacl var attoptions attfdwoptions var8 attmissingval")
}

func databaseColumns(v wal.Version) []Column {
	columns := bootstrap("int4 oid name datname int4 datdba encoding byte datlocprovider datistemplate datallowconn dathasloginevt",
		"int4 datconnlimit datfrozenxid datminmxid dattablespace var datcollate datctype datlocale daticurules datcollversion",
		aclType(v), "datacl")
	return slices.DeleteFunc(columns, func(c Column) bool {
		return c.Name == "dathasloginevt" && v < 17 || c.Name == "daticurules" && v < 16
	})
}
