package proof

import (
	"bytes"
	"hash/maphash"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"
)

// A tree is the content of a directory, by relative path. Trees share the
// bytes of their files, and never change them.
type tree map[string]entry

type entry struct {
	dir  bool
	data []byte
}

// fingerprint tells trees apart.
func (tr tree) fingerprint(seed maphash.Seed) (sum uint64) {
	for path, e := range tr {
		sum += maphash.Comparable(seed, struct {
			path string
			data uint64
		}{path, maphash.Bytes(seed, e.data)})
	}
	return sum
}

// A workDir is a directory without links that takes on one tree after another.
// It dates back each file that it has read or written, and so needs to touch
// only those that have changed since.
type workDir struct {
	dir   string
	known map[string]knownFile
}

type knownFile struct {
	inode uint64
	data  []byte
}

var longAgo = time.Unix(1e9, 0)

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func (s *workDir) read(t testing.TB) tree {
	tr := tree{}
	must(t, filepath.Walk(s.dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == s.dir {
			return err
		}
		name := path[len(s.dir)+1:]
		known, ok := s.known[name]
		switch {
		case info.IsDir():
			tr[name] = entry{dir: true}
		case ok && known.inode == inodeOf(info) && info.ModTime().Equal(longAgo):
			tr[name] = entry{data: known.data}
		default:
			data, err := os.ReadFile(path)
			must(t, err)
			tr[name] = entry{data: data}
			s.note(t, name, data)
		}
		return nil
	}))
	return tr
}

func (s *workDir) note(t testing.TB, name string, data []byte) {
	path := filepath.Join(s.dir, name)
	must(t, os.Chtimes(path, longAgo, longAgo))
	info, err := os.Stat(path)
	must(t, err)
	if s.known == nil {
		s.known = map[string]knownFile{}
	}
	s.known[name] = knownFile{inodeOf(info), data}
}

func (s *workDir) reset(t testing.TB, want tree) {
	have := s.read(t)
	for name := range have {
		if _, ok := want[name]; !ok {
			must(t, os.RemoveAll(filepath.Join(s.dir, name)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		path, e := filepath.Join(s.dir, name), want[name]
		switch old, ok := have[name]; {
		case ok && bytes.Equal(old.data, e.data):
		case e.dir:
			must(t, os.Mkdir(path, 0o700))
		default:
			must(t, os.RemoveAll(path)) // it may have a second name
			must(t, os.WriteFile(path, e.data, 0o600))
			s.note(t, name, e.data)
		}
	}
}
