package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

func (c *Catalog) readInheritance(ctx context.Context, only oidSet) error {
	parents := map[OID][]OID{}
	err := c.eachOf(ctx, pgInherits, only, func(r *row) {
		from, to, leaving := r.oid("inhparent"), r.oid("inhrelid"), r.bool("inhdetachpending")
		if r.err != nil {
			return
		}
		parents[to] = append(parents[to], from)
		switch parent, child := c.Relations[from], c.Relations[to]; {
		case parent == nil:
			c.Damage.add(fmt.Errorf("pg_inherits gives relation %d the parent %d, which is not in pg_class", to, from))
		case child == nil:
			parent.LacksChildren = fmt.Errorf("pg_inherits gives %v the child %d, which is not in pg_class", parent, to)
			c.Damage.add(parent.LacksChildren)
		case !leaving && !child.Temporary:
			parent.Children = append(parent.Children, child)
		}
	})
	if err == nil {
		err = c.checkFamilies(ctx, parents)
	}
	for _, rel := range c.Relations {
		slices.SortFunc(rel.Children, func(a, b *Relation) int { return cmp.Compare(a.OID, b.OID) })
	}
	return err
}

// Family returns rel and each relation below it once, in the order in which a
// query on rel reads them: partitions depth first by their bounds, and heirs
// breadth first by age.
func (c *Catalog) Family(ctx context.Context, rel *Relation) []*Relation {
	var family []*Relation
	seen := map[*Relation]bool{rel: true}
	for queue := []*Relation{rel}; len(queue) > 0; {
		rel, queue = queue[0], queue[1:]
		family = append(family, rel)
		var children []*Relation
		for _, child := range rel.Children {
			if !seen[child] {
				seen[child], children = true, append(children, child)
			}
		}
		if rel.Kind == PartitionedTable {
			c.sortPartitions(ctx, children)
			queue = append(children, queue...)
		} else {
			queue = append(queue, children...)
		}
	}
	return family
}

// boundValue is one value of a partition's bound. A rank other than 0 stands
// for one below or above all values.
type boundValue struct {
	rank int
	typ  *datum.Type
	data []byte
}

// The ranks above all values. MINVALUE is -1 and MAXVALUE 1.
const (
	nullRank    = 2
	defaultRank = 3
)

func (a boundValue) compare(b boundValue) int {
	if a.rank != b.rank || a.typ == nil || b.typ == nil {
		return cmp.Compare(a.rank, b.rank)
	}
	order, _ := a.typ.Compare(a.data, b.data)
	return order
}

// sortPartitions orders partitions by the least value that each takes. Values
// that cannot be compared count as equal: the order is only a courtesy.
func (c *Catalog) sortPartitions(ctx context.Context, partitions []*Relation) {
	least := make(map[*Relation][]boundValue, len(partitions))
	for _, p := range partitions {
		least[p] = c.leastBound(ctx, p.bound)
	}
	slices.SortStableFunc(partitions, func(a, b *Relation) int {
		return slices.CompareFunc(least[a], least[b], boundValue.compare)
	})
}

var (
	hashBound  = lazyre.New(`:strategy h .*:modulus (\d+) :remainder (\d+)`)
	boundParts = lazyre.New(`:kind (-?1) |:consttype (\d+) [^}]*:constvalue (?:<>|\d+ \[([^\]]*)\])`)
)

// leastBound reads the node tree in pg_class.relpartbound.
func (c *Catalog) leastBound(ctx context.Context, tree string) []boundValue {
	number := func(s string) int { n, _ := strconv.Atoi(s); return n }
	if m := hashBound.FindStringSubmatch(tree); m != nil {
		return []boundValue{{rank: number(m[1])}, {rank: number(m[2])}}
	}
	tree, _, _ = strings.Cut(tree, ":upperdatums")
	var values []boundValue
	for _, m := range boundParts.FindAllStringSubmatch(tree, -1) {
		value := boundValue{rank: number(m[1])}
		for field := range strings.FieldsSeq(m[3]) {
			value.data = append(value.data, byte(number(field)))
		}
		if value.data != nil {
			value.typ, value.data = c.constant(ctx, OID(number(m[2])), value.data)
		} else if value.rank == 0 {
			value.rank = nullRank
		}
		values = append(values, value)
	}
	switch {
	case len(values) == 0:
		return []boundValue{{rank: defaultRank}}
	case strings.Contains(tree, ":strategy l "):
		return []boundValue{slices.MinFunc(values, boundValue.compare)}
	}
	return values
}

// constant returns the type and data of a value in a node tree, or nil if it
// cannot be compared.
func (c *Catalog) constant(ctx context.Context, oid OID, stored []byte) (*datum.Type, []byte) {
	typ, err := c.Type(ctx, oid)
	if err != nil || !typ.IsOrdered() {
		return nil, nil
	}
	if typ.Storage.Len == tuple.Varlena && toast.Size(stored) > 0 {
		data, _ := toast.Plain(stored)
		return typ, data
	}
	return typ, stored[:min(max(typ.Storage.Len, 0), len(stored))]
}
