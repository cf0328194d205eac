package walsource

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

func TestLook(t *testing.T) {
	engine, err := aio.New(aio.Config{})
	must(t, err)
	defer engine.Close()
	replayed, longer := records(5, 20000), records(5, 20300)
	end := start(5) + wal.LSN(len(replayed))
	foreign := segment(6)
	binary.LittleEndian.PutUint64(foreign[24:], 8)

	// One record runs from the end into the next segment.
	w := walfmt.NewWriter(walfmt.Log{Version: 18, SystemID: 7, SegmentSize: uint32(size), Timeline: 1}, start(5), nil, 0)
	w.Append(uint8(wal.XLOG), 0x20, 0, walfmt.MainData([]byte("first")))
	beforeLarge := w.Position()
	w.Append(uint8(wal.XLOG), 0x20, 0, walfmt.MainData(bytes.Repeat([]byte{1}, int(size)+30000)))
	afterLarge := w.Position()
	w.Append(uint8(wal.XLOG), 0x20, 0, walfmt.MainData([]byte("last")))
	_, large := w.Bytes()

	forked := wal.History{{Timeline: 1}, {Timeline: 2, Start: end}}
	for _, c := range []struct {
		what, file string
		data       []byte
		want       string // continues, unreadable or nothing
		history    wal.History
		end        wal.LSN
	}{
		{what: "the same", file: name(5) + ".partial", data: replayed},
		{what: "one record more", file: name(5) + ".partial", data: longer, want: "continues"},
		{what: "a record cut off", file: name(5) + ".partial", data: longer[:len(replayed)+100]},
		{what: "a recycled file's records", file: name(5), data: append(slices.Clone(replayed), segment(2)[len(replayed):]...)},
		{what: "compressed", file: name(5) + ".xz", data: compress(t, pad(longer), "xz", "-0"), want: "continues"},
		{what: "under any name", file: name(5) + ".old", data: longer, want: "continues"},
		{what: "behind a prefix", file: "wal_" + name(6) + ".gz", data: compress(t, segment(6), "gzip"), want: "continues"},
		{what: "being copied by rsync", file: "." + name(6) + ".x1Y2z3", data: records(6, 100), want: "continues"},
		{what: "filed by date", file: "2026/03/01/" + name(6), data: segment(6), want: "continues"},
		{what: "another cluster's, filed apart", file: "other/" + name(6), data: foreign},
		{what: "a note on a segment", file: "log-" + name(6), data: []byte("archived")},
		{what: "being copied", file: name(6) + ".tmp", data: records(6, 100), want: "continues"},
		{what: "just being copied", file: name(6) + ".tmp"},
		{what: "after a gap", file: "wals/" + subfolder(9000) + name(9000), data: segment(9000), want: "continues"},
		{what: "recycled", file: name(6), data: segment(2)},
		{what: "never begun", file: name(6), data: pad(nil)},
		{what: "another cluster's", file: name(6), data: foreign},
		{what: "the branch that was left", file: name(5), data: segment(5), history: forked},
		{what: "its next segment", file: name(6), data: segment(6), history: forked},
		{what: "that, recycled", file: size.Name(2, start(6)), data: segment(6), history: forked},
		{what: "before the fork", file: name(5), data: segment(5), history: wal.History{{Timeline: 1}, {Timeline: 2, Start: end + 5000}}, want: "continues"},
		{what: "a large record's start", file: name(5), data: large[:size], end: beforeLarge},
		{what: "its middle", file: name(6) + ".partial", data: large[size : size+16384], end: beforeLarge},
		{what: "its end", file: name(6) + ".partial", data: large[size : afterLarge-start(5)], end: beforeLarge, want: "continues"},
		{what: "the record after it", file: name(6) + ".partial", data: large[size:], end: afterLarge, want: "continues"},
		{what: "encrypted", file: name(6), data: bytes.Repeat([]byte("?"), int(size)), want: "unreadable"},
		{what: "empty", file: name(6), want: "unreadable"},
		{what: "cut short", file: name(6) + ".gz", data: compress(t, segment(6), "gzip")[:20], want: "unreadable"},
		{what: "unknown", file: name(6) + ".br", data: []byte("?"), want: "unreadable"},
		{what: "unknown, but old", file: name(4) + ".br", data: []byte("?")},
		{what: "a later history", file: "00000002.history.gpg", data: []byte("?"), want: "unreadable"},
		{what: "a good one", file: "00000002.history", data: []byte(history2)},
	} {
		dir := tree(t, map[string][]byte{c.file: c.data})
		stray := stem(c.file) == "" && !strings.HasPrefix(c.file, "wals/")
		if c.history == nil {
			c.history = wal.History{{Timeline: 1}}
		}
		if c.end == 0 {
			c.end = end
		}
		sight, err := Look(t.Context(), engine, dir, size, 7, c.history, c.end)
		if err != nil || sight.Empty != stray || slices.Equal(sight.Continues, []string{filepath.Join(dir, c.file)}) != (c.want == "continues") ||
			(len(sight.Unreadable) > 0) != (c.want == "unreadable") {
			t.Errorf("%s: %+v, %v; want %q", c.what, sight, err, c.want)
		}
		if !strings.Contains(c.file, "history") && !stray {
			if continues, err := Continues(t.Context(), engine, filepath.Join(dir, c.file), size, 7, c.history, c.end); continues != (c.want == "continues") {
				t.Errorf("%s, alone: %v, %v", c.what, continues, err)
			}
		}
	}

	look := func(dir string) (Sight, error) { return Look(t.Context(), engine, dir, size, 7, forked[:1], end) }
	dir := tree(t, map[string][]byte{"archive_status/" + name(6) + ".ready": nil, "pgahead-spool-1/" + name(6): segment(6),
		"RECOVERYXLOG": segment(6), name(6) + ".00000028.backup": nil})
	if sight, err := look(dir); err != nil || !sight.Empty {
		t.Errorf("with no WAL: %+v, %v", sight, err)
	}
	put(t, dir, name(5), pad(replayed))
	put(t, dir, name(5)+".gpg", []byte("?"))
	put(t, dir, "00000004.history", []byte(history2))
	put(t, dir, size.Name(3, start(1)), nil)
	if sight, err := look(dir); err != nil || sight.Unreadable != nil || !slices.Equal(sight.Timelines, []wal.Timeline{1, 3, 4}) {
		t.Errorf("with a strange file beside a good one: %+v, %v", sight, err)
	}
	must(t, os.Symlink("nowhere", filepath.Join(dir, name(6))))
	must(t, os.Symlink("nowhere", filepath.Join(dir, name(6)[:16])))
	if sight, err := look(dir); err != nil || len(sight.Unreadable) != 2 {
		t.Errorf("with links to nowhere: %+v, %v", sight, err)
	}
	if _, err := look(dir + "/nowhere"); !isAbsent(err) {
		t.Errorf("with no folder: %v", err)
	}
}
