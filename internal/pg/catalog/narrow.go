package catalog

import (
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/tuple"
)

// oidSet picks a catalog's rows by their first column, which is an OID in each
// that is read this way. A nil set picks all.
type oidSet map[OID]bool

func setOf(oids ...OID) oidSet {
	set := oidSet{}
	for _, oid := range oids {
		set[oid] = true
	}
	return set
}

// excludes reports whether t is plainly a row of something else.
func (s oidSet) excludes(t tuple.Heap) bool {
	if s == nil {
		return false
	}
	first, ok := t.FirstWord()
	return ok && !s[OID(first)]
}

// OpenFor is Open for a caller that wants one table, named as Lookup takes it. The
// Catalog may then hold only that table, its descendants and ancestors, their indexes and
// TOAST tables, and the catalogs themselves; types are read as they are asked for.
//
// That is so only while all is well. If the table is missing, or any damage is met,
// the whole database is read, and checked as Open does.
func (s Source) OpenFor(ctx context.Context, db Database, table string) (*Catalog, error) {
	c := s.newCatalog(db)
	if c.readNarrowly(ctx, table) {
		return c, nil
	}
	return s.Open(ctx, db)
}

// readNarrowly reports whether it has read all that concerns a table, and met no trouble.
func (c *Catalog) readNarrowly(ctx context.Context, table string) bool {
	c.narrow = true
	if c.readRelations(ctx, setOf(ReadOIDs()...)) != nil {
		return false
	}
	found, err := c.find(ctx, table)
	// The catalogs, which have been read, are among the system tables.
	if err != nil || len(found) == 0 || slices.Min(found) < firstUserOID {
		return false
	}
	links, err := c.readLinks(ctx)
	wanted := setOf(found...)
	if links.extend(wanted, false); err != nil || c.addDependents(ctx, wanted) != nil {
		return false
	}
	if links.extend(wanted, true); c.readRelations(ctx, wanted) != nil {
		return false
	}
	if slices.ContainsFunc(found, func(oid OID) bool { return c.Relations[oid] == nil || c.Relations[oid].hadChildren }) && !c.allHaveParents(ctx, links) {
		return false
	}
	return c.describe(ctx, wanted) == nil && len(c.Damage) == 0
}

// find returns the relations that a name may stand for.
func (c *Catalog) find(ctx context.Context, table string) (found []OID, err error) {
	name, schemas, err := c.splitName(table)
	if err != nil {
		return nil, err
	}
	searched := oidSet{}
	err = c.each(ctx, pgNamespace, func(r *row) {
		if slices.ContainsFunc(schemas, func(schema string) bool { return r.named("nspname", schema) }) {
			searched[r.oid("oid")] = true
		}
	})
	if err != nil {
		return nil, err
	}
	err = c.each(ctx, pgClass, func(r *row) {
		if r.named("relname", name) && searched[r.oid("relnamespace")] {
			found = append(found, r.oid("oid"))
		}
	})
	return found, err
}

// links is pg_inherits.
type links []struct{ parent, child OID }

func (c *Catalog) readLinks(ctx context.Context) (all links, err error) {
	err = c.each(ctx, pgInherits, func(r *row) { all = append(all, links{{r.oid("inhparent"), r.oid("inhrelid")}}...) })
	return all, err
}

// extend adds to a set all descendants, or all ancestors.
func (all links) extend(set oidSet, upward bool) {
	for size := -1; size != len(set); {
		size = len(set)
		for _, link := range all {
			if upward && set[link.child] {
				set[link.parent] = true
			} else if !upward && set[link.parent] {
				set[link.child] = true
			}
		}
	}
}

// allHaveParents reports whether pg_inherits names as many parents for each relation
// as its own rows imply. One that has lost its link might be anybody's child.
func (c *Catalog) allHaveParents(ctx context.Context, all links) bool {
	parents, whole := map[OID]int32{}, true
	for _, link := range all {
		parents[link.child]++
	}
	err := c.each(ctx, pgClass, func(r *row) {
		whole = whole && (!r.bool("relispartition") || parents[r.oid("oid")] > 0)
	})
	return err == nil && c.eachAttribute(ctx, nil, func(r *row) {
		if n := r.int("attinhcount"); n > 0 && r.int("attnum") > 0 && !r.bool("attisdropped") {
			whole = whole && n <= int(parents[r.oid("attrelid")])
		}
	}) == nil && whole
}

// addDependents adds to some tables their TOAST tables, and the indexes of both.
func (c *Catalog) addDependents(ctx context.Context, set oidSet) error {
	err := c.eachOf(ctx, pgClass, set, func(r *row) {
		if toast := r.oid("reltoastrelid"); toast != 0 {
			set[toast] = true
		}
	})
	if err != nil {
		return err
	}
	return c.each(ctx, pgIndex, func(r *row) {
		if set[r.oid("indrelid")] {
			set[r.oid("indexrelid")] = true
		}
	})
}

// columnTypes returns the types of the columns of all relations that have been read,
// other than the catalogs.
func (c *Catalog) columnTypes() oidSet {
	types := oidSet{}
	for _, rel := range c.Relations {
		for i := 0; i < len(rel.Columns) && !rel.IsSystem(); i++ {
			types[rel.Columns[i].Type] = true
		}
	}
	return types
}
