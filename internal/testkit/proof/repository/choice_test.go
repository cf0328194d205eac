package repository

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestChoiceOfBackup(t *testing.T) {
	t.Parallel()
	s := newSite(t, "timezone=Asia/Tokyo")
	now := func() string { return s.Value("select clock_timestamp()") }
	tooEarly := now()
	s.mark("a")
	s.backUp("first")
	xid := s.mark("b")
	moment, local, lsn := now(), s.Value("select clock_timestamp()::timestamp"), s.Value("select pg_current_wal_insert_lsn()")
	s.Exec("select pg_create_restore_point('before c')")
	s.mark("c")
	s.backUp("second", "--format=tar")
	lateXID := s.mark("d")
	s.mark("e")
	s.backUp("third", "--wal-method=stream")
	s.mark("f")
	s.finish()

	for name, c := range map[string]struct {
		flags         []string
		backup, marks string
	}{
		"the end":         {nil, "third", "a b c d e f"},
		"immediate":       {[]string{"--target-immediate"}, "third", "a b c d e"},
		"a time":          {[]string{"--target-time", moment}, "first", "a b"},
		"a local time":    {[]string{"--target-time", local}, "first", "a b"},
		"an LSN":          {[]string{"--target-lsn", lsn}, "first", "a b"},
		"a name":          {[]string{"--target-name", "before c"}, "first", "a b"},
		"before an xid":   {[]string{"--target-xid", xid, "--target-inclusive=false"}, "first", "a"},
		"a later xid":     {[]string{"--target-xid", lateXID}, "second", "a b c d"},
		"a backup's name": {[]string{"--backup", "first"}, "first", "a b c d e f"},
	} {
		parallel(t, name, func(t *testing.T) {
			dir := absent(t)
			plan := restore(t, 0, dir, s.flags(append(c.flags, "--dry-run")...)...)
			if _, err := os.Stat(dir); err == nil {
				t.Error("the dry run made the directory")
			}
			got := restore(t, 0, dir, s.flags(c.flags...)...)
			if size := treeSize(t, dir); got.Backup != c.backup || plan.Backup != c.backup || plan.End != got.End || plan.Plan.Space < size*3/4 || plan.Plan.Space > size*3/2 {
				t.Errorf("want the backup %s and about %d bytes:\n%s%s", c.backup, size, plan.output, got.output)
			}
			serves(t, s.Install, dir, c.marks)
		})
	}
	parallel(t, "out of reach", func(t *testing.T) {
		refused(t, "target_passed", s.flags("--target-time", tooEarly)...)
		refused(t, "target_passed", s.flags("--target-time", "2001-01-01 00:00+00")...).says(t, "before every backup")
		refused(t, "target_passed", s.flags("--target-time", moment, "--backup", "third")...)
		refused(t, "target_not_reached", s.flags("--target-time", time.Now().Add(time.Hour).Format(time.RFC3339))...)
		refused(t, "target_not_reached", s.flags("--target-name", "never")...).says(t, "leave the target out")
		refused(t, "target_not_reached", s.flags("--target-timeline", "5")...).says(t, "00000005.history", "pgahead backups")
		refused(t, "usage", s.flags("--target-time", "5 minutes ago")...).says(t, "it is relative")
		refused(t, "usage", "--repo", s.archive).says(t, "what pg_basebackup wrote")
		refused(t, "no_backup", s.flags("--backup", "fourth")...).says(t, "third")
		refused(t, "usage", s.flags("--target-xid", "seven")...)
	})
	parallel(t, "the backup's own WAL", func(t *testing.T) {
		dir := absent(t)
		restore(t, 0, dir, "--repo", s.backups, "--archive-mode=off").says(t, "nothing after its end")
		serves(t, s.Install, dir, "a b c d e")
		refused(t, "inconsistent", "--repo", s.backups, "--backup", "first")
	})
	segments, err := filepath.Glob(filepath.Join(s.archive, "0000000100000000????????"))
	must(t, err)
	without := func(t *testing.T, segments ...string) []string {
		archive := copyOf(t, s.archive)
		for _, path := range segments {
			must(t, os.Remove(filepath.Join(archive, filepath.Base(path))))
		}
		return []string{"--repo", s.backups, "--archive", archive, "--backup", "first", "--archive-mode=off"}
	}
	parallel(t, "a gap", func(t *testing.T) {
		refused(t, "damaged_wal", without(t, segments[len(segments)-2])...).offeredEnd(t)
	})
	parallel(t, "an archive that ends before a later backup", func(t *testing.T) {
		flags, dir := without(t, segments[len(segments)-3:]...), absent(t)
		doubt := refused(t, "end_in_doubt", flags...)
		doubt.says(t, "the backup third shows")
		restore(t, 0, dir, append(flags, doubt.offeredEnd(t))...)
		serves(t, s.Install, dir, "a b c")
	})
	parallel(t, "a command that takes its files away", func(t *testing.T) {
		archive, dir := copyOf(t, s.archive), absent(t)
		flags := []string{"--repo", s.backups, "--restore-command", "mv " + archive + "/%f %p", "--archive-mode=off"}
		restore(t, 3, dir, append(flags, "--target-name", "never")...)
		restore(t, 0, dir, append(flags, "--target-xid", lateXID)...)
		serves(t, s.Install, dir, "a b c d")
	})
}

