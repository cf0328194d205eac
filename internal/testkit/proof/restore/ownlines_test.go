package restore

import (
	"os"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// autoSettings lists what a running server reads from postgresql.auto.conf.
const autoSettings = `select coalesce(string_agg(name || '=' || setting, ' ' order by name), '')
	from pg_file_settings where sourcefile like '%/postgresql.auto.conf'`

func TestOwnLinesGoWhenTheyHaveServed(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		flags := []string{"--archive", s.archive, "--target-time", s.at["f"].time, "--target-inclusive=false", "--target-timeline=current"}

		parallel(t, "a later restore meets its own target", func(t *testing.T) {
			ours := restored(t, s.base)
			archive := ours.Archive()
			recoverIt(t, ours, append(flags, promote)...)
			serves(t, ours, upTo("f"))
			answers(t, ours, autoSettings, "")
			base := backUp(ours)
			at := ours.Value("select clock_timestamp()")
			ours.Exec("drop table marks")
			finish(ours)
			serves(t, restored(t, base, from(archive), "recovery_target_time="+at), upTo("f"))
		})
		parallel(t, "promoted by the next run", func(t *testing.T) {
			ours := restored(t, s.base)
			recoverIt(t, ours, flags...)
			recoverIt(t, ours, promote)
			serves(t, ours, upTo("f"))
			answers(t, ours, autoSettings, "")
		})
		parallel(t, "promoted by the server", func(t *testing.T) {
			ours := restored(t, s.base)
			recoverIt(t, ours, flags...)
			serves(t, ours, upTo("f"))
			// This rewrites the file without comments, and makes one of the lines the user's.
			ours.Exec("alter system set work_mem = '5MB'", "alter system set restore_command = 'false'")
			ours.Stop()
			says(t, pgahead(t, ours, 0, "--quiet"), "recovery_target_time")
			serves(t, ours, upTo("f"))
			answers(t, ours, autoSettings, "restore_command=false work_mem=5MB")
		})
		parallel(t, "the user's lines stay", func(t *testing.T) {
			ours := restored(t, s.base)
			ours.WriteFile("postgresql.auto.conf", "restore_command = 'false'\nrecovery_target_timeline = 'latest'\nwork_mem = '5MB'")
			recoverIt(t, ours, flags...)
			recoverIt(t, ours, promote)
			serves(t, ours, upTo("f"))
			answers(t, ours, autoSettings, "recovery_target_timeline=latest restore_command=false work_mem=5MB")
		})
		// The first release kept no record of its lines.
		parallel(t, "lines that an older pgahead left", func(t *testing.T) {
			ours := s.crashed.CopyFor(t)
			ours.WriteFile("postgresql.auto.conf", "recovery_target_time = ''\nrecovery_target_xid = ''\nrecovery_target_lsn = ''\n"+
				"recovery_target_name = ''\nrecovery_target = ''\nrecovery_target_timeline = 'latest'\nrestore_command = 'false'\n")
			says(t, pgahead(t, ours, 0), "recovery_target_time")
			serves(t, ours, upTo("l"))
			answers(t, ours, autoSettings, "recovery_target_timeline=latest restore_command=false")
		})
		parallel(t, "each change is printed", func(t *testing.T) {
			ours := restored(t, s.base)
			names := []string{"restore_command", "recovery_target_time", "recovery_target_inclusive", "recovery_target_timeline"}
			written := pgahead(t, ours, 0, append(flags, "--quiet")...).Stderr
			removed := string(recoverIt(t, ours, promote).Changes)
			for _, name := range names {
				if !strings.Contains(written, name) || !strings.Contains(removed, name) {
					t.Errorf("%s is not in both of:\n%s\n%s", name, written, removed)
				}
			}
		})
	})
}

func TestArchiveThatVanishes(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		parallel(t, "a standby that streams", func(t *testing.T) {
			ours := s.standby.CopyFor(t)
			recoverIt(t, ours, "--archive", s.archive)
			standsBy(t, ours, upTo("j"))
			answers(t, ours, "show restore_command", "")
		})
		parallel(t, "a standby with no other source", func(t *testing.T) {
			ours, archive := standbyOf(t, s.base), s.archiveUpTo(t, "f")
			recoverIt(t, ours, "--archive", archive)
			must(t, os.RemoveAll(archive))
			standsBy(t, ours, upTo("f"))
			must(t, os.Rename(s.archiveUpTo(t, "h"), archive))
			eventually(t, "the standby to go on", func() bool { return ours.Value(listMarks) == upTo("h") })
		})
	})
}

func TestArchiveMode(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		eachEnding(t, "off", func(t *testing.T, ending string) {
			ours := restored(t, s.base, from(s.archive))
			archive := ours.Archive()
			defer unchanged(t, archive)()
			says(t, pgahead(t, ours, 0, ending, "--archive-mode=off", "--quiet"), "archive_mode")
			serves(t, ours, upTo("j"))
			ours.Stop()
			// A scratch copy stays one.
			recoverIt(t, ours)
			serves(t, ours, upTo("j"))
			answers(t, ours, "show archive_mode", "off")
		})
		parallel(t, "preserve", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive))
			archive := ours.Archive()
			says(t, pgahead(t, ours, 0, promote, "--archive-mode=preserve"), archive, "--archive-mode off")
			serves(t, ours, upTo("j"))
			mark(ours, "new")
			if ours.SwitchWAL(); !exists(archive+"/00000002.history") || len(segments(t, archive, 2)) == 0 {
				t.Error("the new timeline was not archived")
			}
		})
	})
}

func TestFirstReleasesCommandIsReplaced(t *testing.T) {
	t.Parallel()
	s := storyOn(t, pgtest.Newest(t))
	archive, ours := s.archiveUpTo(t, "c"), standbyOf(t, s.base)
	ours.WriteFile("postgresql.auto.conf",
		`restore_command = 'a=''`+archive+`''; p=%p; [ -d "$a" ] || exit 126; a=$a/%f; cp $a $p'`+"\n")
	says(t, pgahead(t, ours, 0), "Rewrote restore_command")
	must(t, os.RemoveAll(archive))
	standsBy(t, ours, upTo("c"))
}
