// Package redo holds what the redo routines of all resource managers share.
//
// A routine is pure: it turns one page into its next state from one record
// and one of that record's block references, and never looks at another page.
// That is what lets recovery replay pages in any order. A routine leaves
// untouched every byte that PostgreSQL's leaves untouched, free space and
// padding included, and returns an error for any record or page that does not
// fit, without panicking or allocating.
package redo

import (
	"encoding/binary"
	"errors"

	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Env is what a routine needs besides the record and the page. Each
// goroutine has its own.
type Env struct {
	// HintsLogged is set if the cluster has checksums or the replaying
	// server has wal_log_hints on.
	HintsLogged bool
	// Scratch is working space, with no meaning between calls.
	Scratch page.Page
}

// Routine applies to p the part of rec that concerns blk, and sets the page's
// LSN wherever PostgreSQL does. The caller has dealt with page images and with
// the LSN test, and has zeroed p if blk.WillInit is set.
type Routine func(env *Env, rec *wal.Record, blk *wal.Block, p *page.Page) error

// Errors that every routine may return.
var (
	ErrShort        = errors.New("the record is shorter than its type requires")
	ErrUnknownType  = errors.New("the record's type is unknown")
	ErrUnknownBlock = errors.New("the record refers to a block that its type does not have")
	ErrNoImage      = errors.New("the record lacks the page image that its type requires")
)

// Fields reads little-endian values from the front of a record's data. Once
// the data runs out every read gives zero, and Err reports it.
type Fields struct {
	rest  []byte
	short bool
}

// Read starts reading data.
func Read(data []byte) Fields { return Fields{rest: data} }

// Err is ErrShort if any read went past the end.
func (f *Fields) Err() error {
	if f.short {
		return ErrShort
	}
	return nil
}

// Rest returns what has not been read, without consuming it.
func (f *Fields) Rest() []byte { return f.rest }

// Bytes consumes n bytes, or returns nil if there are fewer.
func (f *Fields) Bytes(n int) []byte {
	if uint(n) > uint(len(f.rest)) {
		f.rest, f.short = nil, true
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

// U8 consumes one byte.
func (f *Fields) U8() uint8 {
	if b := f.Bytes(1); len(b) == 1 {
		return b[0]
	}
	return 0
}

// U16 consumes two bytes.
func (f *Fields) U16() uint16 {
	if b := f.Bytes(2); len(b) == 2 {
		return binary.LittleEndian.Uint16(b)
	}
	return 0
}

// U32 consumes four bytes.
func (f *Fields) U32() uint32 {
	if b := f.Bytes(4); len(b) == 4 {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

// U64 consumes eight bytes.
func (f *Fields) U64() uint64 {
	if b := f.Bytes(8); len(b) == 8 {
		return binary.LittleEndian.Uint64(b)
	}
	return 0
}

// Slot consumes an offset number.
func (f *Fields) Slot() page.Slot { return page.Slot(f.U16()) }

// Slots consumes an array of n offset numbers.
func (f *Fields) Slots(n int) Slots { return f.Bytes(2 * n) }

// Slots is an array of offset numbers, in place in a record.
type Slots []byte

// Len is the number of slots.
func (s Slots) Len() int { return len(s) / 2 }

// At returns slot i, which must be below Len.
func (s Slots) At(i int) page.Slot { return page.Slot(binary.LittleEndian.Uint16(s[2*i:])) }
