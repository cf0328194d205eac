package restore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// These tests are of directories and archives that look like something else.

// A snapshot of a promoted cluster has all the traces of the promotion.
func TestSnapshotIsNoRepeatedRequest(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		archive := s.archiveUpTo(t, "j")
		ours := restored(t, s.base, "archive_command=cp %p "+archive+"/%f")
		recoverIt(t, ours, promote, "--archive", archive)
		ours.Start()
		ours.Exec("checkpoint")
		snapshot := ours.Copy()
		for _, name := range []string{"x", "y"} {
			mark(ours, name)
			ours.SwitchWAL()
		}
		ours.Crash()
		says(t, refuses(t, snapshot, promote, "--archive", archive), "no signal file")
		refuses(t, snapshot, "--unattended", "--archive", archive)

		// The cluster itself has all that the archive does.
		if got := recoverIt(t, ours, promote, "--archive", archive); got.Ending != "finished" {
			t.Errorf("the ending is %q", got.Ending)
		}
		serves(t, ours, upTo("j")+" x y")
	})
}

// A start-up script gives the same flags at every start.
func TestFlagsStayInAStartUpScript(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		eachEnding(t, "twice", func(t *testing.T, ending string) {
			ours, flags := restored(t, s.base), []string{"--unattended", ending, "--archive", s.archive, "--target-time", s.at["d"].time}
			recoverIt(t, ours, flags...)
			serves(t, ours, upTo("d"))
			ours.Exec("checkpoint")
			mark(ours, "x")
			ours.Crash()
			if got := recoverIt(t, ours, flags...); got.Ending != "finished" {
				t.Errorf("the ending is %q", got.Ending)
			}
			serves(t, ours, upTo("d")+" x")
		})
	})
}

func TestUnattendedWithFlagsThatAreNotStored(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		ours := restored(t, s.base, from(s.archive))
		fails(t, ours, "usage", "--unattended", "--target-name=b", "--target-timeline=lastest")
		ours = s.crashed.CopyFor(t)
		manage(ours)
		fails(t, ours, "target_ignored", "--unattended", "--archive-mode=off")
		ours.WriteFile("PG_VERSION", "14\n")
		fails(t, ours, "unsupported", "--unattended", "--target-name=b")
	})
}

// pg_wal has k and l, and the archive a copy of their segment that ends after k.
func TestShortSegmentUnderAWholeName(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		for name, pack := range map[string]string{"plain": "cat", "compressed": "gzip"} {
			archive := s.archiveUpTo(t, "j")
			shell(t, archive, fmt.Sprintf(`%s <"$1/$2.partial" >$2`, pack), s.received, s.at["k"].segment)
			eachEnding(t, name, func(t *testing.T, ending string) {
				ours := restored(t, s.crashed)
				recoverIt(t, ours, ending, "--archive", archive)
				serves(t, ours, upTo("l"))
			})
			if name == "plain" {
				ours := restored(t, s.crashed, from(archive))
				says(t, fails(t, ours, "end_in_doubt"), s.at["k"].segment, "--promote")
				recoverIt(t, ours, promote)
				serves(t, ours, upTo("l"))
			}
		}
	})
}

func TestConfiguredTimeThatAStandbyHasPassed(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		ours := standbyOf(t, s.base, from(s.archiveUpTo(t, "g")))
		recoverIt(t, ours)
		ours.Configure(from(s.archive), "recovery_target_time=2001-01-01")
		fails(t, ours, "target_passed", promote)
	})
}

func TestHistoryFileThatCannotBeFetched(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		ours := restored(t, s.base, "restore_command=case %f in 00000002.history) echo token expired >&2; exit 103;; esac; cp "+s.archive+"/%f %p")
		says(t, fails(t, ours, "end_in_doubt", promote, "--target-name=d"), "token expired", "--target-timeline 1")
		recoverIt(t, ours, promote, "--target-name=d", "--target-timeline=1")
		serves(t, ours, upTo("d"))
	})
}

// What a dry run puts in pg_wal must not pass for the copy's own WAL.
func TestDryRunConsumesForACrashedPrimary(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		ours := restored(t, s.copied, "restore_command=mv "+s.archiveUpTo(t, "j")+"/%f %p")
		recoverIt(t, ours, "--dry-run", promote)
		recoverIt(t, ours, promote, "--target-name=h")
		serves(t, ours, upTo("h"))
	})
}

func TestEndAcceptedBeforeADamagedFile(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		archive := s.archiveUpTo(t, "j")
		must(t, os.Truncate(filepath.Join(archive, s.at["j"].segment), 1000))
		ours := restored(t, s.base)
		recoverIt(t, ours, "--archive", archive, offeredEnd(t, fails(t, ours, "damaged_wal", "--archive", archive)))
		serves(t, ours, upTo("i"))
	})
}

func TestFollowStoppedAtAGap(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		archive := s.archiveUpTo(t, "j")
		must(t, os.Remove(filepath.Join(archive, s.at["h"].segment)))
		ours := restored(t, s.base)
		printed, err := os.Create(filepath.Join(pgtest.Dir(t), "output"))
		must(t, err)
		defer printed.Close()
		follow := pgtest.Command(t, "recover", "-D", ours.Dir, "--archive", archive, "--follow")
		follow.Stdout, follow.Stderr = printed, printed
		must(t, follow.Start())
		eventually(t, "the warning", func() bool { return strings.Contains(readFile(t, printed.Name()), "to be mended") })
		must(t, follow.Process.Signal(syscall.SIGTERM))
		must(t, follow.Wait())
		out := pgtest.Output{Stdout: readFile(t, printed.Name())}
		says(t, out, "it would promote where the WAL breaks off")
		omits(t, out, "Next: start the server")
	})
}
