package catalog

import (
	"bytes"

	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/wal"
)

// With pg_class, these catalogs give a file its name.
const (
	DatabaseOID  = pgDatabase
	NamespaceOID = pgNamespace
	InheritsOID  = pgInherits
)

// IsSystemOID reports whether initdb gave out an OID or a file's number.
func IsSystemOID(oid OID) bool { return oid < firstUserOID }

// NameRow is a row of one of those four, as far as names go.
type NameRow struct {
	Catalog OID
	OID     OID // in pg_inherits, the child's
	Parent  OID // only in pg_inherits
	Name    string

	Tablespace OID      // 0 for a relation in its database's
	Encoding   Encoding // of a database

	Schema, File        OID
	Rewrites            OID // the table whose rows are being copied into this one
	Kind                Kind
	Unlogged, Temporary bool
}

// DecodeNameRow reads a row without pg_attribute, which WAL need not show. These
// columns have fixed sizes and are never null:
//
//	pg_inherits   0 child  4 parent
//	pg_namespace  0 oid    4 name
//	pg_database   0 oid    4 name  72 encoding  92 tablespace
//	pg_class      0 oid    4 name  68 schema    88 file  92 tablespace
//	              114 persistence  115 kind  128 rewrites, each 4 later from PostgreSQL 18 on
func DecodeNameRow(catalog OID, version wal.Version, t tuple.Heap) (r NameRow, ok bool) {
	b := t.ColumnBytes()
	if len(b) < map[OID]int{pgInherits: 8, pgNamespace: 68, pgDatabase: 96, pgClass: 136}[catalog] {
		return r, false
	}
	oid := func(at int) OID { return OID(le.Uint32(b[at:])) }
	if r.Catalog, r.OID = catalog, oid(0); catalog == pgInherits {
		r.Parent = oid(4)
		return r, true
	}
	name, _, _ := bytes.Cut(b[4:68], []byte{0})
	switch r.Name = string(name); catalog {
	case pgDatabase:
		r.Encoding, r.Tablespace = Encoding(oid(72)), oid(92)
	case pgClass:
		r.Schema, r.File, r.Tablespace = oid(68), oid(88), oid(92)
		if version >= 18 {
			b = b[4:]
		}
		r.Unlogged, r.Temporary, r.Kind, r.Rewrites = b[114] == 'u', b[114] == 't', Kind(b[115]), oid(128)
		if r.File == 0 && r.Rewrites != 0 {
			r.File = r.OID // a mapped catalog's next file
		}
	}
	return r, true
}

// RelationMap returns the files of a database's mapped catalogs, or for database 0 the shared ones'.
func (s Source) RelationMap(tablespace, database OID) (map[OID]OID, error) {
	return s.readMap(tablespace, database)
}

// DecodeRelationMap reads a relation map whose checksum has been checked.
func DecodeRelationMap(data []byte) map[OID]OID {
	files := map[OID]OID{}
	for at := 8; at+8 <= len(data) && uint32(at/8) <= le.Uint32(data[4:]); at += 8 {
		files[OID(le.Uint32(data[at:]))] = OID(le.Uint32(data[at+4:]))
	}
	return files
}

// StoredName turns a name that a user typed into the one in a database of this encoding.
func (e Encoding) StoredName(name string) string {
	return (&Catalog{Database: Database{Encoding: e}}).StoredName(name)
}
