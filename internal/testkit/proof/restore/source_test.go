package restore

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

func TestSources(t *testing.T) {
	t.Parallel()
	pg := pgtest.Newest(t)
	primary, archive := archiving(t, pg)
	base := primary.Backup("--wal-method=none")
	for range 5 {
		churn(primary)
	}
	finish(primary)
	theirs := reference(t, base, from(archive))
	files := segments(t, archive, 1)
	middle := filepath.Base(files[len(files)-4])

	t.Run("compressed", func(t *testing.T) {
		dir := filepath.Join(pgtest.Dir(t), `it's 100%p $HOME`)
		must(t, os.Rename(copyDir(t, archive), dir))
		entries, err := os.ReadDir(dir)
		must(t, err)
		for i, e := range entries {
			program := [][]string{{"gzip", "-1"}, {"lz4", "-qm", "--rm"}, {"zstd", "-q", "--rm"}}[i%3]
			must(t, exec.Command(program[0], append(program[1:], filepath.Join(dir, e.Name()))...).Run())
		}
		pgtest.Give(t, dir)
		ours := restored(t, base)
		recoverIt(t, ours, "--archive", dir)
		// The server must be able to read that archive by itself.
		kept := segments(t, ours.Path("pg_wal"), 1)
		for _, path := range kept {
			must(t, os.Remove(path))
		}
		if opensAs(t, ours, theirs); len(kept) == 0 {
			t.Error("the WAL that the server needs was not left in pg_wal")
		}
	})

	t.Run("a bad file in the middle", func(t *testing.T) {
		foreign := pgtest.New(t, pg, pgtest.Options{Fresh: true})
		for what, harm := range map[string]func(path string) error{
			"missing": os.Remove,
			"empty":   func(path string) error { return os.Truncate(path, 0) },
			"half":    func(path string) error { return os.Truncate(path, 512<<10) },
			"foreign": func(path string) error { // the system identifier of another cluster
				other, _ := os.ReadFile(segments(t, foreign.Path("pg_wal"), 1)[0])
				data, _ := os.ReadFile(path)
				copy(data[24:32], other[24:])
				return os.WriteFile(path, data, 0)
			},
		} {
			dir := copyDir(t, archive)
			must(t, harm(filepath.Join(dir, middle)))
			ours := restored(t, base, from(dir))
			for _, flags := range [][]string{{"--memory=1MB"}, {"--archive", dir}} {
				if says(t, stops(t, ours, flags...), middle); what == "foreign" {
					says(t, stops(t, ours, flags...), "system identifier")
				}
			}
			if what == "half" {
				recoverIt(t, ours, "--archive", archive)
				opensAs(t, ours, theirs)
			}
		}
	})

	t.Run("WAL that ends inside the backup", func(t *testing.T) {
		says(t, stops(t, restored(t, base), "--archive", pgtest.Dir(t)), "WAL")
	})

	// Each command fails for one segment, in the way given, and else copies.
	failing := func(how string) string {
		return fmt.Sprintf(`if [ %%f = %s ]; then %s; fi; cp %s/%%f %%p`, middle, how, archive)
	}
	t.Run("a command that fails", func(t *testing.T) {
		ours := restored(t, base)
		for how, want := range map[string]string{"exit 1": "missing", "exit 74": "missing", "exit 127": "status 127", "exit 255": "status 255", "kill -9 $$": "signal 9"} {
			says(t, stops(t, ours, "--restore-command", failing(how)), middle, want)
		}
		recoverIt(t, ours, "--promote", "--restore-command", failing("mkdir "+pgtest.Dir(t)+"/once 2>/dev/null && exit 1"))
		opensAs(t, ours, theirs)
	})

	t.Run("a command that must run alone", func(t *testing.T) {
		ours := restored(t, base, fmt.Sprintf(`restore_command=mkdir %s/lock || exit 1; sleep 0.03; cp %s/%%f %%p; r=$?; rmdir %[1]s/lock; exit $r`, pgtest.Dir(t), archive))
		says(t, pgahead(t, ours, 0), "one at a time")
		opensAs(t, ours, theirs)
	})

	t.Run("hooks", func(t *testing.T) {
		dir, log := copyDir(t, archive), pgtest.Dir(t)+"/log"
		ours := restored(t, base, from(dir), "recovery_end_command=id -un >>"+log,
			fmt.Sprintf("archive_cleanup_command=%s %s %%r && echo %%r >>%s", pg.Program("pg_archivecleanup"), dir, log))
		recoverIt(t, ours)
		needed := ours.ControlData()["Latest checkpoint's REDO WAL file"]
		if left := segments(t, dir, 1); filepath.Base(left[0]) != needed {
			t.Errorf("the cleanup left %v, and the server starts in %s", left, needed)
		}
		if again := recoverIt(t, ours, "--promote"); again.End-again.Start > 3<<20 {
			t.Errorf("the second run did not go on from the first: %+v", again)
		}
		data, err := os.ReadFile(log)
		must(t, err)
		if lines := strings.Fields(string(data)); len(lines) != 2 || lines[0] != needed || lines[1] == "root" {
			t.Errorf("the hooks printed %q", lines)
		}
		opensAs(t, ours, theirs)
	})

	// The configuration is elsewhere, spread over files, and written on Windows.
	t.Run("Debian's layout", func(t *testing.T) {
		ours, etc := restored(t, base), pgtest.Dir(t)
		must(t, os.Mkdir(etc+"/conf.d", 0o700))
		must(t, os.Rename(ours.Path("postgresql.conf"), etc+"/conf.d/10-base.conf"))
		for name, text := range map[string]string{
			"postgresql.conf":        "data_directory = '" + ours.Dir + "'\r\nrestore_command = 'exit 255'\r\ninclude_dir 'conf.d'\r\n",
			"conf.d/20-restore.conf": "Restore_Command 'cp ''" + archive + "/%f'' \"%p\"' # it's here\r\nrecovery_target_name = nowhere\r\n",
		} {
			must(t, os.WriteFile(filepath.Join(etc, name), []byte(text), 0o600))
		}
		pgtest.Give(t, etc)
		ours.WriteFile("postgresql.auto.conf", "recovery_target_name = ''")
		if out := pgtest.Pgahead(t, "recover", "-D", etc, "--promote"); out.Status != 0 {
			t.Fatalf("%+v", out)
		}
		must(t, os.Rename(etc+"/conf.d/10-base.conf", ours.Path("postgresql.conf")))
		opensAs(t, ours, theirs)
	})
}

