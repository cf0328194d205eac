// Package durable changes files so that a kill or a power loss leaves either
// the old state or the new one, and remembers what still has to be synced.
//
// WriteFile and Rename are durable when they return. Every other change is
// durable after the next Sync. All reads, writes and syncs go through an
// aio.Engine, so its limits, counters and injected faults apply. Its interceptor
// also sees each change of a name: see [RenameCall].
//
// A process that runs as root gives what it creates to the owner of the
// directory that holds it, since a server could not open it otherwise.
package durable

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/pgahead/pgahead/aio"
)

// TempSuffix ends the name under which WriteFile prepares a file. PostgreSQL
// uses the same for its own, and overwrites or ignores what it finds.
const TempSuffix = ".tmp"

// FS is a view of the file system that is safe for concurrent use. Paths are
// absolute.
type FS struct {
	engine            *aio.Engine
	fileMode, dirMode fs.FileMode

	syncing sync.Mutex // held through a Sync
	failed  error      // the first failure of a Sync

	mu       sync.Mutex
	unsynced map[string]struct{}
	dropped  error // the first sync that the kernel failed, also within a Rename
}

// New returns an FS that creates files and directories with these
// permissions, whatever the umask.
func New(e *aio.Engine, fileMode, dirMode fs.FileMode) *FS {
	return &FS{engine: e, fileMode: fileMode, dirMode: dirMode, unsynced: map[string]struct{}{}}
}

// Open opens a file with the flags of os.OpenFile. A file that it creates is
// remembered for Sync; after writing to any other, call Touch.
func (d *FS) Open(path string, flag int) (*aio.File, error) {
	if flag&os.O_EXCL == 0 {
		f, err := d.engine.Open(path, flag&^os.O_CREATE, 0)
		if flag&os.O_CREATE == 0 || !errors.Is(err, fs.ErrNotExist) {
			return f, err
		}
	}
	f, err := d.engine.Open(path, flag, d.fileMode)
	if err != nil {
		return nil, err
	}
	d.Touch(path)
	info, err := f.Stat()
	if err == nil && info.Mode().Perm() != d.fileMode {
		err = os.Chmod(path, d.fileMode)
	}
	if err := errors.Join(err, inheritOwner(path)); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// Create is Open for writing a file anew, and is quicker if there is none yet.
func (d *FS) Create(path string) (*aio.File, error) {
	f, err := d.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if errors.Is(err, fs.ErrExist) {
		return d.Open(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	}
	return f, err
}

// OpenScratch opens or creates a file for reading and writing, which Sync passes over.
func (d *FS) OpenScratch(path string) (*aio.File, error) {
	defer d.removed(path)
	return d.Open(path, os.O_RDWR|os.O_CREATE)
}

// inheritOwner gives path to the owner of its directory, if we are root.
func inheritOwner(path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	parent, err := os.Stat(filepath.Dir(path))
	if err != nil {
		return err
	}
	owner := parent.Sys().(*syscall.Stat_t)
	return os.Lchown(path, int(owner.Uid), int(owner.Gid))
}

// ReadFile returns a file's content.
func (d *FS) ReadFile(ctx context.Context, path string) ([]byte, error) {
	f, err := d.Open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	if size > maxFileSize {
		return nil, fmt.Errorf("%s has %d bytes, more than PostgreSQL ever writes to such a file", path, size)
	}
	data := make([]byte, size)
	n, err := f.ReadAt(ctx, data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// maxFileSize bounds what ReadFile allocates.
const maxFileSize = 1 << 30

// WriteFile replaces or creates a file, whole or not at all.
func (d *FS) WriteFile(ctx context.Context, path string, data []byte) error {
	temp := path + TempSuffix
	err := d.Stage(ctx, temp, data)
	if err == nil {
		err = d.Rename(ctx, temp, path)
	}
	if err != nil {
		d.remove(temp) // only tidiness: nothing reads it
	}
	return err
}

// Stage writes a new file that nothing reads until it has been renamed.
func (d *FS) Stage(ctx context.Context, path string, parts ...[]byte) error {
	if err := d.Remove(path); err != nil {
		return err
	}
	f, err := d.Open(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	var offset int64
	for _, data := range parts {
		if len(data) > 0 && err == nil {
			_, err = f.WriteAt(ctx, data, offset)
		}
		offset += int64(len(data))
	}
	return errors.Join(err, f.Close())
}

// Rename syncs a file or directory, renames it, and syncs the directories
// that changed.
func (d *FS) Rename(ctx context.Context, old, new string) error {
	if err := d.syncPath(ctx, old); err != nil {
		return err
	}
	if err := d.rename(old, new); err != nil {
		return err
	}
	if err := d.syncPath(ctx, filepath.Dir(new)); err != nil || filepath.Dir(old) == filepath.Dir(new) {
		return err
	}
	return d.syncPath(ctx, filepath.Dir(old))
}

// Move renames a file that is already synced. The new name is durable after
// the next Sync.
func (d *FS) Move(old, new string) error {
	defer d.remember(filepath.Dir(old), filepath.Dir(new))
	return d.rename(old, new)
}

// Remove removes a file, a link or an empty directory, if it is there.
func (d *FS) Remove(path string) error {
	// An earlier run may have removed it and been killed before its Sync.
	defer d.removed(path)
	return d.remove(path)
}

// RemoveAll removes path and all beneath it. It follows no link.
func (d *FS) RemoveAll(path string) error {
	defer d.removed(path)
	return d.removeTree(path)
}

func (d *FS) removeTree(path string) error {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		entries, err := os.ReadDir(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if err := d.removeTree(filepath.Join(path, entry.Name())); err != nil {
				return err
			}
		}
	}
	return d.remove(path)
}

// MkdirAll makes a directory and the parents that it lacks.
func (d *FS) MkdirAll(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	} else if errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path {
		if err := d.MkdirAll(filepath.Dir(path)); err != nil {
			return err
		}
	}
	if err := d.mkdir(path); err != nil {
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			return nil // another goroutine was first
		}
		return err
	}
	d.Touch(path)
	return errors.Join(inheritOwner(path), os.Chmod(path, d.dirMode))
}

// Symlink makes path a link to target, in place of any link that is there.
func (d *FS) Symlink(target, path string) error {
	defer d.remember(filepath.Dir(path))
	old, err := os.Readlink(path)
	switch {
	case err != nil:
		return d.symlink(target, path)
	case old == target:
		return nil
	}
	temp := path + TempSuffix
	if err := d.Remove(temp); err != nil {
		return err
	}
	if err := d.symlink(target, temp); err != nil {
		return err
	}
	return d.rename(temp, path)
}

// Link gives a file a second name, and fails if that is taken. The name is
// durable after the next Sync, and so is the file's content.
func (d *FS) Link(old, new string) error {
	if err := d.link(old, new); err != nil {
		return err
	}
	d.Touch(new)
	return nil
}
