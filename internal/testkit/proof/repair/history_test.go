package repair

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// TestEveryPage ruins every logged relation after a generated workload. The repaired
// files must have the bytes that the server gets by recovering the backup.
func TestEveryPage(t *testing.T) {
	takesTurns(t, 0)
	eachRelease(t, func(t *testing.T, pg pgtest.Install) {
		w := workload.New(t, pg, pgtest.Seed(t), "wal_level=replica", "max_wal_senders=4", "data_checksums=on")
		s := &site{cluster: w.Cluster, backups: pgtest.Dir(t), archive: w.Archive()}
		w.Start()
		s.backUp("base")
		w.Play()
		w.Exec("create database copied strategy file_copy", "create database copied_twice template copied strategy file_copy")
		w.Stop()
		run(t, 0, "repair", s.cluster, s.source()...).repaired(t)

		theirs := pgtest.At(t, pg, filepath.Join(s.backups, "base")).Copy()
		theirs.WriteFile("recovery.signal", "")
		theirs.Open("restore_command=" + pgserver.RestoreCommand(s.archive))

		dir, err := datadir.Open(w.Dir)
		must(t, err)
		listing, err := dir.Walk()
		must(t, err)
		ruined := map[string]int64{} // from which byte on; what is before keeps the primary's hints
		for i, f := range listing.Files {
			// The templates are the same again, and only cost time.
			if f.Fork != wal.MainFork || f.Unlogged || f.Relation.Database == 1 || f.Relation.Database == 4 {
				continue
			}
			switch ruined[f.Path] = 0; {
			case f.Size == 0:
			case i%4 == 0:
				remove(t, s.cluster, f.Path)
			case i%4 == 1:
				w.Resize(f.Path, f.Size/3)
				ruined[f.Path] = f.Size / 3 &^ (page.Size - 1)
			case i%4 == 2:
				zero(s.cluster, f.Path, 0, f.Size/page.Size)
			default:
				w.Patch(f.Path, 0, bytes.Repeat([]byte{0xA5}, int(f.Size)))
			}
		}
		done := run(t, 0, "repair", s.cluster, s.source("--quiet")...)
		t.Logf("%d pages of %d files", done.PagesRepaired, len(ruined))
		for file, from := range ruined {
			// Pages that were added and never used are in no record.
			got, want := bytes.TrimRight(w.ReadFile(file)[from:], "\x00"), bytes.TrimRight(theirs.ReadFile(file)[from:], "\x00")
			if !bytes.Equal(got, want) {
				at := 0
				for at < min(len(got), len(want)) && got[at] == want[at] {
					at++
				}
				t.Errorf("%s differs from the server's at byte %d of block %d", file, at%page.Size, (int(from)+at)/page.Size)
			}
		}
		w.Run("pg_checksums", "--check")
		w.Start()
		w.Run("pg_amcheck", "--database=postgres", "--install-missing", "--heapallindexed", "--parent-check")
	})
}

// TestStandby has a primary that goes on, and is backed up again, after its standby has stopped.
func TestStandby(t *testing.T) {
	eachRelease(t, func(t *testing.T, pg pgtest.Install) {
		s := newSite(t, pg, pgtest.Options{})
		s.backUp("before")
		standby := pgtest.At(t, pg, filepath.Join(s.backups, "before")).Copy()
		standby.Configure("restore_command="+pgserver.RestoreCommand(s.archive), "archive_mode=off", "wal_retrieve_retry_interval=20ms")
		standby.WriteFile("standby.signal", "")
		s.churn()
		s.forget()
		s.churn() // after the standby's last restartpoint
		s.rows = s.Value(listRows)
		replayed := "select pg_last_wal_replay_lsn() >= '" + s.Value("select pg_current_wal_insert_lsn()") + "'"
		s.SwitchWAL()
		standby.Start("shared_buffers=128kB") // so that it keeps writing pg_control
		standby.WaitUntil(replayed)
		standby.Exec("select count(*) from pg_attribute, lateral (select count(*) from pg_proc) p", listRows)
		run(t, 0, "repair", standby, s.source("--dry-run")...).repaired(t)
		standby.Stop()
		s.Exec("delete from cold", "update hot set v = -1")
		s.backUp("after")
		s.forget()
		s.Crash()

		run(t, 0, "repair", standby, s.source()...).repaired(t)
		s.flip(standby, "cold", 1)
		s.flip(standby, "hot", 1)
		standby.Resize(s.files["cold"], 5*page.Size)
		done := run(t, 0, "repair", standby, s.source()...)
		done.repaired(t, "cold 1 before", "cold 5 before", "hot 1 wal")
		if want := standby.ControlData()["Minimum recovery ending location"]; !sameLSN(t, done.EndLSN, want) {
			t.Errorf("repaired as of %s, want %s", done.EndLSN, want)
		}

		// The later backup alone is of no use.
		s.flip(standby, "cold", 1)
		later := copyOf(t, s.backups)
		must(t, os.RemoveAll(filepath.Join(later, "before")))
		refuses(t, standby, "no_backup", "--repo", later)
		s.flip(standby, "cold", 1)

		standby.Configure("restore_command=false")
		standby.Run("pg_checksums", "--check")
		crashed := standby.Copy()
		crashed.Start()
		crashed.Crash()
		refuses(t, crashed, "inconsistent", s.source()...).says(t, "not stopped cleanly")

		// Once promoted, it has the later backup and the old timeline's last WAL beside its history.
		remove(t, standby, "standby.signal")
		standby.WriteFile("recovery.signal", "")
		standby.Start()
		standby.WaitUntil("select not pg_is_in_recovery()")
		standby.Stop()
		s.flip(standby, "cold", 2)
		s.flip(standby, "hot", 2)
		if done = run(t, 0, "repair", standby, s.source()...); done.Timeline != 2 {
			t.Error(done.output)
		}
		done.repaired(t, "cold 2 before", "hot 2 wal")
		s.isWhole(t, standby)
	})
}

