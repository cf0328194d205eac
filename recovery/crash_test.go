package recovery_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/recovery"
)

// crashedPgbench is a cluster killed after an initialisation, a checkpoint in
// the case of oltp, transactions and a vacuum.
func crashedPgbench(t *testing.T, scale int, oltp bool, settings ...string) *pgtest.Cluster {
	c := pgtest.StartOnDisk(t, pgtest.Newest(t), append(settings, "shared_buffers=16MB", "max_wal_size=2GB")...)
	c.Run("pgbench", "-i", "-q", "-s", fmt.Sprint(scale), "postgres")
	if oltp {
		c.Exec("checkpoint")
	}
	c.Run("pgbench", "-n", "-c", "2", "-t", "1500", "postgres")
	c.Exec("vacuum analyze")
	c.Run("pgbench", "-n", "-t", "300", "postgres")
	c.Crash()
	return c
}

func TestPgbenchUnderEveryMethod(t *testing.T) {
	crashed := crashedPgbench(t, 1, true)
	theirs := opened(crashed)
	methods := []aio.Method{aio.Sync, aio.Worker, aio.Auto}
	limits := []int{1, 16, 32, 128}
	for i, method := range methods {
		for k, direct := range []aio.Direct{aio.DirectOn, aio.DirectOff} {
			io := aio.Config{Method: method, Direct: direct, CombineLimit: limits[(2*i+k)%len(limits)] * 8192}
			t.Run(fmt.Sprintf("%v, direct %v, %d kB", method, direct, io.CombineLimit>>10), func(t *testing.T) {
				ours := crashed.CopyFor(t)
				result := recoverOK(t, ours, recovery.Options{IO: io, Jobs: 1 + i + k})
				if result.Ending != recovery.Finished || result.PagesWritten == 0 {
					t.Errorf("got %+v", result)
				}
				sameBytes(t, ours, theirs)
			})
		}
	}
}

func TestLessMemoryThanPages(t *testing.T) {
	for _, tc := range []struct {
		name     string
		scale    int
		oltp     bool
		memory   int64
		settings []string
	}{
		{"bulk", 4, false, 32 << 20, nil},
		{"oltp", 1, true, 2 << 20, nil},
		{"without page images", 1, true, 2 << 20, []string{"full_page_writes=off"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			ours := crashedPgbench(t, tc.scale, tc.oltp, tc.settings...)
			theirs := opened(ours)
			if result := recoverOK(t, ours, recovery.Options{Memory: tc.memory}); result.PagesWritten*8192 < tc.memory {
				t.Fatalf("the %d pages fit in memory", result.PagesWritten)
			}
			sameBytes(t, ours, theirs)
		})
	}
}

func TestHandOver(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t))
	c.Exec("create table t as select generate_series(1, 5000) n", "create unlogged table u as select 1 n")
	c.Crash()

	var summary struct {
		Start   string `json:"start_lsn"`
		End     string `json:"end_lsn"`
		Records int
		Bytes   int `json:"wal_bytes"`
		Pages   int `json:"pages_written"`
		Seconds float64
		IO      struct {
			Method        string
			Reads, Writes int
		}
	}
	if err := json.Unmarshal([]byte(command(t, c.Dir, 0, nil, "--json").Stdout), &summary); err != nil {
		t.Fatal(err)
	}
	if s := summary; s.Start == s.End || s.Records < 5000 || s.Bytes == 0 || s.Pages < 20 || s.Seconds == 0 || s.IO.Method == "" || s.IO.Reads == 0 || s.IO.Writes == 0 {
		t.Errorf("got %+v", s)
	}

	check := unchanged(t, c.Dir)
	command(t, c.Dir, 0, []string{"Nothing to do", "start the server"})
	check()

	c.Start()
	if log := c.Log(); !strings.Contains(log, "redo is not required") {
		t.Errorf("the server had more to do:\n%s", log)
	}
	if got := c.Value("select (select count(*) from t) || ' ' || (select count(*) from u)"); got != "5000 0" {
		t.Errorf("the tables have %s rows", got)
	}
	c.Stop()

	check = unchanged(t, c.Dir)
	command(t, c.Dir, 0, []string{"Nothing to do"})
	check()
}

func TestWALBehindALink(t *testing.T) {
	ours := pgtest.Start(t, pgtest.Newest(t))
	ours.Exec("create table t as select generate_series(1, 50000) n")
	ours.Crash()
	theirs := opened(ours)
	link, elsewhere := filepath.Join(ours.Dir, "pg_wal"), filepath.Join(pgtest.Dir(t), "wal")
	for _, err := range []error{os.Rename(link, elsewhere), os.Symlink(elsewhere, link), os.Mkdir(filepath.Join(elsewhere, "lost+found"), 0)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	command(t, ours.Dir, 0, nil)
	if got, _ := os.Readlink(link); got != elsewhere {
		t.Errorf("pg_wal leads to %q", got)
	}
	if err := os.Remove(filepath.Join(elsewhere, "lost+found")); err != nil {
		t.Fatal(err)
	}
	sameBytes(t, ours, theirs)
}

func TestMissingPageStops(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "full_page_writes=off")
	c.Exec("create table t as select generate_series(1, 1000) n", "checkpoint", "delete from t where n > 900")
	file := c.Value("select pg_relation_filepath('t')")
	c.Crash()
	if err := os.Truncate(filepath.Join(c.Dir, file), 8192); err != nil {
		t.Fatal(err)
	}
	checkpoint := c.ControlData()["Latest checkpoint location"]
	command(t, c.Dir, 3, []string{file, "missing or empty"})
	if now := c.ControlData()["Latest checkpoint location"]; now != checkpoint {
		t.Errorf("the checkpoint moved from %s to %s", checkpoint, now)
	}
}

func TestDamagedPageStops(t *testing.T) {
	c := pgtest.Start(t, pgtest.Newest(t), "full_page_writes=off")
	c.Exec("create table t as select generate_series(1, 1000) n", "checkpoint", "delete from t")
	file := c.Value("select pg_relation_filepath('t')")
	c.Crash()
	edit(t, filepath.Join(c.Dir, file), func(data []byte) { data[2*8192+5000] ^= 1 })
	command(t, c.Dir, 3, []string{"block 2 of", file, "damaged"})
}
