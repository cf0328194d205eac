package diff

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
)

const (
	// chunkSize is how much of a file is in memory at once.
	chunkSize = 1 << 20
	// MemoryPerJob is the size of the buffers that each job has.
	MemoryPerJob = 2 * chunkSize
)

// reader spreads files over workers and counts what they read.
type reader struct {
	Options
	engine *aio.Engine
	total  int64
	done   atomic.Int64
}

func newReader(o Options) (r *reader, err error) {
	r = &reader{Options: o, engine: o.Engine}
	if r.engine == nil {
		r.engine, err = aio.New(aio.Config{})
	}
	return r, err
}

func (r *reader) close() {
	if r.Engine == nil {
		r.engine.Close()
	}
}

// A worker has a buffer for each side.
type worker struct {
	*reader
	buffers [2][]byte
}

// each calls do for every number below n, on all jobs, until one fails.
func (r *reader) each(ctx context.Context, n int, do func(context.Context, *worker, int) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range cmp.Or(r.Jobs, runtime.GOMAXPROCS(0)) {
		group.Go(func() error {
			arena, err := aio.NewArena(MemoryPerJob)
			if err != nil {
				return err
			}
			defer arena.Close()
			w := &worker{r, [2][]byte{arena.Bytes()[:chunkSize], arena.Bytes()[chunkSize:]}}
			for i := int(next.Add(1) - 1); i < n && err == nil; i = int(next.Add(1) - 1) {
				err = cmp.Or(ctx.Err(), do(ctx, w, i))
			}
			return err
		})
	}
	return group.Wait()
}

// content is an item's bytes, open for reading.
type content struct {
	*reader
	item   *item
	file   *aio.File // nil if the item is in memory
	buffer []byte
}

// open readies an item to be read into the buffer of side 0 or 1.
func (w *worker) open(it *item, side int) (c content, err error) {
	c = content{reader: w.reader, item: it, buffer: w.buffers[side]}
	if it.data == nil {
		c.file, err = w.engine.Open(it.source, os.O_RDONLY, 0)
	}
	return c, err
}

func (c content) close() {
	if c.file != nil {
		c.file.Close()
	}
}

// chunk returns up to chunkSize of the bytes from offset to end. They last
// until the next call.
func (c content) chunk(ctx context.Context, offset, end int64) ([]byte, error) {
	n := min(end-offset, chunkSize)
	if done := c.done.Add(n); c.Progress != nil {
		c.Progress(min(done, c.total), c.total)
	}
	if c.file == nil {
		return c.item.data[offset : offset+n], nil
	}
	got, err := c.file.ReadAt(ctx, c.buffer[:n], offset)
	if err == io.EOF {
		err = errChanged(c.item.source)
	}
	return c.buffer[:got], err
}

func errChanged(path string) error {
	return fmt.Errorf("%s changed while it was being read; stop whatever writes to it", path)
}