func sameLSN(t *testing.T, lsn wal.LSN, text string) bool {
	var other wal.LSN
	must(t, other.UnmarshalText([]byte(text)))
	return lsn == other
}

// TestTwin has two clusters with one system identifier on one timeline, as a copy that was
// simply started is.
func TestTwin(t *testing.T) {
	takesTurns(t, 2)
	s := newSite(t, pgtest.Newest(t), pgtest.Options{})
	s.stop()
	twin := &site{cluster: s.Copy(), backups: pgtest.Dir(t)}
	twin.archive = twin.Archive()
	twin.Start()
	twin.Exec("update cold set pad = 'twin'")
	twin.backUp("twins")
	s.Start()
	s.churn()
	for each, segments := range map[*site]int{s: 3, twin: 6} {
		for range segments {
			each.Exec("insert into empty values (1)")
			each.forget()
		}
		each.stop()
	}
	s.flip(s.cluster, "cold", 1)
	refuses(t, s.cluster, "foreign_wal", twin.source()...).says(t, "another copy of the cluster")
	if got := run(t, 0, "repair", s.cluster, "--repo", twin.backups, "--archive", s.archive); strings.Contains(got.output, `"backup": "twins"`) {
		t.Errorf("a page came from the twin:\n%s", got.output)
	}
	s.isWhole(t, s.cluster)
}

// TestMinimal loads a table under wal_level=minimal, which logs nothing of it.
func TestMinimal(t *testing.T) {
	takesTurns(t, 2)
	s := newSite(t, pgtest.Newest(t), pgtest.Options{Settings: []string{"wal_keep_size=64MB"}})
	s.backUp("base")
	s.forget()
	s.Stop()
	s.Start("wal_level=minimal", "max_wal_senders=0", "archive_mode=off", "wal_skip_threshold=0")
	s.Exec("create table loaded as select generate_series(1, 1000) n")
	s.learn("loaded")
	s.stop()
	s.flip(s.cluster, "loaded", 1)
	refuses(t, s.cluster, "inconsistent", s.source()...).says(t, "wal_level=minimal")

	s.Start()
	s.churn()
	s.stop()
	refuses(t, s.cluster, "inconsistent", s.source()...).says(t, "was written with wal_level=minimal")
	refuses(t, s.cluster, "inconsistent").says(t, "was written with wal_level=minimal")
	s.flip(s.cluster, "hot", 1)
	run(t, 1, "repair", s.cluster, s.source()...).repaired(t, "hot 1 wal")
}

// TestSegments has a table of two files, most of which is a hole.
func TestSegments(t *testing.T) {
	if !pgtest.Soak() {
		t.Skip("it writes a gigabyte: see make soak")
	}
	s := newSite(t, pgtest.Newest(t), pgtest.Options{})
	s.Stop()
	first := s.files["unmapped"]
	s.Resize(first, 1<<30)
	s.Start()
	s.Exec("insert into unmapped select n, repeat('s', 200) from generate_series(100, 400) n")
	s.stop()
	s.Flip(first+".1", page.Size+8000)
	done := run(t, 0, "repair", s.cluster, "--archive", s.archive)
	if done.repaired(t, "unmapped 1 wal"); done.Repaired[0].File != first+".1" {
		t.Error(done.output)
	}
	s.Resize(first, 1<<30-2*page.Size)
	run(t, 0, "repair", s.cluster, "--archive", s.archive).repaired(t, "unmapped 131070 wal")
	s.Resize(first, 1<<30-page.Size)
	remove(t, s.cluster, first+".1")
	run(t, 0, "repair", s.cluster, "--archive", s.archive, "--page", first+".1:0").repaired(t, "unmapped 131071 wal", "unmapped 0 wal")
	s.isWhole(t, s.cluster)
}
