package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestCrashAfterAPromotion(t *testing.T) {
	c := pgtest.New(t, pgtest.Newest(t), pgtest.Options{})
	c.Open()
	c.WriteFile("standby.signal", "")
	c.Start("bgwriter_lru_maxpages=0", "shared_buffers=16MB")
	c.Exec("select pg_promote()")
	c.Exec("set allow_in_place_tablespaces = on", "create tablespace elsewhere location ''",
		"create table t (n int, filler char(900)) with (fillfactor = 10) tablespace elsewhere",
		"insert into t select n, '' from generate_series(1, 50) n", "select count(*) from t", "checkpoint", "delete from t where n <= 7")
	path := c.Path(c.Value("select pg_relation_filepath('t')"))
	c.Crash()

	var out strings.Builder
	if err := run(t.Context(), c.Dir, &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		fmt.Sprintf("WAL from %s to ", c.ControlData()["Latest checkpoint's REDO location"]), ", on timeline 2\n",
		"\nHeap/DELETE: 7\n", "\nXLOG/CHECKPOINT_ONLINE: 1\n", path + ": 50 pages, 7 changed, 7 not yet written\n",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is not in:\n%s", want, &out)
		}
	}
}
