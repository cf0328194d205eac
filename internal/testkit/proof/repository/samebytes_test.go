package repository

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
)

// TestSameBytes restores generated workloads. The seeds take turns among the major versions.
func TestSameBytes(t *testing.T) {
	t.Parallel()
	majors := pgtest.Majors(t)
	for i := range pgtest.Number(t, "PGAHEAD_SEEDS", uint64(len(majors))) {
		seed := pgtest.Seed(t) + i
		pg := majors[seed%uint64(len(majors))]
		parallel(t, fmt.Sprintf("seed %d on %s", seed, pg), func(t *testing.T) { sameBytes(t, pg, seed) })
	}
}

func sameBytes(t *testing.T, pg pgtest.Install, seed uint64) {
	ctx, random := t.Context(), rand.New(rand.NewPCG(seed, 1))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	w := workload.New(t, pg, seed, "wal_level=replica", "max_wal_senders=4")
	stanza, err := w.NewStanza(pgtest.Tool(t, "pgbackrest"), pgtest.Dir(t), "main",
		"compress-type="+pick("zst", "lz4", "none"), "repo1-bundle=y", "repo1-block="+pick("y", "n"))
	must(t, err)
	w.Start()
	must(t, stanza.Create(ctx))
	_, err = stanza.Backup(ctx, "full")
	must(t, err)
	w.Play("heap", "btree")
	label, err := stanza.Backup(ctx, "incr")
	must(t, err)
	// A copied database makes the restore write all that it has so far.
	scenes := workload.Scenes()
	if random.IntN(2) == 0 {
		scenes = slices.DeleteFunc(scenes, func(name string) bool { return name == "database" })
	}
	w.Play(scenes...)
	w.Interrupt()
	w.SwitchWAL()
	w.Crash()

	dir := absent(t)
	must(t, stanza.Restore(ctx, dir))
	theirs := pgtest.At(t, pg, dir)
	theirs.Open()
	pgtest.ResetLostSequences(t, theirs)

	for _, memory := range []string{"256MB", pick("4MB", "12MB")} {
		dir := absent(t)
		flags := []string{"--repo", stanza.Repo, "--memory", memory, "--jobs", pick("1", "3"), "--io-method", pick("auto", "sync", "worker")}
		if got := restore(t, 0, dir, flags...); got.Backup != label || got.Ending != "promoted" || got.RepoBytesRead == 0 {
			t.Errorf("with %q:\n%s", flags, got.output)
		}
		opensAs(t, dir, theirs)
		must(t, os.RemoveAll(dir))
	}
}

// TestEachPageIsWrittenOnce has the WAL change every page of a table, cut another
// and drop a third.
// The files that a long stretch of WAL has left alone are written early, and may change after all.
func TestQuietFilesChangeLate(t *testing.T) {
	s := newSite(t)
	s.Exec("create table busy as select generate_series(1, 300000) n")
	for _, name := range []string{"changed", "cut", "dropped", "kept"} {
		s.Exec("create table " + name + " as select n, repeat('x', 400) pad from generate_series(1, 2000) n")
	}
	s.backUp("plain")
	s.Exec("delete from busy where n % 100 = 0", "select pg_logical_emit_message(false, '', repeat('x', 66 << 20))",
		"update changed set n = -n where n % 5 = 0", "delete from cut where n > 100", "vacuum cut",
		"insert into cut select n, 'y' from generate_series(1, 3000) n", "drop table dropped")
	s.finish()
	want := s.reference(t, "plain")
	for _, memory := range []string{"--memory=256MB", "--memory=4MB"} {
		dir := absent(t)
		got := restore(t, 0, dir, s.flags(memory)...)
		if extra := got.IO.Written - treeSize(t, dir); extra < 2<<20 {
			t.Errorf("%s: only %d bytes were written twice or in vain, so no file was written early", memory, extra)
		}
		opensAs(t, dir, want)
	}
}

func TestEachPageIsWrittenOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, name := range []string{"changed", "cut", "dropped"} {
		s.Exec("create table " + name + " with (fillfactor = 45) as select n, repeat('x', 400) pad from generate_series(1, 6000) n")
	}
	s.backUp("plain")
	s.backUp("tar", "--format=tar", "--compress=1")
	s.Exec("update changed set n = -n", "checkpoint", "update changed set n = -n where n % 5 = 0", "delete from cut where n > 100", "vacuum cut",
		"insert into cut select n, 'y' from generate_series(1, 3000) n", "drop table dropped")
	s.finish()
	for _, label := range []string{"plain", "tar"} {
		parallel(t, label, func(t *testing.T) {
			dir := absent(t)
			got := restore(t, 0, dir, s.flags("--backup", label)...)
			size := treeSize(t, dir)
			if got.IO.Written > size+size/10 {
				t.Errorf("wrote %d bytes for a directory of %d", got.IO.Written, size)
			}
			if label == "plain" {
				opensAs(t, dir, s.reference(t, label))
				return
			}
			theirs := absent(t)
			must(t, pgserver.Mkdir(theirs))
			must(t, pgserver.Command(t.Context(), "tar", "-xf", filepath.Join(s.backups, label, "base.tar.gz"), "-C", theirs).Run())
			c := pgtest.At(t, s.Install, theirs)
			c.WriteFile("recovery.signal", "")
			c.Open("restore_command=" + pgserver.RestoreCommand(s.archive))
			opensAs(t, dir, c)
		})
	}
}

func treeSize(t *testing.T, root string) (size int64) {
	must(t, filepath.Walk(root, func(_ string, info os.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size += info.Size()
		}
		return err
	}))
	return size
}
