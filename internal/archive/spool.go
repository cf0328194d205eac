package archive

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// spoolPrefix starts a name that the server ignores in pg_wal.
const spoolPrefix = "pgahead-spool-"

// spool is a directory for fetched files. Its lock tells it from one that a
// killed run left behind.
type spool struct {
	path  string
	given string // as %p spells it
	lock  *os.File
}

// newSpool makes a spool in parent, or in pg_wal if parent is empty.
func newSpool(dataDir, parent string) (*spool, error) {
	given := "pg_wal"
	if parent == "" {
		parent = filepath.Join(dataDir, given)
	} else if given, _ = filepath.Abs(parent); !plainPath.MatchString(given) {
		return nil, fmt.Errorf("the directory %q for fetched WAL has characters that restore_command's shell would interpret: choose another", parent)
	}
	RemoveSpools(parent)
	path, err := os.MkdirTemp(parent, spoolPrefix)
	if err != nil {
		return nil, fmt.Errorf("cannot make a directory for fetched WAL: %v", err)
	}
	lock, err := lockDir(path)
	if lock == nil {
		os.Remove(path)
		return nil, fmt.Errorf("cannot open the directory for fetched WAL: %v", err)
	}
	return &spool{path, filepath.Join(given, filepath.Base(path)), lock}, nil
}

// lockDir returns the open directory even if it cannot be locked.
func lockDir(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	return f, syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

// RemoveSpools removes from a directory, such as pg_wal, the fetched files that
// killed runs have left. They are only copies, so failing to is no error.
func RemoveSpools(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), spoolPrefix) {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		if lock, err := lockDir(path); lock != nil {
			if err != syscall.EWOULDBLOCK {
				os.RemoveAll(path)
			}
			lock.Close()
		}
	}
}

func (s *spool) file(name string) string { return filepath.Join(s.path, name) }

func (s *spool) remove() error {
	defer s.lock.Close()
	return os.RemoveAll(s.path)
}