// TestChoiceAcrossTimelines has a newest backup on a branch that was given up.
func TestChoiceAcrossTimelines(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.backUp("early")
	s.mark("a")
	s.Exec("select pg_create_restore_point('fork')")
	s.mark("given up")
	s.backUp("late")
	s.mark("also given up")
	s.finish()

	dir := absent(t)
	restore(t, 0, dir, "--repo", s.backups, "--archive", s.archive, "--target-name", "fork").says(t, "--archive-mode off")
	branch := &site{serves(t, s.Install, dir, "a"), s.backups, s.archive}
	branch.mark("b")
	branch.finish()

	for _, c := range []struct{ timeline, backup, marks string }{{"latest", "early", "a b"}, {"1", "late", "a given up also given up"}} {
		dir := absent(t)
		if got := restore(t, 0, dir, s.flags("--target-timeline", c.timeline)...); got.Backup != c.backup || got.Timeline != 3 {
			t.Errorf("want the backup %s and timeline 3:\n%s", c.backup, got.output)
		}
		serves(t, s.Install, dir, c.marks).Crash()
	}
}

func TestStandbyFollows(t *testing.T) {
	t.Parallel()
	s := newSite(t, "archive_cleanup_command=rm -rf ../ran; touch ../ran", "recovery_target_name=stale", "recovery_target_action=promote", "wal_keep_size=1GB")
	s.backUp("base", "--write-recovery-conf")
	xid := s.mark("a")
	s.SwitchWAL()
	early := copyOf(t, s.archive)
	s.Exec("checkpoint")
	s.mark("b")
	s.SwitchWAL()
	for _, archive := range []string{early, s.archive} {
		dir, archive := absent(t), copyOf(t, archive)
		got := restore(t, 0, dir, "--repo", s.backups, "--archive", archive, "--standby")
		if _, err := os.Stat(filepath.Join(dir, "../ran")); err == nil || len(got.BeforeStart) > 0 {
			t.Errorf("a command of the backup's was run, or the server cannot start:\n%s", got.output)
		}
		must(t, os.RemoveAll(archive))
		standby := pgtest.At(t, s.Install, dir)
		standby.Start()
		s.mark("later")
		eventually(t, "the standby", func() bool { return standby.Value(listMarks) == s.Value(listMarks) })
		standby.Crash()
	}

	dir := absent(t)
	restore(t, 0, dir, s.flags("--standby", "--target-xid", xid)...)
	paused := pgtest.At(t, s.Install, dir)
	paused.Start()
	eventually(t, "the pause", func() bool { return paused.Value("select pg_get_wal_replay_pause_state()") == "paused" })
}

