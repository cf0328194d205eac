package walsource

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// ask runs a command as the server does.
func ask(t *testing.T, command, dataDir, file string) (status int, printed string) {
	cmd := exec.Command("sh", "-c", strings.NewReplacer("%%", "%", "%f", file, "%p", "pg_wal/RECOVERYXLOG").Replace(command))
	cmd.Dir = dataDir
	out, _ := cmd.CombinedOutput()
	return cmd.ProcessState.ExitCode(), string(out)
}

func TestTheScriptNeverDeliversLess(t *testing.T) {
	tails := map[string]func([]byte) []byte{
		"zeros":    func(data []byte) []byte { return pad(slices.Clone(data)) },
		"recycled": func(data []byte) []byte { return slices.Concat(data, segment(4)[len(data):]) },
	}
	long := records(5, 40000)
	for what, short := range map[string][]byte{"a record": records(5, 20000), "the last but one": records(5, 39700), "a page": long[:16384]} {
		for ours, partialTail := range tails {
			for theirs, localTail := range tails {
				try := func(partial, local []byte, want int) {
					t.Helper()
					command := RestoreCommand(tree(t, map[string][]byte{name(5) + ".partial": partialTail(partial)}), true)
					dataDir := tree(t, map[string][]byte{"pg_wal/" + name(5): localTail(local)})
					status, printed := ask(t, command, dataDir, name(5))
					got, _ := os.ReadFile(filepath.Join(dataDir, "pg_wal/RECOVERYXLOG"))
					if status != want || printed != "" || status == 0 && !bytes.Equal(got, partialTail(partial)) {
						t.Errorf("cut at %s, %d bytes and %s against %d and %s in pg_wal: status %d %s", what, len(partial), ours, len(local), theirs, status, printed)
					}
				}
				try(short, long, 1)
				try(long, short, 0)
				if what == "a page" {
					try(long, nil, 0)
				}
			}
		}
	}
}

func TestTheScriptsFailures(t *testing.T) {
	dir := tree(t, map[string][]byte{name(1): append(segment(1), 0), name(2) + ".gz": compress(t, segment(2), "gzip")[:9000], "00000002.history": nil})
	primary, standby := tree(t, map[string][]byte{"pg_wal/x": nil}), tree(t, map[string][]byte{"pg_wal/x": nil, "standby.signal": nil})
	inUse, handedOver := RestoreCommand(dir, false), RestoreCommand(dir, true)
	expect := func(command, dataDir, file string, want int) {
		t.Helper()
		if status, printed := ask(t, command, dataDir, file); status != want || !strings.Contains(printed, dir) {
			t.Errorf("%s: status %d, want %d: %s", file, status, want, printed)
		}
	}
	for _, file := range []string{name(1), name(2), "00000002.history"} {
		expect(handedOver, primary, file, 126)
		expect(inUse, standby, file, 1)
	}
	must(t, os.RemoveAll(dir))
	expect(inUse, primary, name(3), 126)
	expect(inUse, standby, name(3), 1)
	expect(handedOver, primary, name(3), 1)
	must(t, os.Mkdir(dir, 0o755)) // as after unmounting
	expect(inUse, primary, name(3), 126)
	expect(inUse, standby, name(3), 1)
}

func TestTheScriptFitsOrSaysSo(t *testing.T) {
	parent := tree(t, nil)
	for length, fits := range map[int]bool{140: true, 250: false} {
		dir := filepath.Join(parent, strings.Repeat("x", max(1, length-len(parent))))
		must(t, os.Mkdir(dir, 0o755))
		put(t, dir, name(1)+".gz.partial", compress(t, records(1, 100), "gzip"))
		asRun := strings.NewReplacer("%%", "%", "%f", name(1), "%p", "pg_wal/RECOVERYXLOG").Replace(RestoreCommand(dir, false))
		if err := CheckRestoreCommand(dir, 15); (err == nil) != fits || (len(asRun) <= 1023) != fits {
			t.Errorf("a path of %d bytes gives a command of %d, and %v", len(dir), len(asRun), err)
		}
	}
}

