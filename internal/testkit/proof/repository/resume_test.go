package repository

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	command "github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/formats"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// busySite has a backup of several tables, and WAL that changes, cuts, drops and adds some.
func busySite(t *testing.T) *site {
	s := newSite(t)
	for _, name := range []string{"a", "b", "c", "d", "cut", "dropped"} {
		s.Exec("create table " + name + " with (fillfactor = 45) as select n, repeat('x', 400) pad from generate_series(1, 1500) n")
	}
	s.Exec("vacuum")
	s.backUp("base")
	s.Exec("update a set n = -n", "update b set n = -n", "delete from cut where n > 100", "vacuum cut", "checkpoint", "update c set n = -n", "update a set n = 0",
		"insert into cut select n, 'y' from generate_series(1, 3000) n", "drop table dropped", "create table added as select * from d")
	s.finish()
	return s
}

func TestResumeAfterKill(t *testing.T) {
	t.Parallel()
	s, dir := busySite(t), absent(t)
	cmd := pgtest.Command(t, append([]string{"restore", "-D", dir, "--max-bandwidth=3MB"}, s.flags()...)...)
	must(t, cmd.Start())
	finished := func() int {
		journal, _ := os.ReadFile(filepath.Join(dir, "pgahead.restore"))
		return bytes.Count(journal, []byte(`"file":`))
	}
	eventually(t, "finished files", func() bool { return finished() > 2 })
	restore(t, 2, dir, s.flags()...).says(t, "another pgahead")
	must(t, cmd.Process.Kill())
	if cmd.Wait() == nil {
		t.Fatal("the restore had finished")
	}
	cannotStart(t, s.Install, dir)
	restore(t, 2, dir, s.flags("--target-immediate")...).says(t, "other flags")

	before := modified(t, dir)
	// An operator who is short of space may remove anything.
	must(t, os.Remove(slices.Max(slices.Collect(maps.Keys(before)))))
	must(t, os.Remove(filepath.Join(dir, "pg_xact", "0000")))
	done := finished()
	got := restore(t, 0, dir, s.flags()...)
	untouched := 0
	for path, at := range modified(t, dir) {
		if before[path] == at {
			untouched++
		}
	}
	if !got.Resumed || untouched < done-1 || got.IO.Written >= treeSize(t, dir) {
		t.Errorf("%d files were finished, and %d are untouched:\n%s", done, untouched, got.output)
	}
	opensAs(t, dir, s.reference(t, "base"))
}

// modified returns the times of the relations' files that are not empty.
func modified(t *testing.T, dir string) map[string]int64 {
	times := map[string]int64{}
	for _, pattern := range []string{"base/*/*[0-9]", "global/*[0-9]"} {
		paths, _ := filepath.Glob(filepath.Join(dir, pattern))
		for _, path := range paths {
			info, err := os.Stat(path)
			if must(t, err); info.Size() > 0 {
				times[path] = info.ModTime().UnixNano()
			}
		}
	}
	return times
}

// TestResumeAfterFault fails every call from some point on, as a kill or a full disk does.
// The points are spread over the run, and crowd at its end, where the names change.
func TestResumeAfterFault(t *testing.T) {
	t.Parallel()
	s := busySite(t)
	theirs := s.reference(t, "base")
	attempt := func(dir string, memory, failFrom int64) (calls int64, err error) {
		var count atomic.Int64
		engine, err := aio.New(aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
			if c.Kind != aio.Read && c.Kind != aio.Open && count.Add(1) > failFrom {
				return 0, syscall.ENOSPC
			}
			return next(c)
		}})
		must(t, err)
		defer engine.Close()
		opened, err := formats.Open(t.Context(), engine, s.backups, repo.Options{Warn: func(string) {}})
		must(t, err)
		_, err = command.Run(t.Context(), command.Request{DataDir: dir, Options: command.Options{
			Source: command.Source{Repository: opened, Archive: s.archive}, Engine: engine, Memory: memory,
		}})
		return count.Load(), err
	}
	const never = 1 << 40
	points := int64(pgtest.Number(t, "PGAHEAD_KILLS", 4))
	for _, memory := range []int64{256 << 20, 4 << 20} {
		calls, err := attempt(absent(t), memory, never)
		must(t, err)
		var from []int64
		for i, shift := int64(0), int64(pgtest.Seed(t)%97); i < points; i++ {
			from = append(from, (calls*i/points+shift)%calls, calls-1-(i*80/points+shift)%80)
		}
		slices.Sort(from)
		for _, failFrom := range slices.Compact(from) {
			dir := absent(t)
			if _, err := attempt(dir, memory, failFrom); err != nil {
				if _, err := attempt(dir, 260<<20-memory, never); err != nil && !completes(dir) {
					t.Fatalf("after a failure from call %d of %d: %v", failFrom, calls, err)
				}
			}
			t.Logf("failed from call %d of %d with %d MB", failFrom, calls, memory>>20)
			c := pgtest.At(t, s.Install, dir)
			c.Open()
			difftest.Same(t, dir, theirs.Dir)
			must(t, os.RemoveAll(dir))
		}
	}
}

// completes reports whether only the last sync was missing, so that the restore is over.
func completes(dir string) bool {
	_, journal := os.Stat(filepath.Join(dir, "pgahead.restore"))
	_, control := os.Stat(filepath.Join(dir, "global", "pg_control"))
	return journal != nil && control == nil
}
