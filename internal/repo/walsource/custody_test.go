package walsource

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/wal"
)

// wantKept checks that pg_wal holds just these segments, and no spool.
func wantKept(t *testing.T, dir string, segments ...int) {
	t.Helper()
	for _, n := range segments {
		if data, err := os.ReadFile(dir + "/pg_wal/" + name(n)); err != nil || !bytes.Equal(data, segment(n)) {
			t.Errorf("pg_wal lacks segment %d: %v", n, err)
		}
	}
	if all, _ := filepath.Glob(dir + "/pg_wal/0*"); len(all) != len(segments) {
		t.Errorf("pg_wal holds %v, not just %v", all, segments)
	}
}

func wantNoTrace(t *testing.T, dir string) {
	t.Helper()
	if left := entriesWith(dir+"/pg_wal", ""); len(left) > 0 {
		t.Errorf("left behind: %v %v", left, spooled(dir))
	}
}

func TestConsumedFilesAreKeptAtOnce(t *testing.T) {
	for _, command := range []string{"mv archive/%f %p", "cp archive/%f %p && rm archive/%f", "cat archive/%f >%p; rm -f archive/%f"} {
		dir := dataDir(t, upTo(5)...)
		put(t, dir, "recovery.signal", nil)
		src := commandIn(t, dir, command, Options{Provisional: true})
		for _, n := range upTo(3) {
			wantWhole(t, src, n)
			wantKept(t, dir, upTo(n)...)
		}
		wantWhole(t, src, 1)
		if left := entriesWith(dir+"/archive", ""); len(left) != 2 {
			t.Errorf("%s fetched ahead, and left %v", command, left)
		}
		finish(t, src)

		for other, want := range map[string]bool{command: true, command + " ": false} {
			next := commandIn(t, dir, other, Options{})
			if next.ReadFile(t.Context(), "00000002.history"); next.Delivered() {
				t.Errorf("%q vouched for files that were not asked for", other)
			}
			if wantAbsent(t, next, 3); next.Delivered() != want {
				t.Errorf("after a dry run, Delivered of %q is %v", other, !want)
			}
			finish(t, next)
		}
		must(t, os.Remove(dir+"/recovery.signal"))
		finish(t, commandIn(t, dir, command, Options{}))
		if left := entriesWith(dir+"/pg_wal", "pgahead"); len(left) > 0 {
			t.Errorf("after recovery: %v", left)
		}
	}
}

func TestOnlyCopiesAmongOthers(t *testing.T) {
	for _, provisional := range []bool{false, true} {
		dir := dataDir(t, 1, 2, 3, 4, 5, 6, 9)
		must(t, os.Mkdir(dir+"/staged", 0o700))
		for _, n := range []int{6, 7, 8} {
			put(t, dir+"/staged", name(n), segment(n))
		}
		put(t, dir+"/archive", name(6), pad(records(6, 5000)))
		put(t, dir+"/staged", "00000002.history", []byte("1\t0/900000\tx\n"))
		src := commandIn(t, dir, "mv staged/%f %p || cp archive/%f %p", Options{Provisional: provisional})
		for _, n := range upTo(7) {
			wantWhole(t, src, n)
		}
		for range 2 {
			_, err := src.ReadFile(t.Context(), "00000002.history")
			must(t, err)
		}
		finish(t, src)
		for _, file := range []string{name(6), name(7), "00000002.history"} {
			if fileSize(dir+"/pg_wal/"+file) == 0 {
				t.Errorf("%s is lost", file)
			}
		}
		if fileSize(dir+"/pg_wal/"+name(8))+fileSize(dir+"/staged/"+name(8)) == 0 || fileSize(dir+"/pg_wal/"+name(2)) > 0 {
			t.Errorf("pg_wal holds %v", entriesWith(dir+"/pg_wal", ""))
		}
	}
}

func TestADryRunNeedsLittleRoom(t *testing.T) {
	dir := dataDir(t, upTo(12)...)
	src := commandIn(t, dir, "cp archive/%f %p", Options{Provisional: true, Fetches: 2})
	for _, n := range upTo(12) {
		if wantWhole(t, src, n); len(spooled(dir)) > 5 {
			t.Fatalf("the spool holds %v", spooled(dir))
		}
	}
	finish(t, src)
	wantNoTrace(t, dir)
}

func TestReleaseKeepsToTheHistory(t *testing.T) {
	dir := dataDir(t, upTo(5)...)
	src := commandIn(t, dir, "cp archive/%f %p", Options{})
	for _, n := range upTo(5) {
		wantWhole(t, src, n)
	}
	must(t, src.Release(wal.History{{Timeline: 1}}, start(2)+100))
	must(t, src.Release(wal.History{{Timeline: 1}, {Timeline: 2, Start: start(3) + 100}}, start(9)))
	must(t, src.Close())
	wantKept(t, dir, 3, 4, 5)
}

