package durable

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
)

// syncDepth is how many files are open and being synced at once.
const syncDepth = 16

// manyFiles is the number of files from which Sync first syncs their whole file system.
const manyFiles = 200

// CheckWritesCall asks whether a file's writes have failed. Only an interceptor sees it.
const CheckWritesCall aio.Kind = 200

// Touch remembers that a file or directory was written, so that Sync covers
// it and the directory that holds it. Call it once the writes have finished.
func (d *FS) Touch(path string) { d.remember(path, filepath.Dir(path)) }

func (d *FS) remember(paths ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, path := range paths {
		d.unsynced[path] = struct{}{}
	}
}

func (d *FS) removed(path string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.unsynced, path)
	d.unsynced[filepath.Dir(path)] = struct{}{}
}

// Sync makes every remembered change durable, and passes over files that have
// gone since. Once it or the sync of a Rename has failed it always fails: the
// kernel may have dropped the data, and a second try would not say so.
func (d *FS) Sync(ctx context.Context) error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	if d.failed != nil {
		return d.failed
	}
	d.mu.Lock()
	paths := slices.Sorted(maps.Keys(d.unsynced))
	clear(d.unsynced)
	d.mu.Unlock()

	var volume *syncedVolume
	if len(paths) >= manyFiles {
		if volume, d.failed = d.syncVolume(ctx, filepath.Dir(paths[len(paths)/2])); d.failed != nil {
			return d.failed
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(syncDepth)
	for _, path := range paths {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if done, err := volume.covers(path); done || err != nil {
				return err
			}
			if err := d.syncPath(ctx, path); !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return nil
		})
	}
	err := group.Wait()
	d.mu.Lock()
	d.failed = cmp.Or(err, d.dropped)
	d.mu.Unlock()
	return d.failed
}

func (d *FS) syncPath(ctx context.Context, path string) error { return d.syncOpened(ctx, path, 0) }

func (d *FS) syncOpened(ctx context.Context, path string, flag int) error {
	f, err := d.Open(path, os.O_RDONLY|flag)
	if err != nil {
		return err
	}
	err = f.Sync(ctx)
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EBADF) {
		// Some network file systems cannot sync a directory, and need not.
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			err = nil
		}
	}
	if errors.As(err, new(syscall.Errno)) {
		d.mu.Lock()
		d.dropped = cmp.Or(d.dropped, err)
		d.mu.Unlock()
	}
	return errors.Join(err, f.Close())
}

// syncTrees syncs every file and directory under the roots. It follows a root
// that is a link, and no other.
func (d *FS) syncTrees(ctx context.Context, roots []string) error {
	for _, root := range roots {
		err := filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
			switch {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil:
				return err
			case entry.IsDir() && entry.Name() == "lost+found":
				return fs.SkipDir
			case entry.IsDir() || entry.Type().IsRegular():
				d.remember(filepath.Clean(path))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return d.Sync(ctx)
}
