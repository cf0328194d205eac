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

// writeBack has the file system of a path write what it holds, in few and large writes
// and with one commit. That only saves time: each file's own sync reports its failure.
func writeBack(path string) {
	if f, err := os.Open(path); err == nil {
		_ = unix.Syncfs(int(f.Fd()))
		f.Close()
	}
}
