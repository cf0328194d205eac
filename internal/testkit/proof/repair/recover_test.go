package repair

import (
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// TestCrashed has no page images after the backup, so that replay has to read what it changes.
func TestCrashed(t *testing.T) {
	eachRelease(t, func(t *testing.T, pg pgtest.Install) {
		s := newSite(t, pg, pgtest.Options{Settings: []string{"full_page_writes=off"}})
		s.backUp("base")
		s.churn()
		s.forget()
		s.Value("select pg_create_restore_point('midway')")
		s.churn()
		atTarget := s.Value(listRows)
		s.Value("select pg_create_restore_point('target')")
		s.SwitchWAL()
		s.churn()
		s.rows = s.Value(listRows)
		s.Crash()

		parallel(t, "recover", func(t *testing.T) {
			c := s.CopyFor(t)
			s.flip(c, "hot", 1)
			zero(c, s.files["hot"], 3, 2)
			c.Resize(s.files["hot"], 10*page.Size)
			if got := run(t, 1, "verify", c).Problems; got[0].Database != "postgres" || got[0].Relation != "public.hot" {
				t.Errorf("verify found %+v", got)
			}
			run(t, 3, "recover", c.Copy()).says(t, "--repo")
			run(t, 3, "recover", c.Copy(), "--repo", s.backups).says(t, "cannot be rebuilt")
			run(t, 0, "recover", c, s.source()...).says(t, "rebuilt block 1 of "+s.files["hot"]+" from the backup base", "pgahead.repair")
			s.isWhole(t, c)
		})
		parallel(t, "repair", func(t *testing.T) {
			c := s.CopyFor(t)
			s.flip(c, "hot", 1)
			s.flip(c, "cold", 1)
			run(t, 0, "repair", c, s.source("--dry-run")...).repaired(t, "hot 1 base", "cold 1 base")
			done := run(t, 0, "repair", c, s.source()...)
			if done.repaired(t, "cold 1 base"); !done.Recovered {
				t.Error(done.output)
			}
			s.isWhole(t, c)
		})
		parallel(t, "a standby", func(t *testing.T) {
			c := pgtest.At(t, pg, filepath.Join(s.backups, "base")).CopyFor(t)
			c.WriteFile("standby.signal", "")
			run(t, 0, "recover", c, "--archive", s.archive, "--target-name=midway")
			s.flip(c, "hot", 1)
			run(t, 0, "recover", c, s.source("--target-name=target", "--promote", "--archive-mode=off")...).says(t, "rebuilt block 1")
			s.flip(c, "cold", 1) // in a promoted cluster that no server has opened yet
			run(t, 0, "repair", c, s.source()...).repaired(t, "cold 1 base")
			c.Open()
			(&site{rows: atTarget}).isWhole(t, c)
		})
		parallel(t, "a restored backup, up to a target", func(t *testing.T) {
			ours := pgtest.At(t, pg, filepath.Join(s.backups, "base")).CopyFor(t)
			ours.WriteFile("recovery.signal", "")
			theirs := ours.Copy()
			theirs.Open("restore_command="+pgserver.RestoreCommand(s.archive), "recovery_target_name=target")
			s.flip(ours, "hot", 1)
			run(t, 0, "recover", ours, s.source("--target-name=target", "--promote", "--archive-mode=off")...).says(t, "rebuilt block 1")
			ours.Open()
			difftest.Same(t, ours.Dir, theirs.Dir)
		})
	})
}
