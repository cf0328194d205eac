package restore

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/wal"
)

// A stop is a recovery target, as a flag and as a setting spell it.
type stop struct {
	kind, value string
	inclusive   bool
}

func (s stop) flags() []string {
	switch s.kind {
	case "none":
		return nil
	case "immediate":
		return []string{"--target-immediate"}
	}
	return []string{"--target-" + s.kind, s.value, fmt.Sprint("--target-inclusive=", s.inclusive)}
}

func (s stop) settings() []string {
	switch s.kind {
	case "none":
		return nil
	case "immediate":
		return []string{"recovery_target=immediate"}
	}
	return []string{"recovery_target_" + s.kind + "=" + s.value, fmt.Sprint("recovery_target_inclusive=", s.inclusive)}
}

// threeTimelines returns a backup and an archive with two promotions in
// mid-segment, after each of which the old primary wrote on. Each timeline holds targets.
func threeTimelines(t *testing.T, pg pgtest.Install) (base *cluster, archive string, stops []stop) {
	w := workload.New(t, pg, 5, "wal_level=replica", "full_page_writes=on", "track_commit_timestamp=on", "timezone=Asia/Tokyo")
	archive = w.Archive()
	w.Start()
	createTable(w.Cluster)
	base = w.Backup()
	w.Play("heap", "btree", "transactions", "checkpoint")
	churn(w.Cluster)
	lsn := w.Value("select pg_current_wal_insert_lsn()")
	leave := func(c *cluster, point string) *cluster {
		mark(c, point)
		c.Exec("select pg_create_restore_point('" + point + "')")
		mark(c, "abandoned")
		churn(c)
		finish(c)
		return branch(t, base, archive, point)
	}

	second := leave(w.Cluster, "first_fork")
	churn(second)
	at := second.Value("select pg_xact_commit_timestamp('" + mark(second, "time") + "')::timestamp") // with no zone

	third := leave(second, "second_fork")
	churn(third)
	third.Exec("begin", "insert into marks values ('xid')", "prepare transaction 'target'")
	xid := third.Value("select transaction from pg_prepared_xacts where gid = 'target'")
	churn(third)
	third.Exec("commit prepared 'target'", "select pg_create_restore_point('it''s')")
	mark(third, "last")
	finish(third)

	// Older versions take turns at being inclusive.
	odd := pg.Major%2 == 1
	stops = []stop{{"time", at, odd}, {"xid", xid, !odd}, {"lsn", lsn, odd}, {"name", "it's", true}, {kind: "immediate"}}
	if testing.Short() {
		return base, archive, stops[:1]
	} else if pg == pgtest.Newest(t) {
		stops = append(stops, stop{"time", at, !odd}, stop{"xid", xid, odd}, stop{"lsn", lsn, !odd}, stop{kind: "none"})
	}
	return base, archive, stops
}

func TestTargets(t *testing.T) {
	t.Parallel()
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		base, archive, stops := threeTimelines(t, pg)
		for i, s := range stops {
			t.Run(fmt.Sprint(s.kind, "/", s.inclusive), func(t *testing.T) {
				theirs := reference(t, base, append(s.settings(), from(archive))...)
				for j, ending := range [][]string{nil, {"--promote"}} {
					// The source and the target come from the files, or from flags that
					// have to override the files for the server too.
					settings, flags := append(s.settings(), from(archive)), ending
					if way := (i + j + pg.Major) % 3; way > 0 && s.kind != "none" {
						source := []string{"--archive", archive}
						if way == 2 {
							source = []string{"--restore-command", pgserver.RestoreCommand(archive)}
						}
						settings, flags = []string{"restore_command=false", "Recovery_Target_Name=other"}, append(append(s.flags(), source...), ending...)
					}
					ours := restored(t, base, settings...)
					got := recoverIt(t, ours, flags...)
					want := []string{"restartpoint", "promoted"}[j]
					if s.kind == "immediate" && j == 0 {
						want = "no_checkpoint"
					}
					if got.Ending != want || got.Reached != (s.kind != "none") {
						t.Errorf("%q: %+v", flags, got)
					}
					opensAs(t, ours, theirs)
					if j == 1 {
						sameFork(t, ours, theirs)
						if log := ours.Log(); !strings.Contains(log, "redo is not required") {
							t.Errorf("the server had WAL to replay after --promote:\n%s", log)
						}
					}
				}
			})
		}
	})
}

// sameFork compares the new timelines' ancestry. The files themselves differ if
// the target lies on an earlier timeline: the server lists the unreached ones too.
func sameFork(t *testing.T, ours, theirs *cluster) {
	t.Helper()
	ancestry := func(c *cluster) wal.History {
		data, err := os.ReadFile(c.Path("pg_wal", timeline.Name(4)))
		must(t, err)
		history, err := timeline.Parse(4, data)
		must(t, err)
		return history
	}
	if got, want := ancestry(ours), ancestry(theirs); !slices.Equal(got, want) {
		t.Errorf("the history is %v, want %v", got, want)
	}
}

