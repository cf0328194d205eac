package aio

import (
	"fmt"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePageSize = 2 << 20

// An Arena is zeroed memory that is aligned for direct I/O and lies outside the
// collected heap. It takes real memory only as it is touched, in huge pages
// where the kernel offers them.
type Arena struct {
	bytes   []byte
	mapping []byte // nil if bytes is on the heap
}

// NewArena reserves size bytes.
func NewArena(size int) (*Arena, error) {
	if size < 0 || size > math.MaxInt-hugePageSize {
		return nil, fmt.Errorf("cannot reserve %d bytes of memory", size)
	}
	if raceEnabled { // the detector sees only the heap
		return &Arena{bytes: alignedPart(make([]byte, size+Alignment), size, Alignment)}, nil
	}
	align := Alignment
	if size >= hugePageSize {
		align = hugePageSize
	}
	mapping, err := unix.Mmap(-1, 0, size+align, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("cannot reserve %d bytes of memory: %w", size, err)
	}
	a := &Arena{bytes: alignedPart(mapping, size, align), mapping: mapping}
	if align == hugePageSize {
		adviseHugePages(a.bytes)
	}
	return a, nil
}

func alignedPart(b []byte, size, align int) []byte {
	skip := int(-uintptr(unsafe.Pointer(&b[0])) & uintptr(align-1))
	return b[skip : skip+size : skip+size]
}

// Bytes returns the memory, which is valid until Close.
func (a *Arena) Bytes() []byte { return a.bytes }

// Close gives the memory back. No I/O on it may be in flight.
func (a *Arena) Close() error {
	mapping := a.mapping
	a.bytes, a.mapping = nil, nil
	if mapping == nil {
		return nil
	}
	return unix.Munmap(mapping)
}
