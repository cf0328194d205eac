package undo

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestDamageCostsOnlyItsTable(t *testing.T) {
	t.Parallel()
	s := newSite(t, pgtest.Newest(t), pgtest.Options{})
	db := connect(t, s.Cluster, "postgres")
	db.exec("create table sound as select generate_series(1, 1000) n", "create table spoilt as table sound", "create table gone as table sound")
	all, pastFirstPage, file := db.copy("table sound"), db.copy("select * from spoilt where ctid >= '(1,0)'"), s.FileOf("spoilt")
	gone := s.FileOf("gone")
	s.backUp("only", "--no-manifest")
	from := s.finish()
	pgtest.At(t, s.Install, filepath.Join(s.backups, "only")).Flip(file, 5000)
	must(t, os.Remove(filepath.Join(s.backups, "only", gone)))

	from.prints(t, all, "-d", "postgres", "sound")
	from.refuses(t, gone+", the file of public.gone, is missing from the backup", "-d", "postgres", "gone")
	out := from.run(t, 2, "scan", "-d", "postgres", "spoilt")
	says(t, out, "block 0 of "+file+" (public.spoilt)", "--skip-damaged")
	sameRows(t, "skipping damage", from.run(t, 1, "scan", "-d", "postgres", "spoilt", "--skip-damaged").Stdout, pastFirstPage)

	dir := filepath.Join(pgtest.Dir(t), "data")
	if out := pgtest.Pgahead(t, append([]string{"restore", "-D", dir, "-d", "postgres", "--only", "spoilt"}, from...)...); out.Status < 2 || !strings.Contains(out.Stderr, file) {
		t.Errorf("restoring the damaged table: %+v", out)
	}
}
