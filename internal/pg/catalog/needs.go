package catalog

import (
	"context"
	"maps"
	"slices"
)

// ClassOID is the OID of pg_class.
const ClassOID = pgClass

// IsRead reports whether this package may read the catalog with that OID. Until a catalog
// is rewritten, that is also the number of its file.
func IsRead(oid OID) bool {
	return catalogNames[oid] != "" || oid == pgAttribute || oid == pgDatabase || oid == pgTablespace
}

// Read returns the catalogs that this package may read.
func (c *Catalog) Read() []*Relation {
	return slices.DeleteFunc(c.inOrder(), func(rel *Relation) bool { return !IsRead(rel.OID) })
}

// ReadOIDs lists the OIDs for which IsRead holds.
func ReadOIDs() []OID {
	return append(slices.Collect(maps.Keys(catalogNames)), pgAttribute, pgDatabase, pgTablespace)
}

// WithToast returns rel, and its TOAST table and that table's indexes if it has one.
func (r *Relation) WithToast() []*Relation {
	if r.Toast == nil {
		return []*Relation{r}
	}
	return append([]*Relation{r, r.Toast}, r.Toast.Indexes...)
}

// Sequences returns the sequences that some tables own, or name in their columns' defaults.
func (c *Catalog) Sequences(ctx context.Context, tables []*Relation) (sequences []*Relation, err error) {
	wanted, defaults := map[OID]bool{}, map[OID]bool{}
	for _, rel := range tables {
		wanted[rel.OID] = true
	}
	if err := c.each(ctx, pgAttrdef, func(r *row) { defaults[r.oid("oid")] = wanted[r.oid("adrelid")] }); err != nil {
		return nil, err
	}
	err = c.each(ctx, pgDepend, func(r *row) {
		class, object, on := r.oid("classid"), r.oid("objid"), r.oid("refobjid")
		var found *Relation
		switch {
		case r.oid("refclassid") != pgClass:
		case class == pgClass && wanted[on]:
			found = c.Relations[object]
		case class == pgAttrdef && defaults[object]:
			found = c.Relations[on]
		}
		if found != nil && found.Kind == Sequence {
			sequences = append(sequences, found)
		}
	})
	return sequences, err
}
