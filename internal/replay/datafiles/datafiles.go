// Package datafiles is the page store's source and sink for a data directory
// that is changed in place. A fork is a row of segment files, of which only the
// last may be short. Changes are durable after the next Sync of the FS.
package datafiles

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Dir is a pagestore.Source and a pagestore.Sink.
type Dir struct {
	Engine *aio.Engine
	FS     *durable.FS
	Data   *datadir.Dir
	// InBackup reports whether replay has yet to reach the end of a base backup.
	InBackup func() bool
	// Sparse lengthens files with holes, and reserves no space.
	Sparse bool
}

// DatabasePath is the directory that holds a relation.
func DatabasePath(data *datadir.Dir, r wal.Relation) string {
	return data.Join(data.DatabasePath(r.Tablespace, r.Database))
}

func (d *Dir) segmentPages() int64 { return int64(d.Data.Control.SegmentBlocks) }

func (d *Dir) path(id effect.ForkID, segment int64) string {
	return d.Data.Join(d.Data.ForkPath(id.Relation, id.Fork, uint32(segment)))
}

func (d *Dir) Locate(id effect.ForkID, block page.Number) string {
	return d.path(id, int64(block)/d.segmentPages())
}

// withFile opens a file for the length of one call.
func (d *Dir) withFile(path string, flag int, use func(*aio.File) error) error {
	file, err := d.FS.Open(path, flag)
	if err != nil {
		return err
	}
	if flag != os.O_RDONLY {
		defer d.FS.Touch(path)
	}
	return errors.Join(use(file), file.Close())
}

// Size counts pages as the server does: up to the first segment that is not full.
func (d *Dir) Size(_ context.Context, id effect.ForkID) (size page.Number, exists bool, err error) {
	for segment, full := int64(0), d.segmentPages(); int64(size) == segment*full; segment++ {
		info, err := os.Stat(d.path(id, segment))
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return 0, false, err
		}
		pages := info.Size() / page.Size
		if pages > full {
			return 0, false, fmt.Errorf("%s has %d pages, more than the %d of a segment", d.path(id, segment), pages, full)
		}
		size, exists = size+page.Number(pages), true
	}
	return size, exists, nil
}

// largeGrowth is the number of pages from which growth is checked against the
// free space, so that a wild block number does not fill the disk.
const largeGrowth = 1 << 15

// Grow fills the segments in order.
func (d *Dir) Grow(_ context.Context, id effect.ForkID, from, to page.Number) (err error) {
	directory, full := DatabasePath(d.Data, id.Relation), d.segmentPages()
	if from == 0 {
		err = d.FS.MkdirAll(directory)
	}
	if growth := int64(to - from); growth >= largeGrowth && !d.Sparse {
		if free, err := machine.FreeSpace(directory); err == nil && free < growth*page.Size {
			return fmt.Errorf("%s must grow by %d MB, and the disk has %d MB free", d.path(id, 0), growth*page.Size>>20, free>>20)
		}
	}
	for segment := int64(from) / full; err == nil && (segment == 0 || segment*full < int64(to)); segment++ {
		err = d.withFile(d.path(id, segment), os.O_RDWR|os.O_CREATE, func(file *aio.File) error {
			size := min(int64(to)-segment*full, full) * page.Size
			if !d.Sparse {
				return file.Extend(size)
			}
			old, err := file.Size()
			return errors.Join(err, file.Truncate(max(old, size)))
		})
	}
	return err
}

// Shorten cuts the last segment first. Surplus segments stay as empty files, as
// the server leaves them.
func (d *Dir) Shorten(_ context.Context, id effect.ForkID, from, to page.Number) (err error) {
	full := d.segmentPages()
	for segment := (int64(from) - 1) / full; err == nil && segment >= int64(to)/full; segment-- {
		err = d.withFile(d.path(id, segment), os.O_RDWR, func(file *aio.File) error {
			return file.Truncate(max(int64(to)-segment*full, 0) * page.Size)
		})
	}
	return err
}

func (d *Dir) Apply(ctx context.Context, e effect.Effect) error {
	directory := DatabasePath(d.Data, e.Relation)
	switch e.Kind {
	case effect.Drop:
		return d.unlink(e.ForkID, 0)
	case effect.CopyDatabase:
		return d.copyDatabase(ctx, DatabasePath(d.Data, e.From), directory)
	case effect.DropDatabase:
		return d.FS.RemoveAll(directory)
	}
	// A relation map's directory is missing if an earlier replay has dropped the database.
	if err := d.FS.MkdirAll(directory); err != nil {
		return err
	}
	if e.Kind == effect.MapRelations {
		return d.FS.WriteFile(ctx, filepath.Join(directory, "pg_filenode.map"), e.Data)
	}
	return d.FS.Stage(ctx, filepath.Join(directory, "PG_VERSION"), fmt.Appendf(nil, "%d\n", d.Data.Control.Version))
}

// unlink removes a fork's files from a segment on, the last first: the server
// looks for later segments only if it finds the earlier ones.
func (d *Dir) unlink(id effect.ForkID, segment int64) error {
	path := d.path(id, segment)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := d.unlink(id, segment+1); err != nil {
		return err
	}
	return d.FS.Remove(path)
}

func (d *Dir) copyDatabase(ctx context.Context, from, to string) error {
	files, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		// A backup may lack a source that was dropped while it ran.
		if copied, _ := os.ReadDir(to); !d.InBackup() || len(copied) > 0 {
			return failure.MissingData.Errorf("it copies %s, which is gone; the server would replace %s with an empty directory", from, to)
		}
		err = d.FS.MkdirAll(from)
	}
	if err != nil {
		return err
	}
	if err := d.FS.RemoveAll(to); err != nil {
		return err
	}
	if err := d.FS.MkdirAll(to); err != nil {
		return err
	}
	var copiers errgroup.Group
	copiers.SetLimit(2)
	for _, file := range files {
		if file.Type().IsRegular() && !datadir.IsTransient(file.Name()) {
			copiers.Go(func() error {
				return d.FS.CopyFile(ctx, filepath.Join(from, file.Name()), filepath.Join(to, file.Name()))
			})
		}
	}
	return copiers.Wait()
}
