package wal

import (
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// maxHeapRecord is the length above which a record is put together outside the
// collected heap. There it takes memory only as its pages check out, gives it
// back at once, and cannot end the process if there is none.
const maxHeapRecord = aio.LargestCombineLimit

// assembly is the copy of a record that spans chunks.
type assembly struct {
	bytes  []byte
	length int
	arena  *aio.Arena // holds bytes, if the record is long
	err    error      // why there is no arena; the pages are still checked, since the record may break off
}

// add appends a piece. Its page has confirmed the length, so a false one
// allocates nothing.
func (a *assembly) add(piece []byte) {
	switch {
	case a.err != nil:
		return
	case a.arena != nil:
	case a.length <= maxHeapRecord:
		a.bytes = slices.Grow(a.bytes, a.length-len(a.bytes))
	default:
		if a.arena, a.err = aio.NewArena(a.length); a.err != nil {
			return
		}
		a.bytes = append(a.arena.Bytes()[:0], a.bytes...)
	}
	a.bytes = append(a.bytes, piece...)
}

func (a *assembly) discard() {
	if a.arena != nil {
		_ = a.arena.Close() // unmapping a whole mapping cannot fail
	}
}

// longRecord is an assembly in an arena, from its last page until it expires.
type longRecord struct {
	assembly
	end LSN
}

// hasBlocks relies on block references coming first among a record's headers.
func (l *longRecord) hasBlocks() bool { return l.bytes[walfmt.RecordHeaderSize] <= maxBlockID }

// dropLong frees the long records that have expired or were never handed out.
func (r *Reader) dropLong() {
	r.long = slices.DeleteFunc(r.long, func(l longRecord) bool {
		retained := r.opt.Retain > 0 && l.end <= r.next && r.next-l.end <= LSN(r.opt.Retain) &&
			(!r.opt.RetainOnlyBlocks || l.hasBlocks())
		if !retained {
			l.discard()
		}
		return !retained
	})
}