func TestLastCommitsInAPartialFile(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t, pgtest.Newest(t), "wal_keep_size=1GB")
	createTable(primary)
	methods := []string{"none", "gzip", "lz4"}
	for _, method := range methods {
		primary.Exec("select pg_create_physical_replication_slot('" + method + "', true)")
	}
	base := primary.Backup()
	churn(primary)
	mark(primary, "last")
	before := primary.Value("select pg_current_wal_flush_lsn() - 1")
	for i, method := range methods {
		dir := pgtest.Dir(t)
		primary.Run("pg_receivewal", "-D", dir, "--slot", method, "--compress", method, "--endpos", before, "--no-loop", "--no-sync")
		if partial, _ := filepath.Glob(dir + "/*.partial"); len(partial) != 1 {
			t.Fatalf("the partial files are %v", partial)
		}
		ours := restored(t, base)
		recoverIt(t, ours, "--archive", dir, fmt.Sprint("--promote=", i == 0))
		ours.Start("hot_standby=off")
		if got := ours.Value(listMarks); got != "last" {
			t.Errorf("%s: the marks are %q", method, got)
		}
		ours.Crash()
	}
}

func TestPlainAndIncrementalBackups(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t, pgtest.Newest(t), "summarize_wal=on")
	createTable(primary)
	churn(primary)
	ours := pgtest.At(t, primary.Install, pgtest.Dir(t)+"/full")
	primary.Run("pg_basebackup", "-D", ours.Dir, "--checkpoint=fast", "--no-sync")
	says(t, refuses(t, primary.Backup("--incremental", ours.Path("backup_manifest")), "--promote"), "pg_combinebackup")

	theirs := ours.Copy()
	theirs.Open()
	says(t, refuses(t, ours, "--target-immediate"), "recovery.signal")
	if got := recoverIt(t, ours, "--promote"); got.Ending != "finished" || got.Timeline != 1 {
		t.Errorf("%+v", got)
	}
	opensAs(t, ours, theirs)
}
