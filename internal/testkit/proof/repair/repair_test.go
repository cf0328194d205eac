package repair

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
)

// TestStoppedPrimary has two backups, and in pg_wal only the last changes to "hot".
func TestStoppedPrimary(t *testing.T) {
	eachRelease(t, func(t *testing.T, pg pgtest.Install) {
		s := newSite(t, pg, pgtest.Options{})
		s.Exec("create unlogged table scratch as select generate_series(1, 100) n")
		s.learn("scratch")
		s.backUp("first")
		s.churn()
		s.backUp("second")
		s.churn()
		s.forget()
		s.churn()
		s.forget()
		s.Exec("select pg_create_physical_replication_slot('keep', true)")
		s.churn()
		s.stop()
		for name, test := range map[string]func(*testing.T, *cluster){
			"every kind of damage": s.testEveryKind, "sound": s.testSound, "sources": s.testSources, "damaged backup": s.testDamagedBackup,
			"refusals": s.testRefusals, "running": s.testRunning, "lost catalogs": s.testLostCatalogs,
			"older than the backup": s.testOlderDamage, "beyond repair": s.testBeyondRepair,
		} {
			parallel(t, name, func(t *testing.T) { test(t, s.CopyFor(t)) })
		}
	})
}

func (s *site) testEveryKind(t *testing.T, c *cluster) {
	s.flip(c, "cold", 1)
	s.flip(c, "hot", 2)
	s.flip(c, "pg_authid", 0)
	c.Flip(s.files["cold"]+"_vm", 100)
	c.Resize(s.files["cold"]+"_fsm", 2*page.Size+100)
	zero(c, s.files["cold"], 4, 3)
	zero(c, s.files["unmapped"], 0, 1)
	c.Resize(s.files["cold"], 9*page.Size)
	c.Resize(s.files["hot_pkey"], page.Size+4096)
	remove(t, c, s.files["cold_pkey"])
	remove(t, c, s.files["empty"])
	want := []string{
		"cold 1 second", "hot 2 wal", "pg_catalog.pg_authid 0 second", "cold 0 emptied", "cold 2 emptied", "cold 4 second",
		"unmapped 0 wal", "cold 9 second", "hot_pkey 1 wal", "cold_pkey 0 second", "empty 0 second",
	}
	old := map[string][]byte{}
	for _, file := range []string{s.files["cold"], s.files["hot"], s.files["hot_pkey"]} {
		old[file] = c.ReadFile(file)
	}
	for _, p := range run(t, 1, "verify", c).Problems {
		if p.Relation == "" || (p.Database == "postgres") == strings.HasPrefix(p.File, "global/") {
			t.Errorf("verify has not named %+v", p)
		}
	}
	before := digests(t, c.Dir)
	run(t, 0, "repair", c, s.source("--dry-run")...).repaired(t, want...)
	if !maps.Equal(before, digests(t, c.Dir)) {
		t.Error("the dry run has changed the directory")
	}
	done := run(t, 0, "repair", c, s.source()...)
	done.repaired(t, want...)
	checkSaved(t, done.Saved, old)
	run(t, 0, "verify", c)
	run(t, 0, "repair", c, s.source()...).repaired(t)
	s.isWhole(t, c)
}

