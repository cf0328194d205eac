package restore

import (
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// pgahead reads each form of archive, and so does the command that it gives the server.
func TestArchiveForms(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		// Each script stores the segment $f in the folder $to, and $sub is its first 16 digits.
		for name, store := range map[string]string{
			"bzip2":            `bzip2 -1 <$f >$to/$f.bz2`,
			"xz":               `xz -0 <$f >$to/$f.xz`,
			"gzip and then xz": `if [ $f \< $2 ]; then gzip -1 <$f >$to/$f.gz; else xz -0 <$f >$to/$f.xz; fi`,
			"subfolders":       `mkdir -p $to/$sub; gzip -1 <$f >$to/$sub/$f`,
			"checksums":        `mkdir -p $to/$sub; gzip -1 <$f >$to/$sub/$f-$(sha1sum <$f | cut -c-40).gz`,
		} {
			parallel(t, name, func(t *testing.T) {
				dir := pgtest.Dir(t)
				add := func(marks ...string) {
					names := []string{dir, s.at["d"].segment}
					for _, mark := range marks {
						names = append(names, s.at[mark].segment)
					}
					shell(t, s.archive, `to=$1; for f in $(shift 2; echo "$@"); do sub=${f%????????}; `+store+"; done", names...)
				}
				add("a", "b", "c", "d", "e")
				promoted, standby := restored(t, s.base), standbyOf(t, s.base)
				recoverIt(t, promoted, "--archive", dir, promote)
				serves(t, promoted, upTo("e"))
				recoverIt(t, standby, "--archive", dir)
				add("f")
				standsBy(t, standby, upTo("f"))
			})
		}
	})
}

func TestArchiveThatIsNotUnderstood(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		for name, spoil := range map[string]string{
			"an unknown suffix": `tr '\000-\377' '\001-\377\000' <$1 >$1.gpg; rm $1`,
			"a cut gzip file":   `gzip -1 $1; truncate -s 200 $1.gz`,
			"a dangling link":   `rm $1; ln -s not-mounted/$1 $1`,
		} {
			parallel(t, name, func(t *testing.T) {
				dir, last := s.archiveUpTo(t, "c"), s.at["c"].segment
				shell(t, dir, spoil, last)
				ours := restored(t, s.base)
				says(t, fails(t, ours, ".*", "--archive", dir, promote), last)
				says(t, fails(t, ours, ".*", "--archive", dir), last)
				recoverIt(t, ours, "--archive", s.archive, promote)
				serves(t, ours, upTo("j"))
			})
		}
		parallel(t, "files that are no WAL", func(t *testing.T) {
			dir := s.archiveUpTo(t, "c")
			shell(t, dir, "mkdir lost+found; echo text >README; cp "+s.archive+"/*.backup .")
			ours := restored(t, s.base)
			recoverIt(t, ours, "--archive", dir, promote)
			serves(t, ours, upTo("c"))
		})
	})
}

// The archive's partial segment ends with k, and the one in pg_wal with l.
func TestShortPartialSegment(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		last := s.at["l"].segment
		zipped := copyDir(t, s.received)
		shell(t, zipped, "gzip -1 <$1.partial >$1.gz.partial; rm $1.partial", last)
		for name, dir := range map[string]string{"plain": s.received, "gzip": zipped} {
			eachEnding(t, name, func(t *testing.T, ending string) {
				ours := restored(t, s.base)
				ours.WriteFile(filepath.Join("pg_wal", last), readFile(t, s.crashed.Path("pg_wal", last)))
				recoverIt(t, ours, "--archive", dir, ending)
				serves(t, ours, upTo("l"))
			})
		}
		parallel(t, "no new checkpoint", func(t *testing.T) {
			ours := restored(t, s.crashed)
			recoverIt(t, ours, "--archive", s.received)
			serves(t, ours, upTo("l"))
		})
	})
}
