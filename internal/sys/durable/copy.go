package durable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/page"
)

// copyDepth is how many reads or writes one CopyFile keeps in flight.
const copyDepth = 8

// SmallFile is the length up to which a file is best written through the page cache,
// where the kernel joins neighbours into one write.
const SmallFile = 256 << 10

// cachedCopy covers the catalogs of a template database, which may be copied many times.
const cachedCopy = 4 * SmallFile

var smallBuffers = sync.Pool{New: func() any { return new([SmallFile]byte) }}

// CopyFile copies a file's content over another, which it creates if need be.
func (d *FS) CopyFile(ctx context.Context, from, to string) error {
	src, err := d.Open(from, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer src.Close()
	size, err := src.Size()
	if err != nil {
		return err
	}
	dst, err := d.Create(to)
	if err != nil {
		return err
	}
	defer d.Touch(to)
	whole := size - size%page.Size
	if size <= cachedCopy {
		whole = 0
	}
	err = d.copyPages(ctx, src, dst, whole)
	for at := whole; err == nil && at < size; at += SmallFile {
		err = d.copyCached(ctx, src, dst, at, min(at+SmallFile, size))
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s shrank while it was being copied", from)
	}
	return errors.Join(err, dst.Close())
}

// copyPages copies the first size bytes. Each slot of a ring reads a chunk,
// writes it, and goes on to the chunk one ring further.
func (d *FS) copyPages(ctx context.Context, src, dst *aio.File, size int64) error {
	if size == 0 {
		return nil
	}
	chunk := int64(d.engine.CombineLimit())
	ring := min(copyDepth*chunk, size)
	arena, err := aio.NewArena(int(ring))
	if err != nil {
		return err
	}
	defer arena.Close()

	ops := make([]aio.Op, (ring+chunk-1)/chunk)
	busy := make([]bool, len(ops))
	wait := func(i int) {
		if busy[i] {
			_, opErr := ops[i].Wait()
			busy[i], err = false, cmp.Or(err, opErr)
		}
	}
	submit := func(i int) {
		if busy[i] = err == nil; busy[i] {
			d.engine.Submit(ctx, &ops[i])
		}
	}
	for base := int64(0); base < size && err == nil; base += ring {
		used := ops[:(min(ring, size-base)+chunk-1)/chunk]
		for i := range used {
			wait(i)
			op, at := &ops[i], int64(i)*chunk
			op.Kind, op.File, op.Offset = aio.Read, src, base+at
			op.Buffers = append(op.Buffers[:0], arena.Bytes()[at:min(at+chunk, size-base)])
			submit(i)
		}
		for i := range used {
			wait(i)
			ops[i].Kind, ops[i].File = aio.Write, dst
			submit(i)
		}
	}
	for i := range ops {
		wait(i)
	}
	return err
}

// copyCached copies at most SmallFile bytes.
func (d *FS) copyCached(ctx context.Context, src, dst *aio.File, from, to int64) error {
	buffer := smallBuffers.Get().(*[SmallFile]byte)
	defer smallBuffers.Put(buffer)
	op := aio.Op{Kind: aio.Read, File: src, Offset: from, Buffers: [][]byte{buffer[:to-from]}, Cache: true}
	if _, err := d.engine.Do(ctx, &op); err != nil {
		return err
	}
	op.Kind, op.File = aio.Write, dst
	_, err := d.engine.Do(ctx, &op)
	return err
}
