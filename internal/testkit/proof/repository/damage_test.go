package repository

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

func TestDamagedBackup(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, table := range []string{"table quiet", "table busy", "table doomed"} {
		s.Exec("create " + table + " as select generate_series(1, 1000) n")
	}
	s.Exec("vacuum freeze")
	quiet, busy, doomed := s.FileOf("quiet"), s.FileOf("busy"), s.FileOf("doomed")
	s.backUp("older")
	s.backUp("newer")
	s.Exec("update busy set n = -n", "drop table doomed")
	s.mark("a")
	s.finish()
	// spoilt returns the flags for a copy of the backups in which the newer has been changed.
	spoilt := func(t *testing.T, withManifest bool, change func(backup string)) []string {
		backups := copyOf(t, s.backups)
		if change(filepath.Join(backups, "newer")); !withManifest {
			must(t, os.Remove(filepath.Join(backups, "newer", "backup_manifest")))
		}
		return []string{"--repo", backups, "--archive", s.archive, "--archive-mode=off"}
	}
	const inSecondPage = 2*page.Size - 100

	parallel(t, "pages that may be torn", func(t *testing.T) {
		flags := spoilt(t, false, func(backup string) {
			for _, name := range []string{busy, doomed} {
				flip(t, filepath.Join(backup, name), inSecondPage)
			}
			flip(t, filepath.Join(backup, quiet+"_fsm"), 100)
		})
		for _, memory := range []string{"--memory=256MB", "--memory=1MB"} {
			dir := absent(t)
			restore(t, 0, dir, append(flags, memory)...)
			if c := serves(t, s.Install, dir, "a"); c.Value("select sum(n) from busy") != "-500500" {
				t.Error("the torn page was not overwritten")
			}
		}
	})
	parallel(t, "a page", func(t *testing.T) {
		flags, dir := spoilt(t, false, func(backup string) { flip(t, filepath.Join(backup, quiet), inSecondPage) }), absent(t)
		for range 2 { // the second run must not have forgotten
			restore(t, 3, dir, flags...).says(t, "damaged_backup", "block 1 of "+quiet, "--backup older", "--keep-damaged")
			cannotStart(t, s.Install, dir)
		}
		other := copyOf(t, dir)
		if got := restore(t, 1, dir, append(flags, "--keep-damaged")...); len(got.Problems) != 1 || got.Problems[0].File != quiet || got.Problems[0].Block != 1 {
			t.Errorf("want just block 1 of %s:\n%s", quiet, got.output)
		}
		serves(t, s.Install, dir, "a")
		restore(t, 0, other, append(flags, "--backup", "older")...)
		if c := serves(t, s.Install, other, "a"); c.Value("select count(*) from quiet") != "1000" {
			t.Error("the older backup lacks rows")
		}
	})
	for name, change := range map[string]func(t *testing.T, path string){
		"altered": func(t *testing.T, path string) { flip(t, path, inSecondPage) },
		"cut":     func(t *testing.T, path string) { must(t, os.Truncate(path, page.Size)) },
		"removed": func(t *testing.T, path string) { must(t, os.Remove(path)) },
	} {
		parallel(t, "a file that is "+name, func(t *testing.T) {
			flags, dir := spoilt(t, true, func(backup string) { change(t, filepath.Join(backup, busy)) }), absent(t)
			if out := pgtest.Pgahead(t, append([]string{"restore", "-D", dir}, flags...)...); out.Status < 2 {
				t.Fatalf("%+v", out)
			} else {
				summary{output: out.Stderr}.says(t, "/newer", busy, "--backup older")
			}
			if got := restore(t, 1, dir, append(flags, "--keep-damaged")...); len(got.Objects) != 1 {
				t.Errorf("want one object:\n%s", got.output)
			}
			serves(t, s.Install, dir, "a")
		})
	}
}
