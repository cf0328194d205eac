package catalog

import (
	"context"
	"errors"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/wal"
)

const pgTablespace OID = 1213

// Tablespace is a row of pg_tablespace.
type Tablespace struct {
	OID  OID
	Name string
}

// Tablespaces lists the tablespaces that users have made. With an error it
// returns those that it could read.
func (s Source) Tablespaces(ctx context.Context) ([]Tablespace, error) {
	shared, err := s.readMap(datadir.GlobalTablespace, 0)
	if err != nil {
		return nil, err
	}
	files := wal.Relation{Tablespace: datadir.GlobalTablespace, File: shared[pgTablespace]}
	var list []Tablespace
	var damage Damage
	err = s.each(ctx, "pg_tablespace", files, bootstrap("int4 oid name spcname int4 spcowner", aclType(s.Dir.Control.Version), "spcacl var spcoptions"), nil, damage.add, func(r *row) {
		if t := (Tablespace{r.oid("oid"), r.name("spcname")}); r.err == nil && t.OID != datadir.DefaultTablespace && t.OID != datadir.GlobalTablespace {
			list = append(list, t)
		}
	})
	return list, errors.Join(append(damage, err)...)
}
