package restore

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// backupTool returns the path of a program that works with PostgreSQL 15.
func backupTool(t *testing.T, name string) string {
	if testing.Short() {
		t.Skip("it needs PostgreSQL 15, and -short uses only the newest")
	}
	t.Parallel()
	return pgtest.Program(t, name)
}

func TestEndOfPgBackRestsWAL(t *testing.T) {
	program := backupTool(t, "pgbackrest")
	pg, repo := pgtest.Major(t, 15), pgtest.Dir(t)
	// Each command has a configuration, locks and a spool of its own.
	command := func(t *testing.T, repo string, options ...string) string {
		home := pgtest.Dir(t)
		options = append(options, "repo1-path="+repo, "lock-path="+home, "spool-path="+home, "log-level-file=off", "repo1-bundle=y", "compress-level=1")
		must(t, os.WriteFile(home+"/conf", []byte("[global]\n"+strings.Join(options, "\n")+"\n"), 0o644))
		return program + " --stanza=test --config=" + home + "/conf"
	}
	primary := pgtest.New(t, pg, pgtest.Options{})
	backrest := command(t, repo) + " --pg1-path=" + primary.Dir
	primary.Configure("archive_mode=on", "archive_command="+backrest+" archive-push %p")
	primary.Start()
	createTable(primary)
	shell(t, "/", fmt.Sprintf("for c in stanza-create 'backup --start-fast'; do %s --pg1-socket-path=%s --pg1-user=%s $c; done", backrest, primary.Socket, pgserver.Superuser))
	for _, name := range strings.Fields(upTo("f")) {
		mark(primary, name)
		primary.Exec("checkpoint")
		primary.SwitchWAL()
	}
	primary.Crash()

	restore := func(t *testing.T, repo string, options ...string) *cluster {
		dir := pgtest.Dir(t) + "/data"
		shell(t, "/", command(t, repo, options...)+" restore --archive-mode=off --pg1-path="+dir)
		return pgtest.At(t, pg, dir)
	}
	parallel(t, "its command", func(t *testing.T) {
		ours := restore(t, repo)
		recoverIt(t, ours)
		recoverIt(t, ours, promote)
		serves(t, ours, upTo("f"))
	})
	parallel(t, "archive-async", func(t *testing.T) {
		// Fetches that run at once starve each other until one times out.
		dir := pgtest.Dir(t)
		script := fmt.Sprintf("#!/bin/sh\n%s \"$@\"; r=$?; [ $r -le 1 ] || echo $r >>%s/failed; exit $r\n", program, dir)
		must(t, os.WriteFile(dir+"/pgbackrest", []byte(script), 0o755))
		ours := restore(t, repo, "archive-async=y", "cmd="+dir+"/pgbackrest")
		if says(t, pgahead(t, ours, 0, promote), "one at a time"); exists(dir + "/failed") {
			t.Errorf("fetches failed with the statuses %q", readFile(t, dir+"/failed"))
		}
		serves(t, ours, upTo("f"))
	})
	parallel(t, "its folder", func(t *testing.T) {
		base := restore(t, repo)
		for ending, dir := range map[string]string{promote: "/archive/test", byServer: "/archive/test/15-1"} {
			ours := base.Copy()
			recoverIt(t, ours, ending, "--archive", repo+dir)
			serves(t, ours, upTo("f"))
		}
	})
	parallel(t, "its last segments are cut short", func(t *testing.T) {
		cut := copyDir(t, repo)
		shell(t, cut, "truncate -s 100 $(ls archive/test/15-1/0*/*.gz | tail -2)")
		ours := restore(t, cut)
		out := fails(t, ours, "end_in_doubt", promote)
		says(t, out, "status 42", "ERROR")
		recoverIt(t, ours, promote, offeredEnd(t, out))
		serves(t, ours, upTo("d"))
	})
}

func TestEndOfBarmansWAL(t *testing.T) {
	program := backupTool(t, "barman")
	s := storyOn(t, oldest(t, 15))
	barman, err := pgserver.NewBarman(program, pgtest.Dir(t), "main", "compression=gzip")
	must(t, err)
	s.fill(t, barman.Path("incoming"), "b")
	must(t, barman.ArchiveWAL(t.Context()))

	parallel(t, "get-wal", func(t *testing.T) {
		ours := restored(t, s.base, "restore_command="+barman.GetWAL())
		recoverIt(t, ours, promote, "--fetches=2")
		serves(t, ours, upTo("b"))
	})
	eachEnding(t, "its folder", func(t *testing.T, ending string) {
		ours := withoutWAL(t, restored(t, s.base))
		recoverIt(t, ours, ending, "--archive", barman.Path("wals"))
		serves(t, ours, upTo("b"))
	})
}
