package pgtest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// cached returns the path of an entry in a cache that all of this user's test
// processes share, and calls prepare on it with the entry locked.
func cached(kind, key string, prepare func(path string) error) (string, error) {
	root := filepath.Join(os.TempDir(), fmt.Sprintf("pgahead-cache-%d", os.Geteuid()))
	if err := os.MkdirAll(root, 0o755); err != nil {
		return "", err
	}
	if info, err := os.Lstat(root); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s belongs to another user; remove it or set TMPDIR", root)
	}
	path := filepath.Join(root, fmt.Sprintf("%s-%.8x", kind, sha256.Sum256([]byte(key))))
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	return path, prepare(path)
}

// template returns a directory that initdb made with these options.
func template(t testing.TB, pg Install, o pgserver.InitOptions) string {
	t.Helper()
	program, err := os.Stat(pg.Program("postgres"))
	check(t, err)
	path, err := cached("initdb", fmt.Sprint(pg.Bin, pg, program.ModTime().Unix(), o), func(path string) error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		if err := os.RemoveAll(path + ".new"); err != nil {
			return err
		}
		c, err := pg.Init(t.Context(), path+".new", o)
		if err != nil {
			return err
		}
		return errors.Join(c.Close(), os.Rename(c.Dir, path))
	})
	check(t, err)
	return path
}
