// Package overlay combines a full backup with the incremental ones built on it.
//
// The newest layer says which files there are. Each is whole in it, or is a patch of
// pages for the file in the layer below, or is that file unchanged. The full backup is
// only ever streamed. The other layers are indexed by the first walk, and what they
// give only as a stream is then copied to a temporary file.
//
// Every stored file that has a part in a wanted one is read to its end, so that its
// checksum is checked. Files of older layers that nothing needs are not read.
package overlay

import (
	"cmp"
	"context"
	"io"
	"math"
	"sync"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/fileset"
)

// Role says how a stored file stands to the layer below.
type Role uint8

// The roles.
const (
	Whole     Role = iota
	Patched        // a header, then pages in ascending order
	Inherited      // it has no bytes of its own, and needs only a Path
)

// KeepAll is the Keep of a patch that cuts nothing off, even beyond its own Size: a later
// patch that makes the file longer finds the old bytes there.
const KeepAll = math.MaxInt64

// Patch is the header of a Patched file.
type Patch struct {
	Size   int64    // of the result
	Keep   int64    // how many bytes of the file below show through, up to Size; the rest are zeros
	Blocks []uint32 // the numbers of the pages that follow
}

// Layer is an incremental backup.
type Layer struct {
	Files fileset.Source
	// Role returns a stored file's role, and the path of the file that it stands for.
	Role func(fileset.File) (string, Role)
	// ReadPatch reads a header, and no byte more, from a file of the given size.
	ReadPatch func(r io.Reader, size int64) (Patch, error)
}

// Chain is a backup of several layers. It must not be copied once used.
type Chain struct {
	Layers    []Layer // newest first; at least one
	Full      fileset.Source
	FullPlace string // for messages
	TempDir   string

	mu    sync.Mutex
	index *index
}

// Files is the combined backup's fileset.Source.
func (c *Chain) Files(ctx context.Context, jobs int, yield func(fileset.File) error) error {
	x, err := c.indexed(ctx, jobs)
	if err != nil {
		return err
	}
	if err := fileset.Of(x.problems...)(ctx, jobs, yield); err != nil {
		return err
	}
	var mu sync.Mutex
	waiting := map[string]*recipe{}
	for _, r := range x.order {
		switch {
		case r.broken:
		case r.base == nil:
			waiting[r.Path] = r
		default:
			if err := yield(r.over(*r.base)); err != nil {
				return err
			}
		}
	}
	err = c.Full.Map(func(f fileset.File) (fileset.File, bool) {
		mu.Lock()
		defer mu.Unlock()
		r := waiting[f.Path]
		if r == nil || f.Mode.IsDir() {
			return f, false
		}
		delete(waiting, f.Path)
		return r.over(f), true
	})(ctx, jobs, yield)
	for _, r := range x.order {
		if err == nil && waiting[r.Path] != nil {
			err = yield(fileset.Damaged(c.FullPlace, "lacks %s, which a later backup builds on", r.Path))
		}
	}
	return err
}

func (c *Chain) indexed(ctx context.Context, jobs int) (*index, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.index != nil {
		return c.index, nil
	}
	x := &index{recipes: map[string]*recipe{}, spool: spool{dir: c.TempDir}}
	for depth, layer := range c.Layers {
		if err := x.add(ctx, layer, depth, jobs); err != nil {
			x.spool.close()
			return nil, err
		}
	}
	c.index, x.recipes = x, nil
	return x, nil
}

// TempBytes is the size of the temporary file.
func (c *Chain) TempBytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.index == nil {
		return 0
	}
	return c.index.spool.size
}

// Close gives up the temporary file.
func (c *Chain) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	x := c.index
	if c.index = nil; x == nil {
		return nil
	}
	return x.spool.close()
}

// recipe is how to make one file.
type recipe struct {
	repo.Entry
	sized   bool  // a patch has given Size
	limit   int64 // how many bytes the next layer down may give
	patches []piece
	base    *fileset.File // nil while the file is to come from a lower layer
	depth   int           // of the lowest layer that has been seen to hold it
	broken  bool          // its damage is among the index's problems
}

// piece is a patch, whose pages count below limit.
type piece struct {
	file  fileset.File
	read  func(io.Reader, int64) (Patch, error)
	limit int64
}

// over returns the finished file, given the whole one at the bottom.
func (r *recipe) over(base fileset.File) fileset.File {
	base.Path, base.Mode, base.Unchecked = r.Path, cmp.Or(r.Mode, base.Mode), base.Unchecked || r.Unchecked
	if !r.sized {
		return base
	}
	object, size := base.Object, base.Size
	base.Size = r.Size
	return base.Through(func(ctx context.Context, in io.Reader) (io.ReadCloser, error) {
		return r.merge(ctx, repo.Verified(object, in, size, nil), min(size, r.limit))
	})
}
