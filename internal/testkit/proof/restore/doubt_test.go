package restore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// Sources that work are believed when they have no more.
func TestOrdinaryEndOfWAL(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		zipped := s.archiveUpTo(t, "j")
		shell(t, zipped, "gzip -1 0*")
		for name, command := range map[string]string{
			"gunzip":               "gunzip <" + zipped + "/%f.gz >%p",
			"gunzip in pg_wal":     "cp " + zipped + "/%f.gz %p.gz && gunzip %p.gz",
			"PGDATA":               "cp " + s.archive + `/%f "$PGDATA/%p"`,
			"silent":               "test -f " + s.archive + "/%f && cp " + s.archive + "/%f %p",
			"logs time, pid, name": `echo "$(date '+%%F %%T.%%N') [$$] fetching %f to %p" >&2; cp ` + s.archive + "/%f %p || exit 74",
		} {
			parallel(t, name, func(t *testing.T) {
				ours := restored(t, s.base, "restore_command="+command)
				recoverIt(t, ours, promote)
				serves(t, ours, upTo("j"))
			})
		}
		eachEnding(t, "cp", func(t *testing.T, ending string) {
			ours := restored(t, s.base, from(s.archive))
			recoverIt(t, ours, ending, "--dry-run")
			recoverIt(t, ours, ending)
			serves(t, ours, upTo("j"))
		})
		eachEnding(t, "cp that is run", func(t *testing.T, ending string) {
			ours := restored(t, s.base, from(s.archive))
			if got := string(recoverIt(t, ours, ending, "--fetches=2", "--dry-run").LastFetch); !strings.Contains(got, s.at["k"].segment) {
				t.Errorf("the last fetch is %q", got)
			}
			says(t, pgahead(t, ours, 0, ending, "--fetches=2"), s.at["k"].segment, "status 1", "No such file")
			serves(t, ours, upTo("j"))
		})
		parallel(t, "the last WAL is in pg_wal", func(t *testing.T) {
			ours := restored(t, s.crashed, from(s.archive))
			recoverIt(t, ours, promote, "--fetches=2")
			serves(t, ours, upTo("l"))
		})
		parallel(t, "a standby with no archive", func(t *testing.T) {
			ours := s.standby.CopyFor(t)
			recoverIt(t, ours, promote)
			serves(t, ours, upTo("c"))
		})
		parallel(t, "a target before the command fails", func(t *testing.T) {
			ours := restored(t, s.base, s.failingFrom("g", "echo access denied >&2; exit 103"))
			recoverIt(t, ours, promote, "--target-name=d")
			serves(t, ours, upTo("d"))
		})
	})
}

// failingFrom returns a restore_command that fails in the way given for the
// archived segments from a mark on.
func (s *story) failingFrom(mark, how string) string {
	return fmt.Sprintf(`restore_command=if [ -e %[1]s/%%f ] && [ ! %%f \< %[2]s ]; then %[3]s; fi; cp %[1]s/%%f %%p`, s.archive, s.at[mark].segment, how)
}

func TestCommandThatStopsWorking(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		denied := s.failingFrom("g", "echo access denied >&2; exit 103")
		eachEnding(t, "accepted", func(t *testing.T, ending string) {
			ours := restored(t, s.base, denied)
			says(t, pgahead(t, ours, 1, ending, "--dry-run"), "access denied")
			out := fails(t, ours, "end_in_doubt", ending)
			says(t, out, s.at["g"].segment, "status 103", "access denied")
			fails(t, ours, ".*", ending, "--accept-end", s.at["b"].lsn)
			recoverIt(t, ours, ending, offeredEnd(t, out))
			serves(t, ours, upTo("f"))
		})
		parallel(t, "a standby is only warned", func(t *testing.T) {
			ours := standbyOf(t, s.base, denied)
			says(t, pgahead(t, ours, 0), "access denied")
			fails(t, ours, "end_in_doubt", promote)
			standsBy(t, ours, upTo("j"), from(s.archive))
		})

		expired := pgtest.Dir(t) + "/expired"
		for name, tc := range map[string]struct{ setting, printed string }{
			"the same status": {s.failingFrom("j", "echo token expired >&2; exit 1"), "token expired"},
			"no output":       {s.failingFrom("g", "exit 1"), "status 1"},
			"the same output": {s.failingFrom("g", "echo \"cp: cannot stat '"+s.archive+"/%f': No such file or directory\" >&2; exit 2"), "status 2"},
			"another errno":   {s.failingFrom("g", "echo \"cp: cannot stat '"+s.archive+"/%f': Input/output error\" >&2; exit 1"), "Input/output error"},
			"for every name from then on": {fmt.Sprintf(`restore_command=[ %%f = %s ] && touch %s; [ -e %[2]s ] && { echo token expired >&2; exit 1; }; cp %s/%%f %%p`,
				s.at["g"].segment, expired, s.archive), "token expired"},
			"for every later name": {fmt.Sprintf(`restore_command=[ %%f \< %s ] || { echo access denied >&2; exit 103; }; cp %s/%%f %%p`,
				s.at["g"].segment, s.archive), "access denied"},
			"from the start": {"restore_command=echo could not connect >&2; exit 1", "could not connect"},
		} {
			parallel(t, name, func(t *testing.T) {
				ours := restored(t, s.base, tc.setting)
				says(t, fails(t, ours, "end_in_doubt", promote), tc.printed, "--accept-end")
				ours.Configure(from(s.archive))
				recoverIt(t, ours, promote)
				serves(t, ours, upTo("j"))
			})
		}
	})
}

