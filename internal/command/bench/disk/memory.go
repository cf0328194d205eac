package disk

import (
	"errors"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/aio"
)

// A pool is the memory that trials read into.
//
// Some devices are severalfold faster on pages that are neighbours in physical
// memory. The first pages that a process touches are the kernel's odds and ends,
// unlike most of a server's buffers. So the pool is touched in bulk, and each
// trial takes a random place in it.
type pool struct {
	bytes   []byte
	shared  *os.File // lets another process map the same pages; nil if none can
	huge    bool
	touched int
	close   func() error
}

// leastTouched is the part of the pool from which small trials choose.
const leastTouched = 32 << 20

// newPool returns huge pages, as pgahead uses, or ordinary shared memory, as PostgreSQL does.
func newPool(huge bool) (*pool, error) {
	if huge {
		arena, err := aio.NewArena(MostInFlight)
		if err != nil {
			return nil, err
		}
		return &pool{bytes: arena.Bytes(), huge: true, close: arena.Close}, nil
	}
	if shared, err := memoryFile(MostInFlight); err == nil {
		bytes, err := unix.Mmap(int(shared.Fd()), 0, MostInFlight, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return nil, errors.Join(os.NewSyscallError("mmap", err), shared.Close())
		}
		return &pool{bytes: bytes, shared: shared, close: func() error { return errors.Join(unix.Munmap(bytes), shared.Close()) }}, nil
	}
	bytes, err := unix.Mmap(-1, 0, MostInFlight, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return &pool{bytes: bytes, close: func() error { return unix.Munmap(bytes) }}, nil
}

// place returns the offset of touched memory for a load's reads.
func (p *pool) place(l Load) int {
	size := l.Size * l.Depth
	if want := max(size, leastTouched); p.touched < want {
		clear(p.bytes[p.touched:want])
		p.touched = want
	}
	if p.huge {
		return 0
	}
	return rand.IntN((p.touched-size)/os.Getpagesize()+1) * os.Getpagesize()
}
