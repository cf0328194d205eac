package transactions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/wal"
)

// A row is never changed once it has been read.
type row = catalog.NameRow

// isTable reports whether a relation's rows are a user's.
func isTable(r *row) bool {
	return !catalog.IsSystemOID(r.OID) && r.Rewrites == 0 &&
		(r.Kind == catalog.Table || r.Kind == catalog.PartitionedTable || r.Kind == catalog.MaterializedView)
}

// fileID is a file within a database. Its tablespace is 0 for the database's own.
type fileID struct{ tablespace, file wal.OID }

func fileOf(r *row) fileID { return fileID{r.Tablespace, r.File} }

// database is the committed names in one database, as far as they are known.
type database struct {
	oid, tablespace wal.OID
	name            string
	encoding        catalog.Encoding
	whole           bool // its catalogs have been read, and not only changes to them

	relations map[wal.OID]*row
	files     map[fileID]*row // until the commit that removes the file
	schemas   map[wal.OID]string
	parents   map[wal.OID][]wal.OID
	mapped    map[wal.OID]bool // the files that its relation map has named
}

// names has the databases by OID.
type names map[wal.OID]*database

func (n names) database(oid wal.OID) *database {
	if n[oid] == nil {
		n[oid] = &database{
			oid: oid, encoding: catalog.UTF8, relations: map[wal.OID]*row{}, files: map[fileID]*row{},
			schemas: map[wal.OID]string{}, parents: map[wal.OID][]wal.OID{}, mapped: map[wal.OID]bool{},
		}
	}
	return n[oid]
}

// put adds or replaces a row of a database's catalogs, and returns the database that it is about.
func (n names) put(in wal.OID, r *row) *database {
	if r.Catalog == catalog.DatabaseOID {
		in = r.OID
	}
	db := n.database(in)
	switch r.Catalog {
	case catalog.DatabaseOID:
		db.name, db.tablespace, db.encoding = r.Name, r.Tablespace, r.Encoding
	case catalog.NamespaceOID:
		db.schemas[r.OID] = r.Name
	case catalog.InheritsOID:
		if !slices.Contains(db.parents[r.OID], r.Parent) {
			db.parents[r.OID] = append(slices.Clip(db.parents[r.OID]), r.Parent)
		}
	default:
		if db.relations[r.OID] = r; r.File != 0 {
			db.files[fileOf(r)] = r
		}
	}
	return db
}

func (n names) remove(in wal.OID, r *row) {
	switch db := n.database(in); r.Catalog {
	case catalog.DatabaseOID:
		delete(n, r.OID)
	case catalog.NamespaceOID:
		delete(db.schemas, r.OID)
	case catalog.InheritsOID:
		db.parents[r.OID] = slices.DeleteFunc(slices.Clone(db.parents[r.OID]), func(p wal.OID) bool { return p == r.Parent })
		if len(db.parents[r.OID]) == 0 {
			delete(db.parents, r.OID)
		}
	default:
		delete(db.relations, r.OID)
	}
}

// copyFrom makes db what CREATE DATABASE makes of a template.
func (db *database) copyFrom(template *database) {
	db.relations, db.files, db.schemas = maps.Clone(template.relations), maps.Clone(template.files), maps.Clone(template.schemas)
	db.parents, db.mapped, db.whole = maps.Clone(template.parents), maps.Clone(template.mapped), template.whole
}

func (db *database) String() string { return cmp.Or(db.name, fmt.Sprint(db.oid)) }

func (db *database) fileID(rel wal.Relation) fileID {
	if id := (fileID{rel.Tablespace, rel.File}); db.files[id] != nil || db.tablespace != 0 && rel.Tablespace != db.tablespace {
		return id
	}
	return fileID{0, rel.File}
}

// owner returns the relation that a file belongs to, or nil.
func (db *database) owner(rel wal.Relation) *row {
	if r := db.files[db.fileID(rel)]; r != nil {
		return cmp.Or(db.relations[r.OID], r)
	}
	return nil
}

// isSystemFile reports whether a file is known to be a catalog's without a look at pg_class.
func (db *database) isSystemFile(rel wal.Relation) bool {
	return rel.Database == 0 || catalog.IsSystemOID(rel.File) || db.mapped[rel.File]
}

// nameOf returns a relation's name as SQL writes it, or "" if its schema is unknown.
func (db *database) nameOf(r *row) string {
	if schema, known := db.schemas[r.Schema]; known {
		return db.encoding.Decode(TableName{schema, r.Name}.String())
	}
	return ""
}

// lineage returns a relation and all that it inherits from, also by the former links.
func (db *database) lineage(oid wal.OID, former map[wal.OID][]wal.OID) []wal.OID {
	line := []wal.OID{oid}
	for i := 0; i < len(line); i++ {
		for _, parent := range slices.Concat(db.parents[line[i]], former[line[i]]) {
			if !slices.Contains(line, parent) {
				line = append(line, parent)
			}
		}
	}
	return line
}