func TestPlaces(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	old, later := pgtest.Dir(t), pgtest.Dir(t)
	s.Exec("create tablespace old location '"+old+"'", "create table kept tablespace old as select 1 n")
	s.backUp("lacking", "--format=tar", "--no-manifest")
	lacking := filepath.Join(pgtest.Dir(t), "lacking")
	must(t, os.Rename(filepath.Join(s.backups, "lacking"), lacking))
	s.backUp("base", "--format=tar")
	s.Exec("create tablespace later location '"+later+"'", "alter table marks set tablespace later", "insert into kept values (2)")
	s.mark("a")
	s.finish()
	mapped := func(places ...string) []string {
		return s.flags("--tablespace-mapping", old+"="+places[0], "--tablespace-mapping", later+"="+places[1])
	}
	sizes := []int64{treeSize(t, old), treeSize(t, later)}

	refused(t, "foreign_tablespace", s.flags()...).says(t, "--tablespace-mapping "+old+"=")
	unused := absent(t)
	refused(t, "foreign_tablespace", s.flags("--tablespace-mapping", old+"="+unused)...).says(t, later)
	if _, err := os.Stat(unused); err == nil {
		t.Error("a refused restore has left its tablespace")
	}
	refused(t, "foreign_tablespace", append(mapped(unused, absent(t)), "--waldir", unused)...)
	refused(t, "foreign_tablespace", append(mapped(unused, absent(t)), "--waldir", s.archive)...)
	refused(t, "foreign_tablespace", mapped(unused, later)...).says(t, later+": it is not empty")
	withoutTablespace := func(keepMap bool) []string {
		return []string{"--repo", withoutTablespaces(t, lacking, keepMap), "--archive", s.archive, "--target-immediate", "--archive-mode=off"}
	}
	refused(t, "foreign_tablespace", withoutTablespace(true)...).says(t, old, "lacks that tablespace")
	restore(t, 3, absent(t), append(withoutTablespace(false), "--standby")...).says(t, `tablespace "old" has lost`)
	check(t, 1, withoutTablespace(true)...).says(t, "lacks tablespace")
	check(t, 1, withoutTablespace(false)...).says(t, `has lost`)
	check(t, 0, s.flags()...)
	if plan := restore(t, 1, absent(t), s.flags("--dry-run")...).Plan; len(plan.Obstacles) != 2 {
		t.Errorf("want both tablespaces as obstacles: %+v", plan)
	}
	restore(t, 2, s.Dir, s.flags()...).says(t, "is not empty")

	dir, places := pgtest.Dir(t), []string{absent(t), pgtest.Dir(t), absent(t)}
	must(t, pgserver.Mkdir(filepath.Join(dir, "lost+found")))
	must(t, os.Chmod(dir, 0o755))
	restore(t, 0, dir, append(mapped(places...), "--waldir", places[2])...)
	for _, place := range append(places, dir) {
		if left, _ := filepath.Glob(filepath.Join(place, "pgahead.restore")); len(left) > 0 || treeSize(t, place) == 0 {
			t.Errorf("%s is empty, or has %v", place, left)
		}
	}
	if c := serves(t, s.Install, dir, "a"); c.Value("select sum(n) from kept") != "3" {
		t.Error("the tablespace lacks its rows")
	}
	if now := []int64{treeSize(t, old), treeSize(t, later)}; !slices.Equal(now, sizes) {
		t.Errorf("the original's tablespaces had %v bytes, and have %v", sizes, now)
	}
}

// withoutTablespaces returns a copy of a backup's base.tar alone, with tablespace_map last or gone.
func withoutTablespaces(t *testing.T, backup string, keepMap bool) string {
	data, err := os.ReadFile(filepath.Join(backup, "base.tar"))
	must(t, err)
	var out bytes.Buffer
	var last func()
	r, w := tar.NewReader(bytes.NewReader(data)), tar.NewWriter(&out)
	for h, err := r.Next(); err != io.EOF; h, err = r.Next() {
		must(t, err)
		content, err := io.ReadAll(r)
		must(t, err)
		write := func() {
			must(t, w.WriteHeader(h))
			_, err := w.Write(content)
			must(t, err)
		}
		if h.Name == "tablespace_map" {
			last = write
		} else if h.Typeflag != tar.TypeSymlink {
			write()
		}
	}
	if keepMap {
		last()
	}
	must(t, w.Close())
	dir := pgtest.Dir(t)
	must(t, os.WriteFile(filepath.Join(dir, "base.tar"), out.Bytes(), 0o644))
	return dir
}

func TestBackupWithoutUsableConfiguration(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.backUp("base", "--no-manifest")
	s.mark("a")
	s.finish()
	file := filepath.Join(s.backups, "base", "postgresql.conf")
	original, err := os.ReadFile(file)
	must(t, err)
	for line, warning := range map[string]string{"include '/nowhere/site.conf'": "site.conf", "data_directory = '" + s.Dir + "'": "data_directory", "": "no postgresql.conf"} {
		if must(t, os.WriteFile(file, append(original, line+"\n"...), 0o644)); line == "" {
			must(t, os.Remove(file))
		}
		dir := absent(t)
		got := restore(t, 0, dir, s.flags()...)
		if got.says(t, warning); len(got.BeforeStart) == 0 {
			t.Errorf("the server is said to start:\n%s", got.output)
		}
		pgtest.At(t, s.Install, dir).WriteFile("postgresql.conf", string(original))
		serves(t, s.Install, dir, "a").Crash()
	}
}
