package restore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/wal"
)

// Nothing follows the last file, so only the file itself can show that WAL is lost.
func TestLastFileOfTheArchive(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	for name, spoil := range map[string]string{
		"zeros":             `truncate -s 0 $1; truncate -s 1M $1`,
		"another segment":   `cp $2 $1`,
		"filed elsewhere":   `mkdir -p 2026/03; mv $1 2026/03`,
		"left by rsync":     `mv $1 .$1.x1Y2z3`,
		"compressed, zeros": `rm $1; head -c 1048576 /dev/zero | gzip -1 >$1.gz`,
	} {
		parallel(t, name, func(t *testing.T) {
			archive := s.archiveUpTo(t, "c")
			shell(t, archive, spoil, s.at["c"].segment, s.at["a"].segment)
			ours := restored(t, s.base)
			says(t, fails(t, ours, "end_in_doubt", promote, "--archive", archive), s.at["c"].segment)
			recoverIt(t, ours, promote, "--archive", s.archiveUpTo(t, "c"))
			serves(t, ours, upTo("c"))
		})
	}
	parallel(t, "a copy of the unfinished one", func(t *testing.T) {
		archive := s.archiveUpTo(t, "j")
		shell(t, archive, `cp "$1" .`, s.crashed.Path("pg_wal", s.at["l"].segment))
		ours := restored(t, s.base, from(archive))
		says(t, pgahead(t, ours, 0, promote), "in the middle of the archive's "+s.at["l"].segment)
		serves(t, ours, upTo("l"))
	})
	parallel(t, "long before the backup", func(t *testing.T) {
		archive, files := pgtest.Dir(t), segments(t, s.archive, 1)
		shell(t, archive, `cp "$1" 000000010000000000000001`, files[0])
		ours := restored(t, s.base)
		says(t, fails(t, ours, "end_in_doubt", promote, "--archive", archive), "no WAL of this backup's time")
		recoverIt(t, ours, promote, "--archive", ours.Path("pg_wal"))
		serves(t, ours, "")
	})
}

func TestLastSegmentRemovedAfterACrash(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	ours, last := s.crashed.CopyFor(t), s.at["l"].segment
	files, aside := segments(t, ours.Path("pg_wal"), 1), filepath.Join(pgtest.Dir(t), last)
	_, start, _ := wal.SegmentSize(1 << 20).ParseName(last)
	shell(t, ours.Path("pg_wal"), `cp "$1" $2`, files[0], wal.SegmentSize(1<<20).Name(1, start+1<<20)) // a recycled one
	must(t, os.Rename(ours.Path("pg_wal", last), aside))
	out := fails(t, ours, "damaged_wal", "--unattended")
	says(t, out, last)
	accepted := ours.Copy()
	recoverIt(t, accepted, offeredEnd(t, out))
	serves(t, accepted, upTo("j"))
	must(t, os.Rename(aside, ours.Path("pg_wal", last)))
	recoverIt(t, ours)
	serves(t, ours, upTo("l"))
}

func TestForgottenSignalFile(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	ours := s.base.CopyFor(t)
	omits(t, pgahead(t, ours, 0, promote, "--dry-run"), "ignored")
	ours.Configure(from(s.archive), "recovery_target_name=c")
	says(t, pgahead(t, ours, 0, promote, "--dry-run"), "recovery_target_name is set", "recovery.signal")
}

func TestBackupWhoseLabelWasDeleted(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	ours := restored(t, s.base, from(s.archive))
	// As if the backup had lasted over some checkpoints: pg_control is copied last.
	ours.WriteFile("global/pg_control", string(s.copied.ReadFile("global/pg_control")))
	shell(t, ours.Dir, `cp "$1"/0* pg_wal; mv backup_label aside`, s.archive)
	ours.WriteFile("backup_manifest", fmt.Sprintf("{ \"WAL-Ranges\": [\n{ \"Timeline\": 1, \"Start-LSN\": %q, \"End-LSN\": %q }\n] }\n",
		strings.Fields(string(ours.ReadFile("aside")))[3], s.at["f"].lsn))
	says(t, fails(t, ours, "missing_data", promote), "backup_label")
	must(t, os.Remove(ours.Path("recovery.signal")))
	fails(t, ours, "missing_data", "--unattended")
}

func TestStandbyThatWillNotMeetItsTarget(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	says(t, pgahead(t, s.standby.CopyFor(t), 0, "--target-name=a"), "not in the WAL at hand", "restore the backup again")
}

func TestSideFilesAreNoData(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	ours := restored(t, s.base)
	// The generated command fills a screen, and is printed without its script.
	out := pgahead(t, ours, 0, "--archive", s.archive, "--target-name=c")
	says(t, out, "Added restore_command", s.archive, "Rewrote restore_command")
	omits(t, out, "%p")
	bare := ours.Copy()
	shell(t, bare.Dir, "rm pgahead.request pgahead.settings")
	ours.WriteFile("pgahead.settings.next", "")
	difftest.Same(t, ours.Dir, bare.Dir)
	if out := pgtest.Pgahead(t, "verify", "-D", ours.Dir); out.Status != 0 || out.Stderr != "" {
		t.Errorf("%+v", out)
	}
}
