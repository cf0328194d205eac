// Package toast decodes the envelope of a variable-length value: its header,
// its compression, and the pointer that stands for a value stored out of line.
//
// The low bits of the first byte say which form follows. Lengths count the
// header too.
//
//	xxxxxxx1  short       7-bit length | data
//	xxxxxx00  plain       30-bit length | data
//	xxxxxx10  compressed  30-bit length | 30-bit raw length, 2-bit method | data
//	00000001  external    tag 18 | raw length + 4 | stored length | value id | TOAST table
//
// An external value that is stored in fewer bytes than its raw length is
// compressed: its chunks add up to a compressed value without the first word.
package toast

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/pierrec/lz4/v4"

	"github.com/pgahead/pgahead/internal/pg/pglz"
)

const (
	// ChunkSize is the length of every chunk of an external value but the last.
	ChunkSize = 1996

	externalMark = 0x01
	onDiskTag    = 18
	pointerSize  = 18
	lengthMask   = 1<<30 - 1

	methodPglz  = 0
	methodLZ4   = 1
	lz4MaxRatio = 255
)

var le = binary.LittleEndian

// Size returns the length of the value that b starts with, header included,
// or 0 if the header is not valid or the value runs past the end of b.
func Size(b []byte) int {
	n := 0
	switch {
	case len(b) == 0:
	case b[0] == externalMark:
		if len(b) > 1 && b[1] == onDiskTag {
			n = pointerSize
		}
	case b[0]&1 != 0:
		n = int(b[0] >> 1)
	case len(b) >= 4:
		if n = int(le.Uint32(b) >> 2); n < 4 {
			return 0
		}
	}
	if n > len(b) {
		return 0
	}
	return n
}

// Plain returns the data of v, in place, if it is neither compressed nor
// external. Here and below, v is a whole value as Size measured it.
func Plain(v []byte) (data []byte, ok bool) {
	switch {
	case v[0]&3 == 0:
		return v[4:], true
	case v[0]&1 != 0 && v[0] != externalMark:
		return v[1:], true
	}
	return nil, false
}

// IsExternal reports whether v is a pointer into a TOAST table.
func IsExternal(v []byte) bool { return v[0] == externalMark }

// Inline returns the data of a value that is not external. It decompresses
// into *scratch, which it grows, so the data lasts until scratch is used again.
func Inline(v []byte, scratch *[]byte) ([]byte, error) {
	if data, ok := Plain(v); ok {
		return data, nil
	}
	if IsExternal(v) {
		return nil, errors.New("a TOAST pointer stands where only an inline value can")
	}
	return Decompress(v[4:], scratch)
}

// Decompress expands a length word and the compressed data after it into
// *scratch. It allocates no more than that much data can stand for.
func Decompress(stored []byte, scratch *[]byte) ([]byte, error) {
	if len(stored) < 4 {
		return nil, errors.New("a compressed value is shorter than its header")
	}
	size, method, src := int(le.Uint32(stored)&lengthMask), le.Uint32(stored)>>30, stored[4:]
	ratio := pglz.MaxRatio
	if method == methodLZ4 {
		ratio = lz4MaxRatio
	} else if method != methodPglz {
		return nil, fmt.Errorf("a value names compression method %d, which does not exist", method)
	}
	if size > len(src)*ratio {
		return nil, fmt.Errorf("%d compressed bytes cannot hold the %d that their header claims", len(src), size)
	}
	*scratch = slices.Grow((*scratch)[:0], size)
	data := (*scratch)[:size:size]
	if method == methodPglz {
		return data, pglz.Decompress(data, src)
	}
	if size == 0 { // no value is, and the library would crash
		return nil, errors.New("a compressed value claims to be empty")
	}
	if n, err := lz4.UncompressBlock(src, data); err != nil || n != size {
		return nil, errors.New("corrupt lz4 data")
	}
	return data, nil
}

// Pointer says where an external value is and how long.
type Pointer struct {
	Size   int    // of the data, once decompressed
	Stored int    // of all chunks together
	Value  uint32 // the chunk_id of its chunks
	Table  uint32 // the OID of the TOAST table
}

// DecodePointer decodes a value for which IsExternal is true.
func DecodePointer(v []byte) (Pointer, error) {
	p := Pointer{
		Size:   int(le.Uint32(v[2:])) - 4,
		Stored: int(le.Uint32(v[6:]) & lengthMask),
		Value:  le.Uint32(v[10:]),
		Table:  le.Uint32(v[14:]),
	}
	if p.Stored > p.Size || p.Size > lengthMask {
		return p, fmt.Errorf("a TOAST pointer claims %d bytes stored for a value of %d", p.Stored, p.Size)
	}
	return p, nil
}

// Compressed reports whether the chunks add up to input for Decompress.
func (p Pointer) Compressed() bool { return p.Stored < p.Size }

// Chunks is the number of rows that hold the value.
func (p Pointer) Chunks() int { return (p.Stored + ChunkSize - 1) / ChunkSize }
