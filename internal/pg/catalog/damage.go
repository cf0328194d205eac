package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Damage lists what is wrong with catalogs, in the order in which it was found.
type Damage []error

func (d *Damage) add(err error) { *d = append(*d, err) }

// Explain adds the first damage, if there is any, to an error about something
// that was not found.
func (d Damage) Explain(err error) error {
	if len(d) == 0 {
		return err
	}
	return fmt.Errorf("%w; damage in the system catalogs may hide it: %v", err, d[0])
}

// loses returns the function that is told of a catalog's unreadable rows.
func (c *Catalog) loses(catalog OID) func(error) {
	return func(err error) {
		c.lost[catalog] = true
		c.Damage.add(err)
	}
}

// inOrder returns the relations by OID, so that damage is reported in one order.
func (c *Catalog) inOrder() []*Relation {
	return slices.SortedFunc(maps.Values(c.Relations), func(a, b *Relation) int { return cmp.Compare(a.OID, b.OID) })
}

// checkRelations compares pg_class with pg_attribute. That also finds rows
// which are gone without a trace, as on a page of zeros.
func (c *Catalog) checkRelations() {
	for _, rel := range c.inOrder() {
		if rel.Broken != nil {
			c.Damage.add(rel.Broken)
		}
	}
	for _, oid := range slices.Sorted(maps.Keys(c.columns)) {
		if c.Relations[oid] == nil {
			c.loses(pgClass)(fmt.Errorf("pg_attribute has columns of relation %d, which is not in pg_class", oid))
		}
	}
}

// checkFamilies marks the relations whose children pg_inherits may not all name.
// parents has its rows, by child.
func (c *Catalog) checkFamilies(ctx context.Context, parents map[OID][]OID) error {
	orphans := map[OID]error{}
	for _, rel := range c.inOrder() {
		if len(parents[rel.OID]) < rel.parents {
			err := fmt.Errorf("pg_inherits does not name the parent of %v", rel)
			if c.Damage.add(err); !rel.IsIndex() && !rel.Temporary {
				orphans[rel.OID] = err
			}
		}
	}
	unplaced, err := c.placeOrphans(ctx, orphans, parents)
	for _, rel := range c.Relations {
		switch {
		case !rel.hadChildren || rel.LacksChildren != nil:
		case len(unplaced) > 0:
			rel.LacksChildren = unplaced[slices.Min(slices.Collect(maps.Keys(unplaced)))]
		// A partition would be among the orphans, if pg_class has it. An heir need not be.
		case c.lost[pgInherits] && (c.lost[pgClass] || rel.Kind != PartitionedTable):
			rel.LacksChildren = errors.New("some rows of pg_inherits cannot be read")
		}
	}
	return err
}

// placeOrphans marks the orphans' parents, which pg_depend names too, and
// returns the orphans for which it found none.
func (c *Catalog) placeOrphans(ctx context.Context, orphans map[OID]error, parents map[OID][]OID) (map[OID]error, error) {
	if len(orphans) == 0 {
		return nil, nil
	}
	unplaced := maps.Clone(orphans)
	err := c.each(ctx, pgDepend, func(r *row) {
		child, parent := r.oid("objid"), c.Relations[r.oid("refobjid")]
		wholeTables := r.oid("classid") == pgClass && r.oid("refclassid") == pgClass && r.int("objsubid") == 0 && r.int("refobjsubid") == 0
		if wholeTables && r.err == nil && orphans[child] != nil && parent != nil && !slices.Contains(parents[child], parent.OID) {
			parent.LacksChildren = orphans[child]
			delete(unplaced, child)
		}
	})
	return unplaced, err
}
