package walsource

import (
	"crypto/sha1"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func subfolder(n int) string { return name(n)[:16] + "/" }

func hashed(n int) string { return fmt.Sprintf("%s%s-%x", subfolder(n), name(n), sha1.Sum(segment(n))) }

// tree makes a directory with a short name, so that the whole script fits.
func tree(t *testing.T, files map[string][]byte) string {
	dir, err := os.MkdirTemp("", "a")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	for path, data := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o755))
		put(t, dir, path, data)
	}
	return dir
}

// readers returns OpenDir in both its modes, and the server's command.
func readers(t *testing.T, dir string) []Source {
	must(t, CheckRestoreCommand(dir, 15))
	if back, ok := FolderOf(RestoreCommand(dir, false)); !ok || back != dir {
		t.Errorf("the command for %s is for %s", dir, back)
	}
	return []Source{openDir(t, dir, Options{}), openDir(t, dir, Options{Memory: 1}), openCommand(t, RestoreCommand(dir, false), Options{Fetches: 1})}
}

const history2 = "1\t0/A00000\twhy\n"

func TestLayouts(t *testing.T) {
	const a, b, c = 4094, 4095, 4096 // the last is in the next subfolder
	xz, bz2, gz := compress(t, segment(a), "xz", "-0"), compress(t, segment(b), "bzip2", "-1"), compress(t, segment(c), "gzip")
	barman := tree(t, map[string][]byte{
		"wals/" + subfolder(a) + name(a): xz, "wals/" + subfolder(b) + name(b): bz2, "wals/" + subfolder(c) + name(c): gz,
		"wals/00000002.history": []byte(history2), "wals/xlog.db": nil, "base/x/backup.info": nil,
	})
	repo := tree(t, map[string][]byte{
		"archive/main/18-1/" + hashed(a) + ".xz": xz, "archive/main/18-1/" + hashed(b): segment(b), "archive/main/18-1/" + hashed(c) + ".gz": gz,
		"archive/main/18-1/00000002.history": []byte(history2), "archive/main/archive.info": nil,
		"archive/main/18-1/" + subfolder(c) + name(c+1) + ".00000028.backup": nil,
	})
	for what, dir := range map[string]string{
		"flat": tree(t, map[string][]byte{name(a) + ".xz": xz, name(b) + ".bz2": bz2, name(c): gz, name(c) + ".gpg": nil,
			"00000002.history.bz2": compress(t, []byte(history2), "bzip2")}),
		"Barman's WAL": barman + "/wals", "Barman's server": barman,
		"Barman's newest": tree(t, map[string][]byte{"wals/" + subfolder(a) + name(a): xz, "incoming/" + name(b): segment(b),
			"streaming/" + name(b) + ".partial": records(b, 100), "streaming/" + name(c): segment(c), "incoming/00000002.history": []byte(history2)}),
		"cluster": repo + "/archive/main/18-1", "stanza": repo + "/archive/main", "archive": repo + "/archive", "repository": repo,
	} {
		t.Run(what, func(t *testing.T) {
			sources := readers(t, dir)
			wantLater(t, sources[0], a, b, c)
			for _, src := range sources {
				for n := a; n <= c; n++ {
					wantWhole(t, src, n)
				}
				wantAbsent(t, src, c+1)
				if tli, err := Newest(t.Context(), src, 1); tli != 2 || err != nil {
					t.Errorf("the newest timeline is %d, %v", tli, err)
				}
			}
		})
	}
	// A promotion leaves a partial segment.
	partial := pad(records(c+1, 100))
	put(t, repo+"/archive/main/18-1", fmt.Sprintf("%s%s.partial-%x.gz", subfolder(c), name(c+1), sha1.Sum(partial)), compress(t, partial, "gzip"))
	for i, src := range readers(t, repo) {
		if data, _, err := read(t, src, c+1); err != nil || !slices.Equal(data, partial) {
			t.Errorf("a partial segment, source %d: %d bytes, %v", i, len(data), err)
		}
	}
	must(t, os.MkdirAll(repo+"/archive/main/17-2/"+subfolder(1), 0o755))
	if _, err := OpenDir(nil, repo, size, Options{}); err == nil || !strings.Contains(err.Error(), "17-2, "+repo+"/archive/main/18-1") {
		t.Errorf("with two clusters: %v", err)
	}
}

func TestWhatIsNotUnderstoodIsNeverAbsent(t *testing.T) {
	const n = 0xA
	wrong := subfolder(n) + name(n) + "-" + strings.Repeat("0", 40)
	for what, files := range map[string]map[string][]byte{
		"brotli":            {name(n) + ".br": []byte("?")},
		"beside a partial":  {name(n) + ".gpg": []byte("?"), name(n) + ".partial": records(n, 100)},
		"encrypted partial": {name(n) + ".partial.gpg": []byte(strings.Repeat("?", 100))},
		"in a subfolder":    {subfolder(n) + name(n) + ".snappy": []byte("?")},
		"wrong hash":        {wrong: segment(n)},
		"two hashes":        {wrong + ".gz": nil, hashed(n): segment(n)},
		"a directory":       {name(n) + "/x": nil},
		"lower case":        {strings.ToLower(name(n)): segment(n)},
	} {
		sources := readers(t, tree(t, files))
		if what == "lower case" {
			sources = sources[:2] // the server never asks for that name
		}
		for i, src := range sources {
			_, _, err := read(t, src, n)
			if _, named := errors.AsType[*FileError](err); err == nil || isAbsent(err) || i < 2 && !named {
				t.Errorf("%s, source %d: %v", what, i, err)
			}
		}
	}
	for i, src := range readers(t, tree(t, map[string][]byte{"00000002.history.lzma": []byte("?")})) {
		if _, err := Newest(t.Context(), src, 1); err == nil || !strings.Contains(err.Error(), "00000002.history.lzma") {
			t.Errorf("a history file, source %d: %v", i, err)
		}
	}
}

func TestSidecarsAreNoWAL(t *testing.T) {
	files := map[string][]byte{name(1) + ".zst": compress(t, segment(1), "zstd")}
	for _, word := range slices.Concat(sidecarWords, temporaryWords) {
		files[name(1)+".zst."+word], files[name(2)+"."+word] = nil, nil
	}
	for _, src := range readers(t, tree(t, files)) {
		wantWhole(t, src, 1)
		wantAbsent(t, src, 2)
	}
}
