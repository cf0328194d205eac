package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/durable"
)

type folder struct {
	engine *aio.Engine
	origin string // the path that was opened
	root   string
	read   *atomic.Int64
}

// OpenFolder returns the store of the files below path.
func OpenFolder(e *aio.Engine, path string) (Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("cannot open the repository: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot open the repository: %v", err)
	} else if !info.IsDir() {
		return nil, fmt.Errorf("the repository %s is not a directory: name the directory that holds it", path)
	}
	return folder{e, path, path, new(atomic.Int64)}, nil
}

func (f folder) Locate(name string) string { return filepath.Join(f.root, name) }
func (f folder) Remote() bool              { return false }
func (f folder) BytesRead() int64          { return f.read.Load() }

func (f folder) Sub(dir string) Store {
	f.root = f.Locate(dir)
	return f
}

// classify keeps the loss of the whole repository from passing for that of one file.
func (f folder) classify(name string, err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		if _, err = os.Stat(f.origin); err == nil {
			return &fs.PathError{Op: "open", Path: f.Locate(name), Err: fs.ErrNotExist}
		}
		err = fmt.Errorf("the repository has gone: %v", err)
	}
	return &AccessError{f.Locate(name), err}
}

func (f folder) List(_ context.Context, dir string) ([]Object, error) {
	entries, err := os.ReadDir(f.Locate(dir))
	if err != nil {
		if err = f.classify(dir, err); errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return nil, err
	}
	objects := make([]Object, 0, len(entries))
	for _, entry := range entries {
		o, path := Object{Name: entry.Name()}, filepath.Join(f.Locate(dir), entry.Name())
		if entry.Type()&fs.ModeSymlink != 0 {
			if o.Link, err = os.Readlink(path); err != nil {
				return nil, &AccessError{path, errors.New(err.Error())}
			}
		}
		switch info, err := os.Stat(path); {
		case err == nil:
			o.Mode, o.Size, o.Modified = info.Mode(), info.Size(), info.ModTime()
		case !errors.Is(err, fs.ErrNotExist):
			return nil, &AccessError{path, err}
		case o.Link == "":
			continue // it has just been removed
		default:
			o.Dangling = true
		}
		objects = append(objects, o)
	}
	return objects, nil
}

func (f folder) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("the name %q leads outside the repository %s", name, f.root)
	}
	// Opening a pipe would wait for ever.
	if info, err := os.Stat(f.Locate(name)); err != nil {
		return nil, f.classify(name, err)
	} else if !info.Mode().IsRegular() {
		return nil, &AccessError{f.Locate(name), errors.New("it is not a regular file")}
	}
	file, err := f.engine.Open(f.Locate(name), os.O_RDONLY, 0)
	if err != nil {
		return nil, f.classify(name, err)
	}
	return &fileRange{durable.NewReader(ctx, file, offset), f.Locate(name), length, f.read}, nil
}

type fileRange struct {
	io.ReadCloser
	place string
	left  int64 // or ToEnd
	read  *atomic.Int64
}

func (r *fileRange) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	} else if r.left > 0 {
		p = p[:min(int64(len(p)), r.left)]
	}
	n, err := r.ReadCloser.Read(p)
	if r.read.Add(int64(n)); r.left > 0 {
		r.left -= int64(n)
	}
	switch {
	case err == io.EOF && r.left > 0:
		err = io.ErrUnexpectedEOF
	case err != nil && err != io.EOF:
		err = &AccessError{r.place, err}
	}
	return n, err
}