func TestFolderOf(t *testing.T) {
	odd := oddDir(t)
	for command, want := range map[string]string{
		RestoreCommand(odd, true): odd,
		`a='/it'\''s 5%%'; p=%p; [ -d "$a" ] || exit 126; a=$a/%f; f=; w=; for s in ""`: "/it's 5%",
		`a='/archive'; cp $a/%f %p`: "",
	} {
		if dir, ok := FolderOf(command); dir != want || ok != (want != "") {
			t.Errorf("%s is for %q", command, dir)
		}
	}
}

func TestTheScriptInAServer(t *testing.T) {
	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
		c := pgtest.New(t, pg, pgtest.Options{})
		archived := c.Archive()
		c.Start()
		c.Exec("create table t (n int)")
		backup := c.Backup("-X", "none")
		c.Exec("insert into t values (1)")
		c.SwitchWAL()
		c.Exec("insert into t values (2)")
		last := c.Value("select pg_walfile_name(pg_current_wal_lsn())")
		stale := c.ReadFile("pg_wal/" + last)
		c.Exec("insert into t values (3)")
		fresh := c.ReadFile("pg_wal/" + last)
		c.Crash()

		files, err := List(archived)
		must(t, err)
		stored := map[string][]byte{"streaming/" + last + ".partial": nil}
		for _, f := range files {
			data, err := os.ReadFile(f.Path)
			must(t, err)
			stored["wals/"+f.Name[:16]+"/"+f.Name] = compress(t, data, "gzip", "-1")
		}
		barman := tree(t, stored)
		pgtest.Give(t, barman)
		restore := func(signal string, partial, local []byte) *pgtest.Cluster {
			put(t, barman, "streaming/"+last+".partial", partial)
			r := backup.Copy()
			r.WriteFile("pg_wal/"+last, string(local))
			r.WriteFile(signal, "")
			r.Configure("archive_mode=off", "restore_command="+RestoreCommand(barman, false))
			r.Start()
			return r
		}
		for _, copies := range [][2][]byte{{stale, fresh}, {fresh, stale}} {
			r := restore("recovery.signal", copies[0], copies[1])
			r.WaitUntil("select not pg_is_in_recovery()")
			if rows := r.Value("select count(*) from t"); rows != "3" {
				t.Errorf("%s rows of 3", rows)
			}
			r.Crash()
		}

		standby := restore("standby.signal", stale, stale)
		standby.WaitUntil("select count(*) = 2 from t")
		must(t, os.Rename(barman, barman+".away"))
		for !strings.Contains(standby.Log(), barman) {
			standby.Exec("select pg_sleep(0.02)")
		}
		put(t, barman+".away", "streaming/"+last+".partial", fresh)
		must(t, os.Rename(barman+".away", barman))
		standby.WaitUntil("select count(*) = 3 from t")
	})
}

func TestUncut(t *testing.T) {
	short := tree(t, map[string][]byte{name(1): segment(1)})
	long := filepath.Join(short, strings.Repeat("x", 200), "it's 5% "+strings.Repeat("y", 100))
	must(t, os.MkdirAll(long, 0o755))
	put(t, long, name(1)+".gz.partial", compress(t, records(1, 100), "gzip"))
	fits, tooLong := RestoreCommand(short, false), RestoreCommand(long, false)
	if len(tooLong) <= maxCommand || Uncut(fits, 15) != fits || Uncut(tooLong, 16) != tooLong {
		t.Fatalf("a command that the server runs whole was changed, or %d bytes are not too many", len(tooLong))
	}
	stub := Uncut(tooLong, 15)
	if dir, _ := FolderOf(stub); dir != long || len(stub) > maxCommand {
		t.Errorf("%d bytes, for the folder %q", len(stub), dir)
	}
	// A restore must stop, where status 1 would promote it. A standby must live on.
	for signal, want := range map[string]int{"recovery.signal": 126, "standby.signal": 1} {
		cmd := exec.Command("sh", "-c", strings.NewReplacer("%%", "%", "%f", name(1), "%p", "fetched").Replace(stub))
		cmd.Dir = tree(t, map[string][]byte{signal: nil})
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != want || exists(filepath.Join(cmd.Dir, "fetched")) {
			t.Errorf("with %s: status %d, want %d and no file\n%s", signal, cmd.ProcessState.ExitCode(), want, out)
		}
	}
}
