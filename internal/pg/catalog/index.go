package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Index is a row of pg_index.
type Index struct {
	Table *Relation
	// Sources has, for each of the index's columns, its position among the
	// table's, or -1 for an expression.
	Sources []int
	Keys    []Key // the leading columns, by which it is ordered
	Valid   bool  // false if building or dropping it was cut short
	Partial bool
}

// Key says how an index orders one column.
type Key struct {
	Descending, NullsFirst bool

	collation, class OID
}

// SameRule reports whether two keys have one operator class and one collation.
func (k Key) SameRule(other Key) bool {
	return k.class == other.class && k.collation == other.collation
}

func (c *Catalog) readIndexes(ctx context.Context, only oidSet) error {
	err := c.eachOf(ctx, pgIndex, only, func(r *row) {
		rel, table, keys := c.Relations[r.oid("indexrelid")], c.Relations[r.oid("indrelid")], r.int("indnkeyatts")
		if rel == nil || table == nil || rel.Broken != nil || keys < 1 || keys > len(rel.Columns) {
			r.check("indexrelid", fmt.Errorf("index %d of table %d does not match pg_class", r.oid("indexrelid"), r.oid("indrelid")))
			return
		}
		index := &Index{
			Table:   table,
			Sources: r.vector("indkey", 2, len(rel.Columns)),
			Valid:   r.bool("indisvalid") && r.bool("indisready") && r.bool("indislive"),
			Partial: r.stored("indpred") != nil,
		}
		for i, number := range index.Sources {
			index.Sources[i] = max(number, 0) - 1
		}
		collations, classes := r.vector("indcollation", 4, keys), r.vector("indclass", 4, keys)
		for i, options := range r.vector("indoption", 2, keys) {
			index.Keys = append(index.Keys, Key{options&1 != 0, options&2 != 0, OID(collations[i]), OID(classes[i])})
		}
		if r.err == nil {
			rel.Index, table.Indexes = index, append(table.Indexes, rel)
		}
	})
	for _, rel := range c.inOrder() {
		if rel.IsIndex() && rel.Index == nil && !c.lost[pgIndex] {
			c.Damage.add(fmt.Errorf("pg_index has no row for index %v", rel))
		}
		slices.SortFunc(rel.Indexes, func(a, b *Relation) int { return strings.Compare(a.Name, b.Name) })
	}
	return err
}

// Collation is an order of strings.
type Collation struct {
	Name     string
	Bytewise bool // it orders as C does
}

// collation describes a provider and its locale. Only libc's C and POSIX and
// the server's built-in provider are known to order by bytes everywhere.
func (r *row) collation(provider, libcLocale, otherLocale string) Collation {
	if by := r.char(provider); by != 'c' {
		if _, ok := r.position[otherLocale]; !ok {
			return Collation{Bytewise: by == 'b'}
		}
		return Collation{string(r.data(otherLocale)), by == 'b'}
	}
	locale := string(r.data(libcLocale))
	return Collation{locale, locale == "C" || locale == "POSIX"}
}

const defaultCollation OID = 100

// Order says by what rule a key's values are ordered.
type Order struct {
	Class string // the operator class
	// Input is the type as which the class compares. It need not be the
	// column's: oid_ops can order an integer, and bpchar_ops a text.
	Input OID
	// Standard means that the class orders as Input's datum.Type.Compare does,
	// given a bytewise collation.
	Standard  bool
	Collation Collation // bytewise for a type that has none
}

// Order looks up the operator class and collation of a B-tree's key.
func (c *Catalog) Order(ctx context.Context, key Key) (Order, error) {
	order := Order{Collation: Collation{Bytewise: key.collation == 0}}
	err := c.eachOf(ctx, pgOpclass, setOf(key.class), func(r *row) {
		if r.oid("oid") == key.class {
			order.Class, order.Input = r.name("opcname"), r.oid("opcintype")
			order.Standard = key.class < firstUserOID && r.err == nil
		}
	})
	switch {
	case err != nil, key.collation == 0:
	case order.Standard && strings.HasSuffix(order.Class, "_pattern_ops"):
		order.Collation.Bytewise = true
	case key.collation == defaultCollation:
		order.Collation = c.Database.Collation
	default:
		err = c.eachOf(ctx, pgCollation, setOf(key.collation), func(r *row) {
			if r.oid("oid") == key.collation {
				order.Collation = Collation{r.name("collname"), r.collation("collprovider", "collcollate", "colllocale").Bytewise}
			}
		})
	}
	return order, err
}
