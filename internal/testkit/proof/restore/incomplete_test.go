package restore

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestLostEmptyFolders(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		prune := func(t *testing.T, c *cluster) *cluster {
			shell(t, c.Dir, "rm -f pg_subtrans/* pg_wal/archive_status/* pg_logical/replorigin_checkpoint; find . -type d -empty -delete")
			return c
		}
		eachEnding(t, "a backup", func(t *testing.T, ending string) {
			ours := prune(t, restored(t, s.base, from(s.archive)))
			check := unchanged(t, ours.Dir)
			recoverIt(t, ours, ending, "--dry-run")
			check()
			recoverIt(t, ours, ending)
			serves(t, ours, upTo("j"))
			ours.Exec("begin", "prepare transaction 'p'", "notify n", "select pg_create_physical_replication_slot('s')", "select pg_export_snapshot()", "checkpoint")
			ours.Stop()
		})
		parallel(t, "a crashed primary", func(t *testing.T) {
			ours := prune(t, s.crashed.CopyFor(t))
			recoverIt(t, ours)
			serves(t, ours, upTo("l"))
			ours.Stop()
		})
	})
}

func TestTablespaceThatIsNotThere(t *testing.T) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) {
		primary, archive := small(t, pg)
		space := pgtest.Dir(t)
		primary.Exec("create tablespace space location '"+space+"'", "create table far tablespace space as select 1 n")
		link := "pg_tblspc/" + primary.Value("select oid from pg_tablespace where spcname = 'space'")
		base := backUp(primary, "--tablespace-mapping", space+"="+pgtest.Dir(t))
		churn(primary)
		primary.Exec("insert into far values (2)")
		mark(primary, "last")
		primary.SwitchWAL()
		crashed := primary.Copy()
		crashed.Configure("archive_command=true")

		named := "(pg_tblspc/|tablespace )" + filepath.Base(link) + "|" + space
		backup := func(t *testing.T) *cluster { return restored(t, base, from(archive)) }
		for name, tc := range map[string]struct {
			copy  func(*testing.T) *cluster
			spoil string
		}{
			"a lost link":               {backup, "mv $1 saved"},
			"a lost link after a crash": {func(t *testing.T) *cluster { return crashed.CopyFor(t) }, "mv $1 saved"},
			"a dangling link":           {backup, "mv $1 saved; ln -s $PWD/not-mounted $1"},
			"an empty mount point":      {backup, "mv $1 saved; mkdir ../empty; ln -s $PWD/../empty $1"},
			"the running primary's":     {backup, "mv $1 saved; ln -s $2 $1"},
		} {
			parallel(t, name, func(t *testing.T) {
				ours := tc.copy(t)
				shell(t, ours.Dir, tc.spoil, link, space)
				dry := attempt(t, ours, "--dry-run")
				if matches(t, dry, named); dry.Status == 0 {
					t.Error("the dry run sees no obstacle")
				}
				matches(t, refuses(t, ours, "--memory=1MB"), named)
				fails(t, ours, ".*", "--unattended")
				must(t, os.Rename(ours.Path("saved"), ours.Path(link)))
				recoverIt(t, ours)
				serves(t, ours, "last")
				answers(t, ours, "select sum(n) from far", "3")
			})
		}
	})
}

func TestBackupThatCannotStart(t *testing.T) {
	eachStory(t, func(t *testing.T, s *story) {
		parallel(t, "its first segment is lost", func(t *testing.T) {
			archive := s.archiveUpTo(t, "c")
			must(t, os.Remove(filepath.Join(archive, s.firstSegment(t))))
			ours := withoutWAL(t, restored(t, s.base, from(archive)))
			out := refuses(t, ours)
			says(t, out, s.firstSegment(t))
			omits(t, out, "create recovery.signal")
			s.fill(t, archive, "c")
			recoverIt(t, ours)
			serves(t, ours, upTo("c"))
		})
		// pgBackRest spoils the checkpoint's position, so that nobody starts without the label.
		parallel(t, "its label is lost", func(t *testing.T) {
			ours := restored(t, s.base, from(s.archive))
			file, err := control.Read(ours.Dir)
			must(t, err)
			file.Checkpoint = 0xDEAD
			ours.Patch(control.Path, 0, file.Encode())
			shell(t, ours.Dir, "mv backup_label ..")
			says(t, refuses(t, ours, promote), "backup_label")
			shell(t, ours.Dir, "mv ../backup_label .")
			recoverIt(t, ours, promote)
			serves(t, ours, upTo("j"))
		})
	})
}
