package durable

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// SyncFileSystems makes durable all that anyone has written under the paths,
// with one call for each file system. A path that is absent is passed over.
func (d *FS) SyncFileSystems(ctx context.Context, paths ...string) error {
	done := map[uint64]bool{}
	for _, path := range paths {
		if err := ctx.Err(); err != nil {
			return err
		}
		switch err := d.syncFileSystem(ctx, path, done); {
		case errors.Is(err, unix.ENOSYS), errors.Is(err, unix.EPERM): // a sandbox forbids the call
			return d.syncTrees(ctx, paths)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	return nil
}

func (d *FS) syncFileSystem(ctx context.Context, path string, done map[uint64]bool) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	device := uint64(info.Sys().(*syscall.Stat_t).Dev)
	if done[device] {
		return nil
	}
	done[device] = true
	if err := unix.Syncfs(int(f.Fd())); err != nil {
		return &fs.PathError{Op: "sync the file system of", Path: path, Err: err}
	}
	if !info.IsDir() {
		return nil
	}
	// The engine has no such call. This one stands for it in the counters and
	// before an interceptor, which can tell it from others by O_DIRECTORY.
	return d.syncOpened(ctx, path, unix.O_DIRECTORY)
}

// A syncedVolume is a file system that has made all of its files durable at once, in few and
// large writes and with one flush of the device. Its zero value is none.
type syncedVolume struct {
	device uint64
	known  bool // to be of a kind whose syncfs does all that fsync does
}

// syncVolume syncs the file system of a directory. A failure is left to each file's own sync to report.
func (d *FS) syncVolume(ctx context.Context, dir string) (v syncedVolume) {
	var volume unix.Statfs_t
	done := map[uint64]bool{}
	if d.syncFileSystem(ctx, dir, done) == nil && unix.Statfs(dir, &volume) == nil {
		for v.device = range done {
			v.known = volume.Type == unix.EXT4_SUPER_MAGIC || volume.Type == unix.XFS_SUPER_MAGIC || volume.Type == unix.TMPFS_MAGIC
		}
	}
	return v
}

// covers reports whether a plain file needs no sync of its own. It asks for the error that
// the file's writes have left, which syncfs may have told to another process instead.
func (v syncedVolume) covers(path string) (bool, error) {
	if !v.known {
		return false, nil
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, nil
	}
	defer unix.Close(fd)
	var info unix.Stat_t
	if unix.Fstat(fd, &info) != nil || uint64(info.Dev) != v.device || info.Mode&unix.S_IFMT != unix.S_IFREG {
		return false, nil
	}
	switch err := unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT); err {
	case nil:
		return true, nil
	case unix.ENOSYS, unix.EPERM: // a sandbox forbids the call
		return false, nil
	default:
		return false, &fs.PathError{Op: "sync", Path: path, Err: err}
	}
}
