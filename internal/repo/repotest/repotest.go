// Package repotest compares what a repository's reader gives with what a tool restored.
package repotest

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
)

// Must returns the value, and panics on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Folder returns the store of a directory.
func Folder(t testing.TB, dir string) blob.Store {
	e := Must(aio.New(aio.Config{Method: aio.Sync}))
	t.Cleanup(func() { e.Close() })
	return Must(blob.OpenFolder(e, dir))
}

// Files maps each path to its content, or to Directory.
type Files map[string]string

// Directory stands in Files for the content of one.
const Directory = "(a directory)"

// Read walks a backup twice, as a restore does: for the small files, and then for the rest.
func Read(ctx context.Context, b repo.Backup) (Files, error) {
	files := Files{}
	var mu sync.Mutex
	put := func(path, content string) error {
		mu.Lock()
		defer mu.Unlock()
		if _, again := files[path]; again {
			return fmt.Errorf("%s came twice", path)
		}
		files[path] = content
		return nil
	}
	for _, mainForks := range []bool{false, true} {
		err := b.Walk(ctx, repo.Visitor{
			Jobs: 3,
			Want: func(e repo.Entry) (bool, error) {
				if e.Mode.IsDir() && !mainForks {
					return false, put(e.Path, Directory)
				}
				return mainForks == (strings.Trim(path.Base(e.Path), "0123456789.") == ""), nil
			},
			Read: func(_ context.Context, e repo.Entry, content io.Reader) error {
				var data strings.Builder
				data.Grow(int(min(e.Size, 1<<24)))
				if n, err := io.CopyBuffer(&data, content, make([]byte, min(e.Size+1, 20000))); err != nil {
					return err
				} else if n != e.Size {
					return fmt.Errorf("%s gave %d bytes, and its entry says %d", e.Path, n, e.Size)
				}
				return put(e.Path, data.String())
			},
		})
		if err != nil {
			return nil, err
		}
	}
	return files.withParents(), nil
}

func (f Files) withParents() Files {
	for name := range f {
		for dir := path.Dir(name); dir != "." && f[dir] == ""; dir = path.Dir(dir) {
			f[dir] = Directory
		}
	}
	return f
}

// ReadSource is Read for a bare source.
func ReadSource(ctx context.Context, s fileset.Source) (Files, error) {
	return Read(ctx, &fileset.Backup{Files: s})
}

// ReadBackup opens one backup of a repository and reads it.
func ReadBackup(ctx context.Context, r repo.Repository, label string) (Files, error) {
	b, err := r.Open(ctx, label)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	return Read(ctx, b)
}

// ReadWAL reads the best form of each file in the archive.
func ReadWAL(ctx context.Context, r repo.Repository) (Files, error) {
	a := Must(r.Archive(ctx, 0))
	listed, err := a.List(ctx, "")
	if err != nil {
		return nil, err
	}
	files := Files{}
	for _, f := range listed {
		if _, hasBetter := files[f.Name]; hasBetter {
			continue
		}
		in, err := a.Open(ctx, f)
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(in)
		if in.Close(); err != nil {
			return nil, err
		}
		files[f.Name] = string(data)
	}
	return files, nil
}

// Tree reads a directory, following links.
func Tree(root string) Files {
	files := Files{}
	var list func(dir string)
	list = func(dir string) {
		for _, entry := range Must(os.ReadDir(filepath.Join(root, dir))) {
			name := path.Join(dir, entry.Name())
			if full := filepath.Join(root, name); Must(os.Stat(full)).IsDir() {
				files[name] = Directory
				list(name)
			} else {
				files[name] = string(Must(os.ReadFile(full)))
			}
		}
	}
	list("")
	return files
}

// Without returns the files but for the named ones.
func (f Files) Without(paths ...string) Files {
	f = maps.Clone(f)
	for _, path := range paths {
		delete(f, path)
	}
	return f
}

// Same fails the test unless both have the same paths and bytes.
func Same(t testing.TB, got, want Files) {
	t.Helper()
	describe := func(f Files, path string) string {
		if content, ok := f[path]; ok {
			return fmt.Sprintf("%d bytes with CRC %08x", len(content), crc32.ChecksumIEEE([]byte(content)))
		}
		return "nothing"
	}
	both := Files{}
	maps.Copy(both, got)
	maps.Copy(both, want)
	var differences []string
	for _, path := range slices.Sorted(maps.Keys(both)) {
		ours, inOurs := got[path]
		if theirs, inTheirs := want[path]; ours != theirs || inOurs != inTheirs {
			differences = append(differences, fmt.Sprintf("%q: got %s, want %s", path, describe(got, path), describe(want, path)))
		}
	}
	if n := len(differences); n > 0 {
		t.Errorf("%d of %d paths differ:\n%s", n, len(both), strings.Join(differences[:min(n, 20)], "\n"))
	}
}

// WantDamage fails the test unless err is a *repo.DamageError that says the words.
func WantDamage(t testing.TB, err error, words string) {
	t.Helper()
	if _, ok := errors.AsType[*repo.DamageError](err); !ok || !strings.Contains(err.Error(), words) {
		t.Errorf("got %T %v, want damage with %q", err, err, words)
	}
}

// Alter changes a file until the test ends. A change that returns nil removes it.
func Alter(t testing.TB, file string, change func([]byte) []byte) {
	original := Must(os.ReadFile(file))
	data := change(slices.Clone(original))
	Must(0, os.Remove(file))
	t.Cleanup(func() { Must(0, os.WriteFile(file, original, 0o644)) })
	if data != nil {
		Must(0, os.WriteFile(file, data, 0o644))
	}
}

// Harms are changes for Alter: bits flipped in the middle, a cut there, and a removal.
// A single bit may leave what a compressed file holds as it was.
var Harms = map[string]func([]byte) []byte{
	"flip": func(data []byte) []byte {
		for i := len(data) / 2; i < min(len(data)/2+4, len(data)); i++ {
			data[i] ^= 0x10
		}
		return data
	},
	"cut":    func(data []byte) []byte { return data[:len(data)/2] },
	"remove": func([]byte) []byte { return nil },
}
