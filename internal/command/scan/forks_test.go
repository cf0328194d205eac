package scan

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// With every relation's file moved into memory, a scan gives what COPY does.
func TestForksThatAreNotFiles(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	c.Exec("create table t (n int primary key, body text)", "alter table t alter body set storage external",
		"insert into t select n, repeat(md5(n::text), n % 100) from generate_series(1, 2000) n", "delete from t where n % 3 = 0")
	c.Stop()
	server := newOracle(t, c, "postgres")

	dir, err := datadir.Open(c.Dir)
	if err != nil {
		t.Fatal(err)
	}
	listing, err := dir.Walk()
	if err != nil {
		t.Fatal(err)
	}
	memory := map[string][]byte{}
	for _, f := range listing.Files {
		memory[f.Path] = c.ReadFile(f.Path)
		if err := os.Remove(c.Path(f.Path)); err != nil {
			t.Fatal(err)
		}
	}
	cluster, err := openWith(t, c.Dir, aio.Config{}, Options{Forks: func(rel wal.Relation, fork wal.Fork) (*io.SectionReader, error) {
		data, ok := memory[dir.ForkPath(rel, fork, 0)]
		if !ok {
			return nil, fs.ErrNotExist
		}
		return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	for what, request := range map[string]Request{"t": {Table: "t"}, "(select * from t order by n)": {Table: "t", Index: "t_pkey"}} {
		if got, _ := export(t, cluster, request); got != server.copy(t, what, "") {
			t.Errorf("%+v differs from COPY", request)
		}
	}
}
