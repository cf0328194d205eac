package walsource

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/pgahead/pgahead/internal/sys/machine"
)

// spoolPrefix starts a name that the server ignores in pg_wal.
const spoolPrefix = "pgahead-spool-"

// spool is a directory for fetched files. Its lock tells it from one that a
// killed run left behind. A file's name says how far it got:
//
//	f7-NAME      the %p of the seventh fetch, perhaps with f7-NAME.gz beside it
//	NAME         delivered and checked
//	bad-f7-NAME  delivered, but not what its name promises
//	t8-NAME      fetched only to learn something, and of no value
type spool struct {
	path  string
	given string // as %p spells it
	lock  *os.File
}

// newSpool makes a spool in pg_wal, or in $TMPDIR if that cannot be written.
func newSpool(walDir string) (*spool, error) {
	path, err := os.MkdirTemp(walDir, spoolPrefix)
	given := filepath.Join("pg_wal", filepath.Base(path))
	if errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS) || isAbsent(err) {
		parent, _ := filepath.Abs(os.TempDir())
		if !plainPath.MatchString(parent) {
			return nil, fmt.Errorf("the directory %q for fetched WAL has characters that restore_command's shell would interpret: set TMPDIR to another", parent)
		}
		path, err = os.MkdirTemp(parent, outsidePrefix(walDir))
		given = path
	}
	if errors.Is(err, syscall.ENOSPC) {
		return nil, fmt.Errorf("cannot make a directory for fetched WAL: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot make a directory for fetched WAL: %v", err) // never an absence
	}
	lock, err := lockDir(path)
	if lock == nil {
		os.Remove(path)
		return nil, fmt.Errorf("cannot open the directory for fetched WAL: %v", err)
	}
	return &spool{path, given, lock}, nil
}

// outsidePrefix tells one data directory's spools from the others in $TMPDIR.
func outsidePrefix(walDir string) string {
	sum := sha256.Sum256([]byte(walDir))
	return fmt.Sprintf("%s%x-", spoolPrefix, sum[:8])
}

// lockDir returns the open directory even if it cannot be locked.
func lockDir(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	return f, syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

// orphanedSpools locks and returns the spools that earlier runs have left.
func orphanedSpools(walDir string) []*spool {
	paths := entriesWith(walDir, spoolPrefix)
	for _, path := range entriesWith(os.TempDir(), outsidePrefix(walDir)) {
		if info, err := os.Lstat(path); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() {
			paths = append(paths, path)
		}
	}
	var spools []*spool
	for _, path := range paths {
		if lock, err := lockDir(path); err == syscall.EWOULDBLOCK {
			lock.Close()
		} else if lock != nil {
			spools = append(spools, &spool{path: path, lock: lock})
		}
	}
	return spools
}

// entriesWith returns the paths in a directory whose names contain part.
func entriesWith(dir, part string) (paths []string) {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(0)
	for _, name := range names {
		if strings.Contains(name, part) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}

func (s *spool) file(name string) string { return filepath.Join(s.path, name) }

// free returns the room on the spool's volume, or plenty if that is unknown.
func (s *spool) free() int64 {
	free, err := machine.FreeSpace(s.path)
	if err != nil {
		return math.MaxInt64 / 4
	}
	return free
}

// close removes the spool if it is empty.
func (s *spool) close() {
	os.Remove(s.path)
	s.lock.Close()
}
