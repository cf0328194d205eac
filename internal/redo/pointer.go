package redo

import (
	"encoding/binary"

	"github.com/pgahead/pgahead/page"
)

// NoPage is the page number that links to nothing.
const NoPage = ^page.Number(0)

// PointerSize is the length of an item pointer: a page number, its high half
// first, and then a slot.
const PointerSize = 6

// PointerPage reads the page number at the front of an item pointer.
func PointerPage(b []byte) page.Number {
	return page.Number(binary.LittleEndian.Uint16(b))<<16 | page.Number(binary.LittleEndian.Uint16(b[2:]))
}

// PutPointerPage stores the page number at the front of an item pointer.
func PutPointerPage(b []byte, n page.Number) {
	binary.LittleEndian.PutUint16(b, uint16(n>>16))
	binary.LittleEndian.PutUint16(b[2:], uint16(n))
}

// PutPointer stores an item pointer.
func PutPointer(b []byte, n page.Number, s page.Slot) {
	PutPointerPage(b, n)
	binary.LittleEndian.PutUint16(b[4:], uint16(s))
}
