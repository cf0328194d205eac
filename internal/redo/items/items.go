// Package items adds, removes and moves the items of a page as PostgreSQL
// does, down to the bytes that each operation leaves behind in free space.
//
//	header | line pointers -> |  free  | <- items | special
//	                        lower    upper     special
//
// An item starts at a multiple of 8 and owns the padding after it. Adding an
// item does not clear that padding, and moving one takes it along. Nothing is
// cleared when it is freed.
//
// No function panics, whatever the page holds, and none allocates. After an
// error the page may be half changed and must not be written.
package items

import (
	"encoding/binary"
	"errors"

	"github.com/pgahead/pgahead/page"
)

const (
	// MaxHeapTuples is the most line pointers that a heap page may have.
	MaxHeapTuples page.Slot = 291
	// IndexTupleHeader is the length of an index tuple's header: a 6-byte
	// tuple id, then 13 bits of size and 3 of flags.
	IndexTupleHeader = 8
)

// The ways in which a page can fail to fit an operation.
var (
	ErrHeader     = errors.New("the page's header has impossible bounds")
	ErrLine       = errors.New("a line pointer points outside the page's items")
	ErrSlot       = errors.New("the record names an item that the page does not have")
	ErrOccupied   = errors.New("the record adds an item in a slot that is in use")
	ErrFull       = errors.New("the page has no room for the record's item")
	ErrSpecial    = errors.New("the page's special space has the wrong size for its kind")
	ErrIndexTuple = errors.New("an index tuple's size disagrees with the bytes that hold it")
)

// Align rounds n up to a multiple of 8.
func Align(n int) int { return (n + 7) &^ 7 }

// Check reports whether the bounds in p's header are in order.
func Check(p *page.Page) error {
	lower, upper, special := p.Lower(), p.Upper(), p.Special()
	if lower < page.HeaderSize || lower > upper || upper > special || special > page.Size || special%8 != 0 {
		return ErrHeader
	}
	return nil
}

// Special returns p's special space in place. It must be at least size bytes long.
func Special(p *page.Page, size int) ([]byte, error) {
	start := p.Special()
	if start < page.HeaderSize || start+size > page.Size {
		return nil, ErrSpecial
	}
	return p[start:], nil
}

// Get returns the item in slot s in place. It must be at least size bytes long.
func Get(p *page.Page, s page.Slot, size int) ([]byte, error) {
	item := p.Item(s)
	if item == nil || len(item) < size {
		return nil, ErrSlot
	}
	return item, nil
}

// IndexTuple returns the index tuple at the front of b, as long as its own
// header says that it is.
func IndexTuple(b []byte) ([]byte, error) {
	if len(b) < IndexTupleHeader {
		return nil, ErrIndexTuple
	}
	size := int(binary.LittleEndian.Uint16(b[6:]) & 0x1fff)
	if size < IndexTupleHeader || size > len(b) {
		return nil, ErrIndexTuple
	}
	return b[:size], nil
}

// FreeSpace is the room for one more item, after allowing for its line pointer.
func FreeSpace(p *page.Page) int { return max(p.Upper()-p.Lower()-page.LineSize, 0) }

// HeapFreeSpace is FreeSpace, or 0 if the heap page is out of line pointers.
func HeapFreeSpace(p *page.Page) int {
	last := p.LastSlot()
	if last >= MaxHeapTuples && (p.Flags()&page.HasFreeLines == 0 || !hasUnused(p, last)) {
		return 0
	}
	return FreeSpace(p)
}

// hasUnused reports whether any of the slots up to last is unused.
func hasUnused(p *page.Page, last page.Slot) bool {
	for s := last; s > 0; s-- {
		if p.Line(s).State() == page.Unused {
			return true
		}
	}
	return false
}

func setHasFreeLines(p *page.Page, has bool) {
	flags := p.Flags() &^ page.HasFreeLines
	if has {
		flags |= page.HasFreeLines
	}
	p.SetFlags(flags)
}

// lineAt is the offset of slot s's line pointer.
func lineAt(s page.Slot) int { return page.HeaderSize + (int(s)-1)*page.LineSize }

// moved is l pointing at another offset.
func moved(l page.Line, offset int) page.Line { return l&^0x7fff | page.Line(offset&0x7fff) }
