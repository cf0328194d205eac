package catalog

import (
	"maps"
	"slices"
)

// ClassOID is the OID of pg_class.
const ClassOID = pgClass

// IsRead reports whether this package may read the catalog with that OID. Until a catalog
// is rewritten, that is also the number of its file.
func IsRead(oid OID) bool {
	return catalogNames[oid] != "" || oid == pgAttribute || oid == pgTablespace
}

// Read returns the catalogs that this package may read.
func (c *Catalog) Read() []*Relation {
	return slices.DeleteFunc(c.inOrder(), func(rel *Relation) bool { return !IsRead(rel.OID) })
}

// ReadOIDs lists the OIDs for which IsRead holds.
func ReadOIDs() []OID {
	return append(slices.Collect(maps.Keys(catalogNames)), pgAttribute, pgTablespace)
}

// WithToast returns rel, and its TOAST table and that table's indexes if it has one.
func (r *Relation) WithToast() []*Relation {
	if r.Toast == nil {
		return []*Relation{r}
	}
	return append([]*Relation{r, r.Toast}, r.Toast.Indexes...)
}
