package walsource

import (
	"bytes"
	"crypto/sha1"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// readToTheEnd opens segments from the first until one fails, and returns its number.
func readToTheEnd(t *testing.T, src *Command) int {
	t.Helper()
	if tli, err := Newest(t.Context(), src, 1); err != nil || tli != 1 {
		t.Fatalf("the newest timeline is %d: %v", tli, err)
	}
	for n := 1; ; n++ {
		if _, err := src.Open(t.Context(), 1, start(n)); isAbsent(err) {
			return n
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

func wantCleanEnd(t *testing.T, src *Command, want int) {
	t.Helper()
	if n := readToTheEnd(t, src); n != want {
		t.Fatalf("the end came at %d, not %d: %s", n, want, src.Miss(name(n)))
	}
	if _, err := src.Probe(t.Context(), name(want)+".partial"); !isAbsent(err) {
		t.Errorf("the partial file: %v", err)
	}
	for _, file := range []string{name(want), name(want) + ".partial", "00000002.history"} {
		if err := src.Doubt(t.Context(), file); err != nil {
			t.Error(err)
		}
	}
	finish(t, src)
}

func TestWithPgBackRest(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs PostgreSQL 15, and -short uses only the newest")
	}
	home, dir := t.TempDir(), pgtest.New(t, pgtest.Major(t, 15), pgtest.Options{}).Dir
	put(t, home, "conf", fmt.Appendf(nil, "[global]\nrepo1-path=%[1]s/repo\nlock-path=%[1]s/lock\nspool-path=%[1]s/spool\n"+
		"log-level-file=off\nlog-level-console=info\n[test]\npg1-path=%s\n", home, dir))
	backrest := pgtest.Program(t, "pgbackrest") + " --config=" + home + "/conf --stanza=test "
	if out, err := exec.Command("/bin/sh", "-c", backrest+"--no-online stanza-create").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	folder := home + "/repo/archive/test/15-1/" + name(1)[:16]
	must(t, os.MkdirAll(folder, 0o700))
	store := func(n, cut int) {
		data := compress(t, segment(n), "gzip", "-1")
		put(t, folder, fmt.Sprintf("%s-%x.gz", name(n), sha1.Sum(segment(n))), data[:len(data)-cut])
	}
	for _, n := range upTo(8) {
		store(n, 0)
	}
	for options, want := range map[string]int{"": 0, "--archive-async ": 1} {
		var warnings []string
		opts := Options{Warn: func(m string) { warnings = append(warnings, m) }}
		wantCleanEnd(t, openCommandIn(t, dir, backrest+options+`archive-get %f "%p"`, opts), 9)
		if len(warnings) != want {
			t.Errorf("with %q the warnings were %q", options, warnings)
		}
	}

	// A script hides what it runs.
	put(t, home, "script", []byte(backrest+`--archive-async archive-get "$@"`))
	wantCleanEnd(t, openCommandIn(t, dir, "sh "+home+"/script %f %p", Options{Warn: func(m string) { t.Log(m) }}), 9)

	store(7, 1000)
	store(8, 1000)
	src := openCommandIn(t, dir, backrest+`archive-get %f "%p"`, Options{})
	if n := readToTheEnd(t, src); n != 7 || src.Doubt(t.Context(), name(n)) == nil {
		t.Errorf("the end came at %d: %s", n, src.Miss(name(n)))
	}
}

func TestWithBarman(t *testing.T) {
	if testing.Short() {
		t.Skip("each fetch starts Python twice")
	}
	pgtest.Program(t, "barman-wal-restore")
	home := t.TempDir()
	me, err := user.Current()
	must(t, err)
	put(t, home, "conf", fmt.Appendf(nil, "[barman]\nbarman_user=%s\nbarman_home=%s\nlog_file=%[2]s/log\n"+
		"[main]\nconninfo=host=%[2]s\nbackup_method=postgres\nstreaming_archiver=on\narchiver=on\nslot_name=s\n", me.Username, home))
	// The Barman host is this one.
	must(t, os.WriteFile(home+"/ssh", []byte("#!/bin/sh\nshift 3\neval \"$*\"\n"), 0o700))
	t.Setenv("PATH", home+":"+os.Getenv("PATH"))
	folder := home + "/main/wals/" + name(1)[:16]
	must(t, errors.Join(os.MkdirAll(folder, 0o700), os.Mkdir(home+"/main/streaming", 0o700)))
	put(t, folder, name(1), segment(1))
	put(t, home+"/main/streaming", name(2)+".partial", pad(records(2, 5000)))

	dir := dataDir(t)
	put(t, dir+"/pg_wal", name(2), pad(records(2, 50000)))
	src := openCommandIn(t, dir, "barman-wal-restore -P -c "+home+"/conf localhost main %f %p", Options{Fetches: 1})
	if got, _, err := read(t, Chain(src, OpenWAL(dir+"/pg_wal", size)), 2); err != nil || !src.Delivered() || !bytes.Equal(got, pad(records(2, 50000))) {
		t.Errorf("the padded partial segment won, or was not delivered: %v %s", err, src.Miss(name(2)))
	}
	wantCleanEnd(t, src, 3)
}

func TestProgram(t *testing.T) {
	for command, want := range map[string]string{
		"barman --config /etc/b.conf get-wal main %f > %p":            "barman",
		`A=1 WALG_FILE_PREFIX='/it'\''s 100%%' wal-g wal-fetch %f %p`: "wal-g",
	} {
		if got := Program(command); got != want {
			t.Errorf("%s runs %q, want %q", command, got, want)
		}
	}
}
