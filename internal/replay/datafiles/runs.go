package datafiles

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/page"
)

const (
	// readGap is how many unwanted pages a read may cross: on a volume that caps
	// operations, five pages cost about as much as one more read.
	readGap = 4
	// maxReplaced is the length in pages of the longest visibility map that is
	// replaced whole. It covers a table of 128 GB.
	maxReplaced = 512
)

func (d *Dir) Read(ctx context.Context, r *pagestore.Run) error {
	return d.withFile(d.Locate(r.ForkID, r.Blocks[0]), os.O_RDONLY, func(file *aio.File) error {
		return d.transfer(ctx, r, aio.Read, file, d.Engine.CombineLimit()/page.Size, readGap, false)
	})
}

// Write goes through the page cache if the pages are wanted again. A kill can cut a
// write short there, so without images each carries one page, as the server's does.
func (d *Dir) Write(ctx context.Context, r *pagestore.Run) error {
	write := func(file *aio.File) error {
		limit, cache := d.Engine.CombineLimit()/page.Size, r.WantedAgain || r.Creates && len(r.Pages)*page.Size <= durable.SmallFile
		if r.WithoutImages && (cache && d.Engine.Config().Direct == aio.DirectAuto || !file.Direct()) {
			limit = 1
		}
		return d.transfer(ctx, r, aio.Write, file, limit, 0, cache)
	}
	path := d.Locate(r.ForkID, r.Blocks[0])
	if !r.Creates {
		return d.withFile(path, os.O_RDWR, write)
	}
	file, err := d.FS.Create(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = d.FS.MkdirAll(filepath.Dir(path)); err == nil {
			file, err = d.FS.Create(path)
		}
	}
	if err != nil {
		return err
	}
	defer d.FS.Touch(path)
	return errors.Join(write(file), file.Close())
}

// scratch is what a transfer needs, kept from one to the next.
type scratch struct {
	ops     []*aio.Op
	vectors [][]byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// transfer reads or writes a run in combined operations.
func (d *Dir) transfer(ctx context.Context, r *pagestore.Run, kind aio.Kind, file *aio.File, limit, gap int, cache bool) (err error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	s.vectors = s.vectors[:0]
	full, count := page.Number(d.segmentPages()), 0
	for from, to := range aio.Runs(r.Blocks, limit, gap, full) {
		first := len(s.vectors)
		for i := from; i < to; i++ {
			for skipped := r.Blocks[max(i-1, from)] + 1; skipped < r.Blocks[i]; skipped++ {
				s.vectors = append(s.vectors, r.Spare[:])
			}
			s.vectors = append(s.vectors, r.Pages[i][:])
		}
		if count++; count > len(s.ops) {
			s.ops = append(s.ops, new(aio.Op))
		}
		op := s.ops[count-1]
		op.Kind, op.File, op.Cache = kind, file, cache
		op.Offset, op.Buffers = int64(r.Blocks[from]%full)*page.Size, s.vectors[first:]
	}
	for rest := s.ops[:count]; len(rest) > 0 && err == nil; {
		if len(r.Blocks) == 1 || cache && d.Engine.Config().Direct != aio.DirectOn {
			// A lone page, or a copy into the page cache, gains nothing from a hand-off.
			_, err = d.Engine.Do(ctx, rest[0])
			rest = rest[1:]
			continue
		}
		n := min(len(rest), d.Engine.Concurrency())
		d.Engine.Submit(ctx, rest[:n]...)
		for _, op := range rest[:n] {
			_, opErr := op.Wait()
			err = cmp.Or(err, opErr)
		}
		rest = rest[n:]
	}
	return err
}

// Replace writes the fork as a new file, if it is short.
func (d *Dir) Replace(ctx context.Context, r *pagestore.Run, size page.Number) (bool, error) {
	if int64(size) > min(maxReplaced, d.segmentPages()) {
		return false, nil
	}
	path := d.path(r.ForkID, 0)
	old, err := d.FS.ReadFile(ctx, path)
	if err != nil {
		return false, err
	}
	content := make([]byte, int(size)*page.Size)
	copy(content, old)
	for i, block := range r.Blocks {
		copy(content[int(block)*page.Size:], r.Pages[i][:])
	}
	// PostgreSQL's tools pass over a file with this prefix, should a kill leave it.
	temp := filepath.Join(filepath.Dir(path), "pgsql_tmp."+filepath.Base(path))
	if err := d.FS.Stage(ctx, temp, content); err != nil {
		return false, err
	}
	return true, d.FS.Rename(ctx, temp, path)
}
