// Package disk measures how fast storage reads, on a scratch file.
//
// The file loses its name as soon as it is open, so it is gone when the process
// is, however that ends.
package disk

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench"
)

const (
	// LargestRead bounds Load.Size. A file's length is a multiple of it.
	LargestRead = 8 << 20

	// MostInFlight bounds Load.Size times Load.Depth.
	MostInFlight = 256 << 20
)

// A File is a scratch file, with everything that is needed to read it.
type File struct {
	size             int64
	buffered, direct *os.File // direct is nil if the file system refuses
	engines          map[engineKey]*engine
	ringFailure      error
	memory           *pool
	closers          []func() error
}

type engineKey struct {
	method aio.Method
	direct aio.Direct
}

type engine struct {
	*aio.Engine
	file *aio.File
}

// Create makes an empty scratch file in dir. Reads go into huge pages if
// hugePages is set, and else into ordinary memory, as PostgreSQL's do.
func Create(dir string, hugePages bool) (*File, error) {
	// The server and its tools ignore a file with this prefix.
	buffered, err := os.CreateTemp(dir, "pgsql_tmp_pgahead")
	if err != nil {
		return nil, err
	}
	f := &File{buffered: buffered, engines: map[engineKey]*engine{}, closers: []func() error{buffered.Close}}
	if err := errors.Join(f.open(hugePages), os.Remove(buffered.Name())); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) open(hugePages bool) (err error) {
	if f.memory, err = newPool(hugePages); err != nil {
		return err
	}
	f.closers = append(f.closers, f.memory.close)
	if direct, err := openDirect(f.buffered.Name()); err == nil {
		f.direct, f.closers = direct, append(f.closers, direct.Close)
	}
	for _, key := range []engineKey{{aio.Auto, aio.DirectOn}, {aio.Auto, aio.DirectOff}, {aio.Sync, aio.DirectOff}} {
		e, err := aio.New(aio.Config{Method: key.method, Direct: key.direct, CombineLimit: aio.LargestCombineLimit, Workers: 256})
		if err != nil {
			return err
		}
		f.closers = append(f.closers, e.Close)
		file, err := e.Open(f.buffered.Name(), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		file.Direct() // opens the second descriptor while there is a name
		f.engines[key], f.closers = &engine{e, file}, append(f.closers, file.Close)
		if e.Fallback() != nil {
			f.ringFailure = e.Fallback()
		}
	}
	return nil
}

// Fill writes the file up to size, or until the time is over if that is not
// zero, and syncs it. The data can be neither compressed nor deduplicated.
func (f *File) Fill(ctx context.Context, size int64, limit time.Duration) error {
	file, chunk := f.engines[engineKey{aio.Auto, aio.DirectOn}].file, f.memory.bytes[:LargestRead]
	random := rand.NewPCG(rand.Uint64(), 0)
	rand.NewChaCha8([32]byte{}).Read(chunk)
	for start := time.Now(); f.size == 0 || f.size+LargestRead <= size && (limit == 0 || time.Since(start) < limit); f.size += LargestRead {
		for at := 0; at < len(chunk); at += aio.Alignment {
			binary.LittleEndian.PutUint64(chunk[at:], random.Uint64())
		}
		if _, err := file.WriteAt(ctx, chunk, f.size); err != nil {
			return err
		}
	}
	return file.Sync(ctx)
}

// Size returns the file's length.
func (f *File) Size() int64 { return f.size }

// HasDirect reports whether the file system allows direct I/O. Without it, a Direct load is Cold.
func (f *File) HasDirect() bool { return f.direct != nil }

// RingFailure returns why the Async driver is not io_uring, or nil.
func (f *File) RingFailure() error { return f.ringFailure }

// Warm reads the whole file into the page cache, for Cached loads. Any other load undoes that.
func (f *File) Warm(ctx context.Context) error {
	for at := int64(0); at < f.size && ctx.Err() == nil; at += LargestRead {
		if _, err := f.buffered.ReadAt(f.memory.bytes[:LargestRead], at); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (f *File) evict() error { return bench.Evict(f.buffered) }

// Close gives the file's space back.
func (f *File) Close() (err error) {
	for _, closer := range slices.Backward(f.closers) {
		err = errors.Join(err, closer())
	}
	f.closers = nil
	return err
}
