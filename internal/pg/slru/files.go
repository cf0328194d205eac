package slru

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/pgahead/pgahead/internal/sys/durable"
)

// Files holds the segments. Size and ReadAt give fs.ErrNotExist for a missing file.
type Files interface {
	// List returns a directory's names. A copy may have lost an empty one, so that is no error.
	List(dir string) ([]string, error)
	Size(path string) (int64, error)
	// ReadAt gives io.EOF if the file ends before data is full.
	ReadAt(ctx context.Context, path string, offset int64, data []byte) error
	// Patch makes a file if need be, sets its size, and only then writes.
	Patch(ctx context.Context, path string, size, offset int64, data []byte) error
	Remove(path string) error
}

// Disk is the Files of a file system.
type Disk struct{ *durable.FS }

func (Disk) List(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (Disk) Size(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (d Disk) ReadAt(ctx context.Context, path string, offset int64, data []byte) error {
	f, err := d.Open(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.ReadAt(ctx, data, offset)
	return err
}

func (d Disk) Patch(ctx context.Context, path string, size, offset int64, data []byte) error {
	f, err := d.Open(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer d.Touch(path)
	have, err := f.Size()
	if err == nil && have != size {
		err = f.Truncate(size)
	}
	if err == nil {
		_, err = f.WriteAt(ctx, data, offset)
	}
	return errors.Join(err, f.Close())
}
