package walsource

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/wal"
)

// eachMode runs f with room to expand ahead, and with too little for that.
func eachMode(t *testing.T, f func(*testing.T, Options)) {
	t.Run("ahead", func(t *testing.T) { f(t, Options{}) })
	t.Run("streamed", func(t *testing.T) { f(t, Options{Memory: 1}) })
}

// oddDir makes a directory whose name would break a careless command.
func oddDir(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), `it's 100%f "$(exit 9)" *`)
	must(t, os.Mkdir(dir, 0o755))
	return dir
}

func TestEveryWholeForm(t *testing.T) {
	dir := oddDir(t)
	put(t, dir, name(1), segment(1))
	put(t, dir, name(2)+".gz", compress(t, segment(2), "gzip"))
	put(t, dir, name(3)+".lz4", compress(t, segment(3), "lz4"))
	put(t, dir, name(4)+".zst", compress(t, segment(4), "zstd"))
	put(t, dir, name(5), compress(t, segment(5), "gzip"))
	put(t, dir, name(6)+".lz4", compress(t, segment(6), "lz4", "-BD", "-B4"))
	put(t, dir, name(7)+".gz", append(compress(t, segment(7)[:999], "gzip"), compress(t, segment(7)[999:], "gzip")...))
	put(t, dir, name(7)+".partial", records(7, 5000))
	put(t, dir, name(8)+".tmp", segment(8))
	put(t, dir, name(8)+".00000028.backup", nil)
	put(t, dir, "00000002.history.gz", compress(t, []byte("1\t0/A00000\twhy\n"), "gzip"))
	put(t, dir, "00000003.history", []byte("1\t0/A00000\n2\t0/B00000\n"))
	put(t, dir, "00000005.history", []byte("1\t0/A00000\n"))
	check := func(t *testing.T, src Source) {
		for _, n := range []int{1, 2, 3, 4, 5, 6, 7, 2, 6} {
			wantWhole(t, src, n)
		}
		wantAbsent(t, src, 8)
		wantLater(t, src, 7)
		newest, err := Newest(t.Context(), src, 1)
		must(t, err)
		history, err := History(t.Context(), src, 2)
		if newest != 3 || err != nil || len(history) != 2 || history[1] != (wal.Branch{Timeline: 2, Start: start(10)}) {
			t.Errorf("the newest timeline is %d, and 2 has %v, %v", newest, history, err)
		}
	}
	eachMode(t, func(t *testing.T, opts Options) {
		src := openDir(t, dir, opts)
		check(t, src)
		wantLater(t, src, 4, 5, 6, 7)
	})
	must(t, CheckRestoreCommand(dir, 15))
	check(t, openCommand(t, RestoreCommand(dir, false), Options{}))

	t.Setenv("PATH", t.TempDir())
	if err := CheckRestoreCommand(dir, 15); err == nil || !strings.Contains(err.Error(), "not on PATH") {
		t.Errorf("without decompressors: %v", err)
	}
}

func TestEveryPartialForm(t *testing.T) {
	whole := segment(1)
	cut := func(data []byte) []byte { return data[:len(data)*2/3] }
	for suffix, file := range map[string][]byte{
		".partial":     cut(whole),
		".gz.partial":  cut(compress(t, whole, "gzip")),
		".lz4.partial": cut(compress(t, whole, "lz4", "-B4")),
		".partial.zst": cut(compress(t, whole, "zstd")),
	} {
		dir := oddDir(t)
		put(t, dir, name(1)+".partial.gz", compress(t, whole[:9000], "gzip"))
		must(t, os.Chtimes(filepath.Join(dir, name(1)+".partial.gz"), time.Time{}, time.Now().Add(-time.Hour)))
		put(t, dir, name(1)+suffix, file)
		restored, _, err := read(t, openCommand(t, RestoreCommand(dir, false), Options{}), 1)
		must(t, err)
		eachMode(t, func(t *testing.T, opts Options) {
			data, partial, err := read(t, openDir(t, dir, opts), 1)
			if err != nil || !partial || len(data) < len(whole)/2 || !bytes.HasPrefix(whole, data) {
				t.Errorf("%s: %d bytes, partial %v, %v", suffix, len(data), partial, err)
			}
			// The server must get all that we may have replayed.
			if !bytes.HasPrefix(restored, data) {
				t.Errorf("%s: the server gets %d bytes and we read %d", suffix, len(bytes.TrimRight(restored, "\x00")), len(data))
			}
		})
	}
	for _, file := range [][]byte{nil, compress(t, whole, "gzip")[:5]} {
		dir := t.TempDir()
		put(t, dir, name(1)+".gz.partial", file)
		if data, partial, err := read(t, openDir(t, dir, Options{}), 1); err != nil || !partial || len(data) != 0 {
			t.Errorf("a partial file just begun: %d bytes, partial %v, %v", len(data), partial, err)
		}
		wantAbsent(t, openCommand(t, RestoreCommand(dir, false), Options{}), 1)
	}
}

