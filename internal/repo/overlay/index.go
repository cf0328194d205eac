package overlay

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/page"
)

// index is what the incremental layers say about each file of the newest.
type index struct {
	mu       sync.Mutex // over recipes
	recipes  map[string]*recipe
	order    []*recipe
	problems []fileset.File
	spool    spool
}

// add takes in the next layer down.
func (x *index) add(ctx context.Context, layer Layer, depth, jobs int) error {
	err := fileset.Worker{
		Jobs:    jobs,
		Damaged: func(d *repo.DamageError) { x.problems = append(x.problems, fileset.File{Problem: d}) },
		Want:    func(f fileset.File) (bool, error) { return x.claim(layer, depth, f), nil },
		Do: func(ctx context.Context, f fileset.File) error {
			path, role := layer.Role(f)
			x.mu.Lock()
			r := x.recipes[path]
			x.mu.Unlock()
			return x.extend(ctx, r, layer, role, f)
		},
	}.Run(ctx, layer.Files)
	for _, r := range x.order {
		if !r.broken && r.base == nil && r.depth < depth {
			r.broken = true
			x.problems = append(x.problems, fileset.Damaged(r.Path, "is missing from an incremental backup that a later one builds on"))
		}
	}
	return err
}

// claim reports whether a stored file has to be looked at.
func (x *index) claim(layer Layer, depth int, f fileset.File) bool {
	path, role := f.Path, Whole
	if !f.Mode.IsDir() {
		path, role = layer.Role(f)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	r := x.recipes[path]
	switch {
	case r == nil && depth == 0:
		r = &recipe{Entry: repo.Entry{Path: path, Mode: f.Mode}, limit: KeepAll}
		x.recipes[path], x.order = r, append(x.order, r)
		if f.Mode.IsDir() {
			r.base = &f
			return false
		}
	case r == nil, f.Mode.IsDir():
		return false
	case r.depth == depth:
		x.problems = append(x.problems, fileset.Damaged(f.Object, "is the second file for %s in one backup", path))
		return false
	case r.broken, r.base != nil:
		return false
	}
	// It counts as broken until extend has read it.
	r.depth, r.broken = depth, role != Inherited
	return r.broken
}

func (x *index) extend(ctx context.Context, r *recipe, layer Layer, role Role, f fileset.File) (err error) {
	if f.Open == nil {
		if f.Open, err = x.spool.keep(f); err != nil {
			return err
		}
		f.Stream = nil
	}
	kept := f
	kept.Stream = nil
	if role == Whole {
		r.base, r.broken = &kept, false
		return nil
	}
	content, patch, err := piece{file: f, read: layer.ReadPatch}.open(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	if !r.sized {
		r.Size, r.limit, r.sized = patch.Size, patch.Size, true
	}
	if len(patch.Blocks) > 0 {
		r.patches = append(r.patches, piece{kept, layer.ReadPatch, min(r.limit, patch.Size)})
	} else if _, err := io.Copy(io.Discard, content); err != nil {
		// Most patches are empty. Checked now, they need not be remembered.
		return err
	}
	if patch.Keep != KeepAll {
		r.limit = min(r.limit, patch.Keep, patch.Size)
	}
	r.Unchecked, r.broken = r.Unchecked || f.Unchecked, false
	return nil
}

// open returns a patch's header, and its content from the first page on.
func (p piece) open(ctx context.Context) (io.ReadCloser, Patch, error) {
	content, err := p.file.Content(ctx)
	if err != nil {
		return nil, Patch{}, err
	}
	header := &io.LimitedReader{R: content, N: p.file.Size}
	patch, err := p.read(header, p.file.Size)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	} else if err == nil {
		err = patch.check(header.N)
	}
	if err != nil {
		content.Close()
		return nil, Patch{}, repo.Blame(p.file.Object, err)
	}
	return content, patch, nil
}

func (p Patch) check(pageBytes int64) error {
	if p.Size < 0 || p.Keep < 0 || pageBytes != int64(len(p.Blocks))*page.Size {
		return fmt.Errorf("its header lists %d pages for a file of %d bytes, and %d bytes follow", len(p.Blocks), p.Size, pageBytes)
	}
	for i := 1; i < len(p.Blocks); i++ {
		if p.Blocks[i] <= p.Blocks[i-1] {
			return fmt.Errorf("its header lists block %d after block %d", p.Blocks[i], p.Blocks[i-1])
		}
	}
	return nil
}

// spool is a temporary file with no name, so that even a kill leaves nothing behind.
type spool struct {
	dir  string
	mu   sync.Mutex
	file *os.File
	size int64
}

// keep copies a file's stream, and returns the way to read it again.
func (s *spool) keep(f fileset.File) (func(context.Context) (io.ReadCloser, error), error) {
	size := f.StoredSize
	start, err := s.reserve(size)
	if err == nil {
		_, err = io.CopyBuffer(io.NewOffsetWriter(s.file, start), repo.Verified(f.Object, f.Stream, size, nil), make([]byte, min(size+1, 256<<10)))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot copy an incremental backup to a temporary file: %w", err)
	}
	return func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(s, start, size)), nil
	}, nil
}

// ReadAt keeps a fault of the temporary file from being taken for damage.
func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.file.ReadAt(p, offset)
	if err != nil {
		err = &blob.AccessError{Place: "a temporary file", Err: err}
	}
	return n, err
}

func (s *spool) reserve(size int64) (start int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, "pgahead-layers-"); err != nil {
			return 0, err
		}
		err = os.Remove(s.file.Name())
	}
	s.size += size
	return s.size - size, err
}

func (s *spool) close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}
