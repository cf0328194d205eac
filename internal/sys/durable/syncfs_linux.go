package durable

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/aio"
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
		case forbidden(err):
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
	// Before Linux 5.17 only this call tells of a failed journal, and on ext4 without one it
	// flushes the last metadata. An interceptor can tell it from others by O_DIRECTORY.
	return d.syncOpened(ctx, path, unix.O_DIRECTORY)
}

// A syncedVolume is a file system that has written all of its files at once, in few and large
// writes, and whose syncfs does what fsync does. A nil one covers no file.
type syncedVolume struct {
	fs      *FS
	device  uint64
	flushed atomic.Bool // a plain file has had its own sync since
}

// syncVolume syncs the file system of a directory. Its error may be the only report of a
// failed write.
func (d *FS) syncVolume(ctx context.Context, dir string) (*syncedVolume, error) {
	done := map[uint64]bool{}
	if err := d.syncFileSystem(ctx, dir, done); forbidden(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var volume unix.Statfs_t
	if unix.Statfs(dir, &volume) == nil && (volume.Type == unix.EXT4_SUPER_MAGIC || volume.Type == unix.XFS_SUPER_MAGIC || volume.Type == unix.TMPFS_MAGIC) {
		for device := range done {
			return &syncedVolume{fs: d, device: device}, nil
		}
	}
	return nil, nil
}

// forbidden reports whether a sandbox does not allow a call.
func forbidden(err error) bool { return errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) }

// covers reports whether a plain file needs no sync of its own. It asks for the error that
// the file's writes have left, which syncfs may have told to another process instead. The
// first file gets a whole sync, since with an idle log XFS has not flushed the device's cache.
func (v *syncedVolume) covers(path string) (bool, error) {
	if v == nil {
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
	call, do := aio.Call{Kind: CheckWritesCall, Path: path}, func() error { return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) }
	if !v.flushed.Swap(true) {
		call.Kind, do = aio.Fsync, func() error { return unix.Fsync(fd) }
	}
	err = v.fs.call(call, func() error {
		if err := do(); err != nil {
			return &fs.PathError{Op: "sync", Path: path, Err: err}
		}
		return nil
	})
	if forbidden(err) {
		return false, nil
	}
	return err == nil, err
}
