package gin

import (
	"encoding/binary"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
)

// A segment is an ascending list of rows:
//
//	0                6        8
//	+----------------+--------+-------------------------+---------------+
//	| first row      | length | differences, as varints | zero, to even |
//	+----------------+--------+-------------------------+---------------+
const segmentHeader = redo.PointerSize + 2

// row is an item pointer as one number, with the slot in its low bits.
type row uint64

const (
	slotBits = 11
	noRow    = ^row(0) // sorts after every row
)

func readRow(pointer []byte) row {
	return row(redo.PointerPage(pointer))<<slotBits | row(le.Uint16(pointer[4:]))
}

// takeSegment consumes a segment. It returns nil if f runs out.
func takeSegment(f *redo.Fields) []byte {
	size := segmentHeader
	if rest := f.Rest(); len(rest) >= segmentHeader {
		size += (int(le.Uint16(rest[redo.PointerSize:])) + 1) &^ 1
	}
	return f.Bytes(size)
}

// writer gathers segments in a buffer that never grows.
type writer struct {
	data   []byte
	failed bool // out of room, or given a malformed segment
}

func newWriter(scratch *page.Page) writer { return writer{data: scratch[:0:maxPostings]} }

func (w *writer) write(b []byte) {
	n := len(w.data)
	if n+len(b) > cap(w.data) {
		w.failed = true
		return
	}
	w.data = w.data[:n+len(b)]
	copy(w.data[n:], b)
}

// merge writes one segment with the rows of another, which may be nil, and
// those of an ascending array of item pointers.
func (w *writer) merge(segment, pointers []byte) {
	start, previous := len(w.data), noRow
	old, differences := noRow, []byte(nil)
	if segment != nil {
		old, differences = readRow(segment), segment[segmentHeader:][:le.Uint16(segment[redo.PointerSize:])]
	}
	for !w.failed && (old != noRow || len(pointers) > 0) {
		next := old
		if len(pointers) > 0 && readRow(pointers) <= old {
			next, pointers = readRow(pointers), pointers[redo.PointerSize:]
		}
		if next == old {
			old, differences = w.step(old, differences)
		}
		w.writeRow(next, previous)
		previous = next
	}
	if length := len(w.data) - start - segmentHeader; length >= 0 {
		le.PutUint16(w.data[start+redo.PointerSize:], uint16(length))
		w.write([]byte{0}[:length%2])
	}
}

// step decodes the row that follows r.
func (w *writer) step(r row, differences []byte) (row, []byte) {
	difference, n := binary.Uvarint(differences)
	if n <= 0 {
		w.failed = w.failed || len(differences) > 0
		return noRow, nil
	}
	return r + row(difference), differences[n:]
}

// writeRow starts a segment if there is no previous row.
func (w *writer) writeRow(r, previous row) {
	var b [binary.MaxVarintLen64]byte
	if previous != noRow {
		w.write(b[:binary.PutUvarint(b[:], uint64(r-previous))])
		return
	}
	redo.PutPointer(b[:], page.Number(r>>slotBits), page.Slot(r%(1<<slotBits)))
	w.write(b[:segmentHeader])
}
