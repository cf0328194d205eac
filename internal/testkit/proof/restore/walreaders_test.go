package restore

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// cycle has a primary retire its old segments, which is when it archives those
// that bear no mark.
func cycle(c *cluster) {
	for range 2 {
		mark(c, "new")
		c.SwitchWAL()
		c.Exec("checkpoint")
	}
	mark(c, "new")
	c.SwitchWAL()
}

// The standby's pg_wal holds half a segment and recycled ones, under names that
// replay then takes from the archive.
func TestBypassedSegmentsAreNotArchived(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		if !exists(s.standby.Path("pg_wal", s.at["d"].segment)) {
			t.Fatal("the standby has no recycled segment")
		}
		for _, tc := range []struct{ name, mode, flag string }{
			{"a folder", "on", "--archive=" + s.archive},
			{"a command", "on", "--restore-command=cat " + s.archive + "/%f >%p"},
			{"archive_mode always", "always", "--archive=" + s.archive},
		} {
			eachEnding(t, tc.name, func(t *testing.T, ending string) {
				ours := s.standby.CopyFor(t)
				archive := ours.Archive()
				ours.Configure("archive_mode=" + tc.mode)
				if recoverIt(t, ours, tc.flag, ending); ending == promote {
					serves(t, ours, upTo("j"))
				} else {
					standsBy(t, ours, upTo("j"))
					ours.Exec("select pg_promote()")
				}
				cycle(ours)
				for _, path := range segments(t, archive, 1) {
					name := filepath.Base(path)
					if tc.mode == "on" {
						t.Errorf("%s was archived again", name)
					} else if readFile(t, path) != readFile(t, filepath.Join(s.archive, name)) {
						t.Errorf("%s was archived with other bytes", name)
					}
				}
			})
		}
	})
}

// What an earlier life left in pg_wal gets the status that the server's recovery gives it.
func TestOldFilesAndTheArchiver(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	parallel(t, "a standby's unmarked segment", func(t *testing.T) {
		ours, old := s.standby.CopyFor(t), s.at["a"].segment
		shell(t, ours.Path("pg_wal"), `cp "$1"/$2 .; rm -f archive_status/$2.*`, s.archive, old)
		archive := ours.Archive()
		recoverIt(t, ours, promote, "--archive", s.archive, "--target-name=e")
		serves(t, ours, upTo("e"))
		if cycle(ours); exists(filepath.Join(archive, old)) {
			t.Errorf("%s was archived again", old)
		}
	})
	parallel(t, "a history file, with archive_mode=always", func(t *testing.T) {
		const name = "00000002.history"
		archive, ours := s.archiveUpTo(t, "c"), restored(t, s.base, "archive_mode=always")
		shell(t, ours.Path("pg_wal"), `printf '1\t%s\treason\n' $2 | tee $3 >"$1"/$3; touch archive_status/$3.done`, archive, s.at["j"].lsn, name)
		recoverIt(t, ours, promote, "--archive", archive, "--target-name=b")
		if !exists(ours.Path("pg_wal", "archive_status", name+".ready")) {
			t.Error("it is not queued")
		}
	})
}

func TestWALIsKeptForOtherStandbys(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		holdsAll := func(t *testing.T, dir string) {
			for _, mark := range strings.Fields("c d e f g h i") {
				name := s.at[mark].segment
				if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != readFile(t, filepath.Join(s.archive, name)) {
					t.Errorf("%s in %s is not the archive's (%v)", name, dir, err)
				}
			}
		}
		eachEnding(t, "a slot", func(t *testing.T, ending string) {
			ours := s.standby.CopyFor(t)
			ours.Start()
			ours.Exec("select pg_create_physical_replication_slot('cascade', true)")
			ours.Stop()
			recoverIt(t, ours, "--archive", s.archive, ending)
			ours.Start()
			ours.WaitUntil("select (" + listMarks + ") = '" + upTo("j") + "'")
			ours.Exec("checkpoint")
			received := pgtest.Dir(t)
			ours.Run("pg_receivewal", "-D", received, "--slot=cascade", "--endpos", s.at["j"].lsn, "--no-loop", "--no-sync")
			holdsAll(t, received)
		})
		eachEnding(t, "wal_keep_size", func(t *testing.T, ending string) {
			ours := standbyOf(t, s.standby, "wal_keep_size=1GB", from(s.archive))
			recoverIt(t, ours, ending, "--fetches=2")
			ours.Start()
			ours.Exec("checkpoint")
			holdsAll(t, ours.Path("pg_wal"))
		})
	})
}

func TestSummarizerGetsOn(t *testing.T) {
	since(t, 17, func(t *testing.T, pg pgtest.Install) {
		primary, archive := small(t, pg, "summarize_wal=on")
		base := backUp(primary)
		standby := standbyOf(t, base, "primary_conninfo="+primary.DSN("postgres"))
		standby.Start()
		mark(primary, "streamed")
		primary.Exec("checkpoint")
		caughtUp(standby, primary)
		standby.Stop()
		cycle(primary)
		marks := primary.Value(listMarks)
		finish(primary)

		summarizes := func(t *testing.T, c *cluster, marks string) {
			serves(t, c, marks)
			mark(c, "after")
			c.Exec("checkpoint")
			eventually(t, "the summarizer to reach the checkpoint", func() bool {
				return c.Value("select summarized_lsn >= redo_lsn from pg_get_wal_summarizer_state(), pg_control_checkpoint()") == "t"
			})
		}
		eachEnding(t, "a backup", func(t *testing.T, ending string) {
			ours := restored(t, base, from(archive))
			recoverIt(t, ours, ending)
			summarizes(t, ours, marks)
		})
		parallel(t, "a standby", func(t *testing.T) {
			ours := standby.CopyFor(t)
			recoverIt(t, ours, promote)
			summarizes(t, ours, "streamed")
		})
		parallel(t, "a standby that catches up", func(t *testing.T) {
			ours := standby.CopyFor(t)
			recoverIt(t, ours, promote, "--archive", archive)
			summarizes(t, ours, marks)
		})
	})
}
