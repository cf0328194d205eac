package restore

import (
	"fmt"
	"os"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func caughtUp(standby, primary *cluster) {
	standby.WaitUntil("select pg_last_wal_replay_lsn() >= '" + primary.Value("select pg_current_wal_flush_lsn()") + "'")
}

// streams checks that a running standby has its primary's rows and gets new ones.
func streams(t *testing.T, standby, primary *cluster) {
	t.Helper()
	mark(primary, "streamed")
	caughtUp(standby, primary)
	const query = "select (" + listMarks + ") || md5(string_agg(churn::text, '' order by n)) from churn"
	if got, want := standby.Value(query), primary.Value(query); got != want {
		t.Errorf("the standby has %q, and the primary %q", got, want)
	}
	standby.WaitUntil("select exists (select from pg_stat_wal_receiver where status = 'streaming')")
}

func TestStandbys(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		primary, archive := archiving(t, pg, "wal_keep_size=1GB")
		standby := primary.Backup("--write-recovery-conf")
		standby.Start()
		churn(primary)
		caughtUp(standby, primary)
		base := standby.Backup()
		must(t, os.RemoveAll(base.Path("standby.signal")))
		if pg.Major%2 == 0 {
			standby.Stop()
		} else {
			standby.Crash()
		}
		churn(primary)
		churn(primary)
		primary.SwitchWAL()

		// A stopped standby is caught up, and goes on streaming.
		if got := recoverIt(t, standby, "--archive", archive); got.Ending != "restartpoint" || got.PagesWritten == 0 {
			t.Errorf("%+v", got)
		}
		standby.Start()
		streams(t, standby, primary)
		standby.Stop()
		finish(primary)

		// A backup that was taken from the standby is restored.
		theirs := reference(t, base, from(archive))
		ours := restored(t, base, from(archive))
		recoverIt(t, ours, fmt.Sprint("--promote=", pg.Major >= 17))
		opensAs(t, ours, theirs)

		// The old standby and a new one follow a cluster that we promoted. Its
		// pg_wal lacks what it replayed, so the old one takes that from the archive.
		promoted := restored(t, base, from(archive))
		recoverIt(t, promoted, "--promote")
		promoted.Start()
		churn(promoted)
		standby.Start("primary_conninfo=" + promoted.DSN("postgres"))
		streams(t, standby, promoted)
		fresh := promoted.Backup("--write-recovery-conf")
		fresh.Start()
		streams(t, fresh, promoted)

		// What it archives leads a later restore onto its timeline.
		promoted.SwitchWAL()
		later := restored(t, base, from(archive))
		later.Start("hot_standby=off", "archive_mode=off")
		if got, want := later.Value(listMarks), promoted.Value(listMarks); got != want {
			t.Errorf("a later restore has the marks %q, want %q", got, want)
		}
	})
}

func TestApplyDelay(t *testing.T) {
	t.Parallel()
	primary, archive := archiving(t, pgtest.Newest(t))
	standby := primary.Backup("--write-recovery-conf")
	mark(primary, "too young")
	churn(primary)
	finish(primary)
	standby.Configure(from(archive), "recovery_min_apply_delay=1h")
	recoverIt(t, standby, "--memory=1MB")
	standby.Start()
	if got := standby.Value(listMarks); got != "" {
		t.Errorf("the delayed standby has the marks %q", got)
	}
}