func TestUnusableFilesAreNotDestroyed(t *testing.T) {
	for what, c := range map[string]struct {
		content []byte
		id      uint64
		want    string
	}{
		"foreign":    {segment(1), 8, wal.ErrForeign.Error()},
		"short":      {segment(1)[:9000], 7, "holds 9000 bytes"},
		"compressed": {compress(t, segment(1), "gzip"), 7, "gzip -dc"},
		"misnamed":   {segment(2), 7, "begins with a page for"},
	} {
		for _, program := range []string{"cp", "mv"} {
			dir := dataDir(t)
			put(t, dir+"/archive", name(1), c.content)
			var warnings string
			opts := Options{SystemID: c.id, Keep: linkInto(dir), Warn: func(m string) { warnings += m }}
			src := commandIn(t, dir, program+" archive/%f %p", opts)
			if _, _, err := read(t, src, 1); err == nil || !strings.Contains(err.Error(), c.want) || errors.Is(err, wal.ErrForeign) != (c.id == 8) {
				t.Errorf("%s, %s: %v", what, program, err)
			}
			finish(t, src)
			must(t, RescueSpools(t.Context(), dir+"/pg_wal", size, opts))
			wantKept(t, dir)
			if left := spooled(dir); program == "cp" {
				wantNoTrace(t, dir)
			} else if len(left) != 1 || fileSize(left[0]) != int64(len(c.content)) || !strings.Contains(warnings, left[0]) {
				t.Errorf("%s: the spool holds %v, with the warnings %q", what, left, warnings)
			}
		}
	}
}

func TestWhatAFailedCommandLeaves(t *testing.T) {
	dir := dataDir(t, 1)
	wantWhole(t, openCommandIn(t, dir, "mv archive/%f %p; exit 1", Options{}), 1)
	wantKept(t, dir, 1)

	// A file that the command rejects each time is not used.
	dir = dataDir(t, 1)
	src := commandIn(t, dir, "cp archive/%f %p && cp archive/%f %p.enc; exit 1", Options{})
	wantAbsent(t, src, 1)
	finish(t, src)
	wantNoTrace(t, dir)

	dir = dataDir(t)
	put(t, dir+"/archive", name(1)+".gz", compress(t, segment(1), "gzip"))
	src = commandIn(t, dir, "mv archive/%f.gz %p.gz && ./no-gunzip %p.gz", Options{})
	if _, _, err := read(t, src, 1); err == nil || !strings.Contains(err.Error(), "status 127") {
		t.Errorf("Open returned %v", err)
	}
	if finish(t, src); len(spooled(dir)) != 1 {
		t.Errorf("the spool holds %v", spooled(dir))
	}
}

func TestSpoolsOfKilledRuns(t *testing.T) {
	for _, command := range []string{"", "cp archive/%f %p"} {
		dir := dataDir(t, 2, 3)
		old := dir + "/pg_wal/" + spoolPrefix + "1"
		must(t, os.MkdirAll(old+"/.wal-g", 0o700))
		put(t, old, name(1), segment(1))
		put(t, old, name(2), pad(records(2, 5000)))
		put(t, old, "f3-"+name(3), segment(3)[:9000])
		put(t, old, "f4-"+name(4), segment(4))
		put(t, old, "t5-"+name(5), segment(5))
		put(t, dir+"/pg_wal", name(2), segment(2))
		if command == "" {
			must(t, RescueSpools(t.Context(), dir+"/pg_wal", size, Options{Keep: linkInto(dir)}))
		} else {
			src := commandIn(t, dir, command, Options{})
			if wantWhole(t, src, 1); src.Delivered() {
				t.Error("an adopted file passed for a delivery")
			}
			wantWhole(t, src, 2)
			finish(t, src)
		}
		if wantKept(t, dir, 1, 2, 4); len(entriesWith(dir+"/pg_wal", spoolPrefix)) > 0 {
			t.Errorf("left behind: %v", spooled(dir))
		}
	}
}

func TestProbe(t *testing.T) {
	dir := dataDir(t)
	put(t, dir+"/archive", name(1)+".partial", records(1, 5000))
	src := commandIn(t, dir, "echo %f >>log; mv archive/%f %p", Options{})
	if _, err := src.Probe(t.Context(), name(1)); !isAbsent(err) || len(fetches(t, dir)) != 1 {
		t.Errorf("%v after %v", err, fetches(t, dir))
	}
	for range 2 {
		path, err := src.Probe(t.Context(), name(1)+".partial")
		if must(t, err); !sameFile(path, dir+"/pg_wal/"+name(1)+".partial") {
			t.Errorf("%s was not kept", path)
		}
	}
}

func TestPaddedSegmentsDoNotHideLongerOnes(t *testing.T) {
	other := bytes.Clone(segment(1))
	other[3000]++
	for what, c := range map[string]struct {
		local     []byte
		localWins bool
	}{
		"longer":         {pad(records(1, 90000)), true},
		"a record more":  {pad(records(1, 20300)), true},
		"shorter":        {pad(records(1, 5000)), false},
		"another stream": {other, false},
		"recycled":       {segment(2), false},
	} {
		dir, want := dataDir(t), pad(records(1, 20000))
		put(t, dir+"/archive", name(1), want)
		put(t, dir+"/pg_wal", name(1), c.local)
		if c.localWins {
			want = c.local
		}
		got, _, err := read(t, Chain(openCommandIn(t, dir, "cp archive/%f %p", Options{}), OpenWAL(dir+"/pg_wal", size)), 1)
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: the wrong copy won: %v", what, err)
		}
	}
}
