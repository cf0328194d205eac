package demo

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestClusterIsSmall(t *testing.T) {
	if size := len(cluster) + len(digests); size > 3e6 {
		t.Errorf("%d bytes are embedded, want 3 MB at most", size)
	}
}

func TestDigestsAreThoseOfPostgreSQL(t *testing.T) {
	dir := pgtest.Dir(t)
	if err := unpack(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	if differences, _, err := compare(t.Context(), dir); err != nil || len(differences) == 0 {
		t.Fatalf("before recovery: %v, %v; want differences", differences, err)
	}
	pgtest.At(t, pgtest.Major(t, 18), dir).Open()
	if differences, _, err := compare(t.Context(), dir); err != nil || len(differences) > 0 {
		t.Errorf("after recovery: %v, %v", differences, err)
	}
}

func TestCommandNeedsNoServerAndLeavesNothing(t *testing.T) {
	scratch := pgtest.Dir(t)
	cmd := pgtest.Command(t, "demo")
	cmd.Env = []string{"TMPDIR=" + scratch}
	if out := pgtest.Capture(t, cmd); out.Status != 0 || !strings.Contains(out.Stdout, "same bytes") {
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