func TestDamagedFilesAreNeverAbsent(t *testing.T) {
	flipped := compress(t, segment(2), "gzip")
	flipped[len(flipped)-6] ^= 1
	for what, file := range map[string][]byte{
		"empty":           nil,
		"half":            segment(2)[:size/2],
		"long":            append(segment(2), 0),
		"half inside":     compress(t, segment(2)[:size/2], "zstd"),
		"long inside":     compress(t, append(segment(2), 0), "lz4"),
		"cut gzip":        compress(t, segment(2), "gzip")[:9000],
		"cut lz4":         compress(t, segment(2), "lz4")[:9000],
		"cut zstd":        compress(t, segment(2), "zstd")[:9000],
		"cut xz":          compress(t, segment(2), "xz", "-0")[:9000],
		"cut bzip2":       compress(t, segment(2), "bzip2", "-1")[:9000],
		"wrong checksum":  flipped,
		"link to nowhere": nil,
	} {
		dir := t.TempDir()
		put(t, dir, name(1), compress(t, segment(1), "lz4"))
		var sources []Source
		if what == "link to nowhere" {
			must(t, os.Symlink("nowhere", filepath.Join(dir, name(2))))
		} else {
			put(t, dir, name(2), file)
			sources = append(sources, openCommand(t, RestoreCommand(dir, false), Options{}))
		}
		for i, src := range append(sources, openDir(t, dir, Options{}), openDir(t, dir, Options{Memory: 1})) {
			wantWhole(t, src, 1)
			if _, _, err := read(t, src, 2); err == nil || isAbsent(err) || !strings.Contains(err.Error(), name(2)) {
				t.Errorf("%s, source %d: %v", what, i, err)
			}
		}
	}
}

func TestAGrowingDirectory(t *testing.T) {
	dir := t.TempDir()
	src := openDir(t, dir, Options{Follow: true})
	wantAbsent(t, src, 1)
	put(t, dir, name(1)+".gz", compress(t, segment(1), "gzip"))
	put(t, dir, name(2)+".gz", compress(t, segment(2), "gzip")[:9000])
	wantWhole(t, src, 1)
	wantAbsent(t, src, 2)
	put(t, dir, name(2)+".gz", compress(t, segment(2), "gzip"))
	put(t, dir, name(3), segment(3)[:9000])
	wantWhole(t, src, 2)
	wantAbsent(t, src, 3)
	put(t, dir, name(4), segment(4))
	if _, _, err := read(t, src, 3); !isShort(err) {
		t.Errorf("a short file with one after it: %v", err)
	}
	must(t, os.RemoveAll(dir))
	if _, _, err := read(t, src, 4); err == nil || isAbsent(err) {
		t.Errorf("with the directory gone: %v", err)
	}
}

func TestChain(t *testing.T) {
	archive, local := t.TempDir(), t.TempDir()
	// A standby's last page ends in what the recycled file held before.
	overOld := func(data []byte) []byte { return append(data, segment(99)[len(data):]...) }
	put(t, archive, name(1), segment(1))
	put(t, local, name(1), segment(99))
	put(t, archive, name(2)+".partial", pad(records(2, 5000)))
	put(t, local, name(2), segment(2))
	put(t, archive, name(3)+".gz.partial", compress(t, records(3, 20000), "gzip"))
	put(t, local, name(3), overOld(records(3, 19000)))
	put(t, archive, name(5)+".partial", pad(records(5, 19000)))
	put(t, local, name(5), pad(records(5, 20000)))
	put(t, archive, name(7)+".partial", records(7, 100))
	put(t, local, name(7), segment(99))
	put(t, local, "00000002.history", []byte("1\t0/A00000\n"))
	put(t, local, name(9)+".partial", nil)

	a, w := openDir(t, archive, Options{}), OpenWAL(local, size)
	for _, src := range []Source{Chain(a, w), Chain(w, a)} {
		wantWhole(t, src, 1)
		wantWhole(t, src, 2)
		for n, want := range map[int][]byte{3: records(3, 20000), 5: records(5, 20000), 7: records(7, 100)} {
			if data, partial, err := read(t, src, n); err != nil || !partial || !bytes.HasPrefix(data, want) {
				t.Errorf("segment %d is not the longer copy: partial %v, %v", n, partial, err)
			}
		}
		wantAbsent(t, src, 4)
		wantLater(t, src, 2, 3, 5, 7)
		if tli, err := Newest(t.Context(), src, 1); tli != 2 || err != nil {
			t.Errorf("the newest timeline is %d, %v", tli, err)
		}
	}
	put(t, local, name(2), nil)
	if _, _, err := read(t, w, 2); !isShort(err) {
		t.Errorf("an empty file in the middle of pg_wal: %v", err)
	}
}