func TestArchiveThatCannotBeRead(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		locked, lockedFile := pgtest.Dir(t), s.archiveUpTo(t, "c")
		must(t, os.Chmod(locked, 0))
		must(t, os.Chmod(filepath.Join(lockedFile, s.at["c"].segment), 0))
		for name, dir := range map[string]string{
			"absent": pgtest.Dir(t) + "/not-mounted", "an empty mount point": pgtest.Dir(t), "no access": locked, "no access to the last file": lockedFile,
		} {
			parallel(t, name, func(t *testing.T) {
				ours := restored(t, s.base, from(dir))
				for _, flags := range [][]string{{byServer}, {promote}, {promote, "--fetches=2"}, {promote, "--archive", dir}} {
					says(t, fails(t, ours, ".*", flags...), dir)
				}
				if out := attempt(t, ours, promote, "--dry-run"); out.Status == 0 {
					t.Errorf("the dry run sees no obstacle:\n%s", out.Stdout)
				}
				recoverIt(t, ours, promote, "--archive", s.archive)
				serves(t, ours, upTo("j"))
			})
		}
		parallel(t, "no source", func(t *testing.T) {
			ours := restored(t, s.base)
			says(t, refuses(t, ours), "restore_command")
			says(t, refuses(t, ours, promote), "restore_command")
			recoverIt(t, ours, promote, "--target-immediate")
			serves(t, ours, "")
		})
	})
}

// losesNothing allows a run two results: the server ends up with all of the
// marks, or the run stops and names what it did not use, as the pattern file has it.
func losesNothing(t *testing.T, c *cluster, marks, file string, args ...string) {
	t.Helper()
	out := attempt(t, c, append(args, "--json")...)
	if out.Status == 0 {
		serves(t, c, marks)
		return
	}
	failedAs(t, out, "end_in_doubt")
	if matches(t, out, file); !exists(c.Path("recovery.signal")) {
		t.Error("the run failed, and still ended recovery")
	}
}

func TestWALThatTheCommandOverlooks(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		zipped := s.archiveUpTo(t, "j")
		shell(t, zipped, `gzip -1 "$@"`, s.at["i"].segment, s.at["j"].segment)
		for _, tc := range []struct{ name, dir, marks, file string }{
			{"partial", s.received, upTo("k"), s.at["k"].segment + ".partial"},
			{"compressed", zipped, upTo("j"), s.at["i"].segment + ".gz"},
		} {
			eachEnding(t, tc.name, func(t *testing.T, ending string) {
				losesNothing(t, restored(t, s.base, from(tc.dir)), tc.marks, tc.file, ending)
			})
			parallel(t, tc.name+", cp that is run", func(t *testing.T) {
				losesNothing(t, restored(t, s.base, from(tc.dir)), tc.marks, tc.file, promote, "--fetches=2")
			})
		}
	})
}

// Without a label, nothing says how much WAL makes the files consistent.
func TestCopyWithoutALabel(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		parallel(t, "of a running primary", func(t *testing.T) {
			ours := withoutWAL(t, restored(t, s.copied, from(s.archive)))
			for _, flags := range [][]string{{promote, "--target-lsn", s.at["f"].lsn}, {promote, "--target-immediate"}, {promote}, {byServer}, {"--archive", s.archive}} {
				says(t, refuses(t, ours, flags...), "backup_label")
			}
		})
		parallel(t, "with its pg_wal", func(t *testing.T) {
			ours := restored(t, s.copied, from(s.archive))
			recoverIt(t, ours, promote, "--target-name=h")
			serves(t, ours, upTo("h"))
		})
		parallel(t, "of a stopped standby", func(t *testing.T) {
			ours := withoutWAL(t, s.standby.CopyFor(t))
			recoverIt(t, ours, promote, "--archive", s.archive, "--target-name=h")
			serves(t, ours, upTo("h"))
		})
	})
}
