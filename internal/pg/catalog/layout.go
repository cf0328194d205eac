package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
)

// checkLayouts has pg_attribute confirm the layouts that reading starts from: its
// own and pg_database's, and those of DecodeNameRow. If its own has changed, rows read with
// the old one cannot describe the old one. Any database will do, since damage may silence some.
func (s Source) checkLayouts(ctx context.Context, databases []Database) error {
	var first error
	for _, db := range databases {
		err := s.checkLayoutsIn(ctx, db)
		if err == nil || ctx.Err() != nil {
			return err
		}
		first = cmp.Or(first, err)
	}
	return fmt.Errorf("catalog version %d is later than the one that pgahead was tested with, and its layout cannot be confirmed: %w; use a newer pgahead, or start the server",
		s.Dir.Control.CatalogVersion, first)
}

func (s Source) checkLayoutsIn(ctx context.Context, db Database) (err error) {
	c := s.newCatalog(db)
	if c.mapped, err = s.readMap(db.Tablespace, db.OID); err != nil {
		return err
	}
	listed, err := c.readColumns(ctx, setOf(pgAttribute, pgDatabase, pgInherits, pgNamespace, pgClass))
	switch version := s.Dir.Control.Version; {
	case err != nil:
		return err
	case !slices.EqualFunc(listed[pgAttribute], attributeColumns(version), sameLayout):
		return fmt.Errorf("pg_attribute does not have the columns of PostgreSQL %d", version)
	case !slices.EqualFunc(listed[pgDatabase], databaseColumns(version), sameLayout):
		return fmt.Errorf("pg_database does not have the columns of PostgreSQL %d", version)
	}
	for _, want := range nameColumns {
		columns, leading := listed[want.oid], bootstrap(want.columns)
		if !slices.EqualFunc(columns[:min(len(columns), len(leading))], leading, sameLayout) {
			return fmt.Errorf("%s does not have the columns of PostgreSQL %d", want.name, s.Dir.Control.Version)
		}
	}
	return nil
}

// nameColumns are the leading columns, in PostgreSQL 19, that give DecodeNameRow its offsets.
var nameColumns = []struct {
	oid           OID
	name, columns string
}{
	{pgInherits, "pg_inherits", "int4 inhrelid inhparent"},
	{pgNamespace, "pg_namespace", "int4 oid name nspname"},
	{pgClass, "pg_class", `int4 oid name relname int4 relnamespace reltype reloftype relowner relam relfilenode reltablespace
		relpages reltuples relallvisible relallfrozen reltoastrelid byte relhasindex relisshared relpersistence relkind
		int2 relnatts relchecks byte relhasrules relhastriggers relhassubclass relrowsecurity relforcerowsecurity
		relispopulated relreplident relispartition int4 relrewrite`},
}

func sameLayout(a, b Column) bool {
	return a.Name == b.Name && a.Storage.Len == b.Storage.Len && a.Storage.Align == b.Storage.Align
}