func TestTimelines(t *testing.T) {
	t.Parallel()
	primary, archive := archiving(t, pgtest.Newest(t))
	early := primary.Backup()
	churn(primary)
	primary.Exec("select pg_create_restore_point('fork')")
	churn(primary)
	late := primary.Backup()
	churn(primary)
	finish(primary)
	stray := branch(t, early, archive, "fork")
	churn(stray)
	finish(stray)
	history, err := os.ReadFile(archive + "/00000002.history")
	must(t, err)
	var fork wal.LSN // which PostgreSQL 19 pads with zeros
	must(t, fork.UnmarshalText([]byte(strings.Fields(string(history))[1])))

	ours := restored(t, late, from(archive))
	says(t, refuses(t, ours, "--promote"), fork.String(), "--target-timeline 1")
	says(t, refuses(t, ours, "--target-timeline", "9"), "00000009.history")
	recoverIt(t, ours, "--target-timeline", "1")
	opensAs(t, ours, reference(t, late, from(archive), "recovery_target_timeline=1"))

	ours = restored(t, early, from(archive))
	if got := recoverIt(t, ours, "--target-timeline", "current", "--promote"); got.Timeline != 3 {
		t.Errorf("the new timeline is %d", got.Timeline)
	}
	opensAs(t, ours, reference(t, early, from(archive), "recovery_target_timeline=current"))
}

func TestTargetsOutOfReach(t *testing.T) {
	t.Parallel()
	primary, archive := archiving(t, pgtest.Newest(t), "track_commit_timestamp=on", "timezone=UTC")
	base := primary.Backup()
	churn(primary)
	xid := mark(primary, "last")
	last := primary.Value("select to_char(pg_xact_commit_timestamp('" + xid + "'), 'YYYY-MM-DD HH24:MI:SS.US')")
	finish(primary)

	ours := restored(t, base, from(archive))
	says(t, stops(t, ours, "--target-lsn", "0/1000"), "before the data is consistent")
	says(t, stops(t, ours, "--target-time", "2999-01-01", "--memory=1MB"), "before the target", last)
	says(t, stops(t, ours, "--target-name", "nowhere"), "before the target")
	says(t, refuses(t, ours, "--target-time", "soon"), "soon")
	// The operator can still choose a target that the WAL has.
	recoverIt(t, ours, "--target-xid", xid, "--promote")
	opensAs(t, ours, reference(t, base, from(archive), "recovery_target_xid="+xid))
}

func TestDryRun(t *testing.T) {
	t.Parallel()
	primary, archive := archiving(t, pgtest.Newest(t))
	base := primary.Backup()
	churn(primary)
	churn(primary)
	xid := mark(primary, "target")
	churn(primary)
	finish(primary)

	for _, flags := range [][]string{{"--archive", archive, "--promote"}, {"--restore-command", pgserver.RestoreCommand(archive)}} {
		ours, flags := restored(t, base), append(flags, "--target-xid", xid)
		dataUnchanged, archiveUnchanged := unchanged(t, ours.Dir), unchanged(t, archive)
		plan := recoverIt(t, ours, append(flags, "--dry-run")...)
		says(t, pgahead(t, ours, 1, append(flags, "--dry-run", "--target-xid", "999999")...), "cannot be reached")
		dataUnchanged()
		real := recoverIt(t, ours, flags...)
		archiveUnchanged()
		if plan.Ending != real.Ending || plan.Start != real.Start || plan.End != real.End || !plan.LastCommit.Equal(real.LastCommit) ||
			plan.ServerBytes != real.ServerBytes || !plan.Reached || plan.Plan.Pages == 0 || len(plan.Plan.Timelines) != 1 {
			t.Errorf("the plan was %+v, and the run %+v", plan, real)
		}
	}

	files := segments(t, archive, 1)
	gap := files[len(files)-3]
	must(t, os.Remove(gap))
	ours := restored(t, base, from(archive))
	defer unchanged(t, ours.Dir)()
	says(t, pgahead(t, ours, 1, "--dry-run"), gap[len(archive)+1:])
}

// The files are copied in the middle of the work, so the WAL meets pages from
// its future and relations that are already gone.
func TestBackupUnderLoad(t *testing.T) {
	t.Parallel()
	pg := pgtest.Newest(t)
	w := workload.New(t, pg, 2, "wal_level=replica")
	archive := w.Archive()
	w.Start()
	createTable(w.Cluster)
	session := w.Connect("postgres")
	_, err := session.Exec(t.Context(), "select pg_backup_start('load', true)")
	must(t, err)
	w.Play("heap", "btree", "transactions", "database")
	w.Exec("create table gone as select generate_series(1, 5000) n", "checkpoint", "delete from gone", "checkpoint", "drop table gone")
	churn(w.Cluster)
	w.Exec("checkpoint")
	dir := pgtest.Dir(t) + "/data"
	out := pgtest.Capture(t, pgserver.Command(t.Context(), "sh", "-c",
		`mkdir -m 700 "$1" && tar -cC "$0" --exclude='./pg_wal/*' --exclude='./postmaster.*' . | tar -xC "$1"`, w.Dir, dir))
	if out.Status != 0 {
		t.Fatal(out.Stderr)
	}
	churn(w.Cluster)
	var label string
	must(t, session.QueryRow(t.Context(), "select labelfile from pg_backup_stop()").Scan(&label))
	churn(w.Cluster)
	finish(w.Cluster)
	base := pgtest.At(t, pg, dir)
	base.WriteFile("backup_label", label)

	for _, s := range []stop{{kind: "immediate"}, {kind: "none"}} {
		settings := append(s.settings(), from(archive))
		theirs := reference(t, base, settings...)
		for _, flags := range [][]string{{"--memory=2MB"}, {"--promote"}} {
			ours := restored(t, base, settings...)
			recoverIt(t, ours, flags...)
			opensAs(t, ours, theirs)
		}
	}

	// Without the end of the backup, there is no state to promote.
	files := segments(t, archive, 1)
	for _, path := range files[len(files)/2:] {
		must(t, os.Remove(path))
	}
	says(t, stops(t, restored(t, base, from(archive))), "before the backup does")
}