// checkSaved reads the saved bytes as docs/repair.md describes them.
func checkSaved(t *testing.T, folder string, old map[string][]byte) {
	var index struct {
		Format int
		Runs   []struct {
			File                         string
			Block, Blocks, Offset, Bytes int
		}
	}
	text, err := os.ReadFile(filepath.Join(folder, "index.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &index))
	pages, err := os.ReadFile(filepath.Join(folder, "pages"))
	must(t, err)
	compared := 0
	for _, r := range index.Runs {
		if was, ok := old[r.File]; ok {
			was = was[min(r.Block*page.Size, len(was)):min((r.Block+r.Blocks)*page.Size, len(was))]
			if compared += len(was); !bytes.Equal(pages[r.Offset:][:r.Bytes], was) {
				t.Errorf("%+v does not have the old bytes", r)
			}
		}
	}
	if index.Format != 1 || compared != 5*page.Size+4096 {
		t.Errorf("compared %d bytes of:\n%s", compared, text)
	}
}

func (s *site) testSound(t *testing.T, c *cluster) {
	c.Resize(s.files["cold"], int64(len(c.ReadFile(s.files["cold"])))+2*page.Size) // as an extension leaves it
	before := digests(t, c.Dir)
	if got := run(t, 0, "repair", c, s.source()...); got.Unjudged != 0 || got.LengthsFrom != "second" {
		t.Error(got.output)
	}
	if got := run(t, 0, "repair", c); got.Unjudged != 2 || got.LengthsFrom != "" {
		t.Error(got.output)
	}
	if !maps.Equal(before, digests(t, c.Dir)) {
		t.Error("a sound cluster was changed")
	}
}

func (s *site) testSources(t *testing.T, c *cluster) {
	s.flip(c, "hot", 3)
	run(t, 0, "repair", c).repaired(t, "hot 3 wal")
	s.flip(c, "cold", 3)
	refuses(t, c, "no_backup").says(t, "public.cold", "--repo")
	run(t, 0, "repair", c, "--archive", s.archive).repaired(t, "cold 3 wal")
	s.flip(c, "cold", 3)
	run(t, 0, "repair", c, "--repo", s.backups, "--restore-command", "cp "+s.archive+"/%f %p").repaired(t, "cold 3 second")

	// A write that was lost leaves an older page, which passes every check.
	older, err := os.ReadFile(filepath.Join(s.backups, "first", s.files["hot"]))
	must(t, err)
	c.Patch(s.files["hot"], page.Size, older[page.Size:2*page.Size])
	s.flip(c, "cold", 5)
	run(t, 0, "repair", c, s.source("--page", s.files["hot"]+":1")...).repaired(t, "hot 1 wal")
	run(t, 0, "repair", c, s.source("--page", s.files["hot"]+":1", "--page", s.files["cold"]+":5")...).repaired(t, "cold 5 second")
	s.isWhole(t, c)
}

func (s *site) testDamagedBackup(t *testing.T, c *cluster) {
	takesTurns(t, 2)
	backups := copyOf(t, s.backups)
	second := pgtest.At(t, s.Install, filepath.Join(backups, "second"))
	source := []string{"--repo", backups, "--archive", s.archive}
	for _, each := range []*cluster{c, second} {
		s.flip(each, "cold", 1)
		zero(each, s.files["cold"], 4, 2)
	}
	run(t, 0, "repair", c, append(source, "--dry-run")...).repaired(t, "cold 1 first", "cold 4 first")
	// Without its manifest the backup passes, as does one that was taken of damaged pages.
	remove(t, second, "backup_manifest")
	run(t, 0, "repair", c, append(source, "--dry-run")...).repaired(t, "cold 1 first", "cold 4 first")

	must(t, os.RemoveAll(filepath.Join(backups, "first")))
	source[3] = s.archiveFrom(t, second)
	refuses(t, c, "damaged_backup", source...).says(t, "damaged in the backup second too", "all zeros in the backup second too")
}

// testOlderDamage has a newest backup that was taken of the damage, and passes every check.
func (s *site) testOlderDamage(t *testing.T, c *cluster) {
	backups := copyOf(t, s.backups)
	second := pgtest.At(t, s.Install, filepath.Join(backups, "second"))
	remove(t, second, "backup_manifest")
	for _, each := range []*cluster{c, second} {
		zero(each, s.files["cold"], 4, 2)
		each.Resize(s.files["cold"], 9*page.Size)
	}
	zero(c, s.files["cold"], 6, 1) // the run has grown since
	s.flip(second, "cold_pkey", 1)
	zero(c, s.files["cold_pkey"], 1, 1) // which no map shows to be damage
	refuses(t, c, "no_backup").says(t, "cut short")
	run(t, 0, "repair", c, "--repo", backups, "--archive", s.archive).repaired(t, "cold 4 first", "cold 9 first", "cold_pkey 1 first")
	s.isWhole(t, c)
}

func (s *site) testBeyondRepair(t *testing.T, c *cluster) {
	// Another copy of the cluster has had a backup at the very same position.
	backups := copyOf(t, s.backups)
	editControl(t, pgtest.At(t, s.Install, filepath.Join(backups, "second")), func(f *control.File) { f.Copy.Time++ })
	must(t, os.Remove(filepath.Join(backups, "second", "backup_manifest")))
	s.flip(c, "cold", 1)
	run(t, 0, "repair", c, "--repo", backups, "--archive", s.archive).repaired(t, "cold 1 first")

	remove(t, c, filepath.Dir(s.files["cold"])+"/pg_filenode.map")
	refuses(t, c, "missing_data", s.source()...).says(t, "catalogs cannot be read", "postgres")

	// This is what a fast shutdown during crash recovery leaves.
	editControl(t, c, func(f *control.File) { f.State = control.ShutDownInRecovery })
	refuses(t, c, "inconsistent", s.source()...).says(t, "while it recovered from a crash")
}

func editControl(t *testing.T, c *cluster, edit func(*control.File)) {
	file, err := control.Read(c.Dir)
	must(t, err)
	edit(file)
	c.Patch(control.Path, 0, file.Encode())
}

// archiveFrom returns a copy of the archive that begins with a backup.
func (s *site) archiveFrom(t *testing.T, backup *cluster) string {
	archive := copyOf(t, s.archive)
	_, first, _ := strings.Cut(string(backup.ReadFile("backup_label")), "(file ")
	for _, file := range segments(t, archive) {
		if filepath.Base(file) < first[:24] {
			must(t, os.Remove(file))
		}
	}
	return archive
}

func segments(t *testing.T, dir string) []string {
	files, err := filepath.Glob(filepath.Join(dir, strings.Repeat("[0-9A-F]", 24)))
	must(t, err)
	return files
}

func (s *site) testRefusals(t *testing.T, c *cluster) {
	broken := s.archiveFrom(t, pgtest.At(t, s.Install, filepath.Join(s.backups, "second")))
	must(t, os.Remove(segments(t, broken)[1]))
	gap := []string{"--repo", s.backups, "--archive", broken}
	refuses(t, c, "damaged_wal", gap...).says(t, "cannot be checked")
	s.flip(c, "cold", 0)
	refuses(t, c, "damaged_wal", gap...).says(t, "public.cold")
	refuses(t, c, "damaged_wal", "--repo", s.backups)

	other := newSite(t, s.Install, pgtest.Options{Fresh: true})
	other.backUp("theirs")
	other.forget()
	other.Crash()
	refuses(t, c, "foreign_wal", "--repo", other.backups, "--archive", s.archive).says(t, "another cluster")
	s.flip(c, "cold", 0)

	// The gap does not matter to a page with an image after it.
	s.flip(c, "hot", 1)
	got := run(t, 0, "repair", c, gap...)
	got.repaired(t, "hot 1 wal")
	got.says(t, "may have gone unnoticed")

	s.flip(c, "scratch", 0)
	refuses(t, c, "unsupported", s.source()...).says(t, "public.scratch", "unlogged")
	s.flip(c, "cold", 0)
	if got = run(t, 1, "repair", c, s.source()...); len(got.Left) != 1 || got.Left[0].Relation != "public.scratch" {
		t.Error(got.output)
	}
	got.repaired(t, "cold 0 second")
	remove(t, c, s.files["scratch"])
	refuses(t, c, "unsupported", s.source()...).says(t, "missing", "unlogged")

	for _, name := range []string{"../5/1259:0", "/etc/passwd:0", "global/pg_control:0", s.files["hot"], s.files["hot"] + ":-1", s.files["hot"] + ":131072"} {
		refuses(t, c, "usage", "--page", name)
	}
	refuses(t, c, "no_backup", s.source("--page", filepath.Dir(s.files["hot"])+"/99999:0")...)
	refuses(t, pgtest.At(t, s.Install, filepath.Join(s.backups, "first")), "inconsistent", s.source()...).says(t, "base backup")
}

func (s *site) testRunning(t *testing.T, c *cluster) {
	s.flip(c, "cold", 2)
	c.Start("archive_mode=off")
	c.Exec("insert into hot select n, 0, repeat('r', 200) from generate_series(1000, 1200) n", "drop table unmapped", "create table young as select 1")
	if got := run(t, 1, "verify", c).Problems; len(got) != 1 || got[0].Database != "postgres" || got[0].Relation != "public.cold" {
		t.Errorf("verify found %+v", got)
	}
	run(t, 0, "repair", c, s.source("--dry-run")...).repaired(t, "cold 2 second")
	if got := run(t, 2, "repair", c, s.source()...); got.Error.Kind != "running" {
		t.Error(got.output)
	}
	run(t, 1, "verify", c)
}

func (s *site) testLostCatalogs(t *testing.T, c *cluster) {
	takesTurns(t, 2)
	for block := range int64(len(c.ReadFile(s.files["pg_class"])) / page.Size) {
		s.flip(c, "pg_class", block)
	}
	for _, p := range run(t, 1, "verify", c).Problems {
		if p.Database != "postgres" || p.Relation != "pg_catalog.pg_class" {
			t.Errorf("verify has not named %+v", p)
		}
	}
	remove(t, c, s.files["pg_database"])
	remove(t, c, s.files["cold"])
	remove(t, c, s.files["empty"])
	run(t, 0, "repair", c, s.source()...)
	s.isWhole(t, c)
}
