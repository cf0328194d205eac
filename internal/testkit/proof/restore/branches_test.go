package restore

import (
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// Two scratch copies fork from timeline 1 and archive as 2 and 3, while the primary goes on.
func TestBranches(t *testing.T) {
	since(t, 15, func(t *testing.T, pg pgtest.Install) {
		primary, archive := small(t, pg, "track_commit_timestamp=on", "timezone=UTC", "wal_keep_size=1GB")
		commit := func(c *cluster, name string) (at string) {
			return c.Value("select to_char(pg_xact_commit_timestamp('" + mark(c, name) + "'), 'HH24:MI:SS.US')")
		}
		base := primary.Backup()
		mark(primary, "shared")
		primary.Exec("select pg_create_restore_point('fork')")
		primary.SwitchWAL()
		var scratchAt string
		for _, name := range []string{"second", "third"} {
			scratch := restored(t, base, from(archive))
			serves(t, scratch, "shared", "recovery_target_name=fork", "recovery_target_timeline=1")
			scratchAt = commit(scratch, name)
			scratch.Exec("checkpoint")
			finish(scratch)
		}
		primaryAt := commit(primary, "first")
		finish(primary)
		base.Configure("archive_command=true")

		for name, flag := range map[string]string{"a folder": "--archive=" + archive, "a command": "--restore-command=cat " + archive + "/%f >%p"} {
			parallel(t, "later commits on another branch, from "+name, func(t *testing.T) {
				ours := restored(t, base)
				says(t, pgahead(t, ours, 0, flag, promote, "--dry-run"), "--target-timeline 1")
				says(t, pgahead(t, ours, 0, flag, promote), scratchAt, primaryAt, "--target-timeline 1")
				serves(t, ours, "shared third")
			})
		}
		parallel(t, "the branch with the last commit", func(t *testing.T) {
			ours := restored(t, base, from(archive))
			omits(t, pgahead(t, ours, 0, promote, "--target-timeline=1"), "--target-timeline")
			serves(t, ours, "shared first")
		})
		eachEnding(t, "a new standby gets every history file", func(t *testing.T, ending string) {
			ours := restored(t, base, from(archive))
			recoverIt(t, ours, ending)
			serves(t, ours, "shared third")
			if !exists(ours.Path("pg_wal", "00000002.history")) {
				t.Fatal("the history of timeline 2 is not in pg_wal")
			}
			standby := standbyOf(t, base, "primary_conninfo="+ours.DSN("postgres"))
			standby.Start()
			streams(t, standby, ours)
		})
		eachEnding(t, "history files that are delivered once", func(t *testing.T, ending string) {
			ours := restored(t, base, moving(copyDir(t, archive)))
			recoverIt(t, ours, ending, "--dry-run")
			recoverIt(t, ours, ending)
			serves(t, ours, "shared third")
			answers(t, ours, "select substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8)", "00000004")
		})
		for name, spoil := range map[string]string{
			"no history file":           "rm 00000003.history",
			"a gap among the histories": "rm 00000002*",
			"a compressed history file": "gzip 00000003.history",
		} {
			parallel(t, name, func(t *testing.T) {
				dir := copyDir(t, archive)
				shell(t, dir, spoil)
				losesNothing(t, restored(t, base, from(dir)), "shared third", "00000003|timeline 3", promote)
			})
		}
	})
}
