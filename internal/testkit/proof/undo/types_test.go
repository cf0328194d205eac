package undo

import (
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// Some values are printed with the help of further catalogs, shared ones among them.
func TestValuesThatNeedCatalogs(t *testing.T) {
	t.Parallel()
	s := newSite(t, pgtest.Newest(t), pgtest.Options{})
	s.backUp("first")
	db := connect(t, s.Cluster, "postgres")
	db.exec("create role clerk", "create extension hstore", "create text search configuration own (copy = simple)", "vacuum full pg_authid, pg_operator",
		`create table t as select 'clerk'::regrole, '=r/clerk'::aclitem, 'own'::regconfig, 'simple'::regdictionary,
			'->(hstore,text)'::regoperator, 'akeys'::regproc, 'a=>1'::hstore, 't'::tsvector`)
	want := db.copy("table t")
	xid := db.commit("drop table t", "drop extension hstore", "alter role clerk rename to former")
	s.finish().prints(t, want, "-d", "postgres", "t", "--lost-by", xid)
}
