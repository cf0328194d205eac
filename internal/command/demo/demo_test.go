package demo

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
)

func TestClusterIsSmall(t *testing.T) {
	if size := len(cluster) + len(recoveredDigests) + len(restoredDigests); size > 3e6 {
		t.Errorf("%d bytes are embedded, want 3 MB at most", size)
	}
}

func TestDigestsAreThoseOfPostgreSQL(t *testing.T) {
	dir := pgtest.Dir(t)
	if err := unpack(t.Context(), "cluster", dir); err != nil {
		t.Fatal(err)
	}
	if differences, _, err := compare(t.Context(), recoveredDigests, dir); err != nil || len(differences) == 0 {
		t.Fatalf("before recovery: %v, %v; want differences", differences, err)
	}
	pgtest.At(t, pgtest.Major(t, 18), dir).Open()
	if differences, _, err := compare(t.Context(), recoveredDigests, dir); err != nil || len(differences) > 0 {
		t.Errorf("after recovery: %v, %v", differences, err)
	}
}

func TestRestoreBringsBackTheDeletedOrders(t *testing.T) {
	engine, err := aio.New(aio.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer engine.Close()
	scratch := pgtest.Dir(t)
	backup, err := openBackup(t.Context(), engine, scratch, recovery.Options{})
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(scratch, "restored")
	r, err := undoAccident(t.Context(), backup, dir)
	if err != nil || len(r.Differences) > 0 || r.Accident.Rows != 1000 {
		t.Fatalf("%v: %+v", err, r)
	}
	if differences, _, err := compare(t.Context(), recoveredDigests, dir); err != nil || len(differences) == 0 {
		t.Errorf("against the end of the WAL: %v, %v; want differences", differences, err)
	}
	c := pgtest.At(t, pgtest.Major(t, 18), dir)
	c.Start()
	if got := c.Value("select (count(*), count(*) filter (where status = 'shipped')) from orders"); got != "(20000,3000)" {
		t.Errorf("orders, and those shipped: %s", got)
	}
	var want strings.Builder
	if _, err := c.Connect("postgres").PgConn().CopyTo(t.Context(), &want, "copy (select * from orders where customer < 25 order by ctid) to stdout"); err != nil {
		t.Fatal(err)
	}
	if lost, err := bringBack(t.Context(), backup, r.Accident); err != nil || strings.Join(lost.Rows, "") != want.String() {
		t.Errorf("the %d lost rows are not the server's: %v", len(lost.Rows), err)
	}
}

func TestCommandNeedsNoServerAndLeavesNothing(t *testing.T) {
	scratch := pgtest.Dir(t)
	cmd := pgtest.Command(t, "demo")
	cmd.Env = []string{"TMPDIR=" + scratch}
	if out := pgtest.Capture(t, cmd); out.Status != 0 || strings.Count(out.Stdout, "same bytes") != 2 || !strings.Contains(out.Stdout, "--lost-by") {
		t.Errorf("%+v", out)
	}
	if left, _ := os.ReadDir(scratch); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestKeptClusterStartsAndIsNotOverwritten(t *testing.T) {
	dir := filepath.Join(pgtest.Dir(t), "it's kept")
	if out := pgtest.Pgahead(t, "demo", "--keep", dir); out.Status != 0 {
		t.Fatalf("%+v", out)
	}
	if out := pgtest.Pgahead(t, "demo", "--keep", dir); out.Status != 2 || !strings.Contains(out.Stderr, "not empty") {
		t.Errorf("a second time: %+v", out)
	}
	c := pgtest.At(t, pgtest.Major(t, 18), dir)
	c.Start()
	if got := c.Value("select status from orders order by id desc limit 1"); got != "the last commit" || strings.Contains(c.Log(), "redo starts") {
		t.Errorf("the last order is %q", got)
	}
}
