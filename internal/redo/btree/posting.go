package btree

import (
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
)

const (
	tidSize = redo.PointerSize

	sizeMask  = 0x1fff // of the word after the tuple id
	reusesTID = 0x2000 // the tuple id is not that of a heap tuple
	countMask = 0x0fff // of the tuple id's last word
	isPosting = 0x2000
)

var errPosting = errors.New("a posting list on the page does not fit the record")

// tid is a tuple id.
type tid [tidSize]byte

// entry is a leaf tuple in place, with or without a posting list.
type entry struct {
	key  []byte // from the header up to any posting list
	tids []byte // the heap tuples that it stands for
}

func (e entry) count() int { return len(e.tids) / tidSize }

// entryAt takes apart the leaf tuple in slot s.
func entryAt(p *page.Page, s page.Slot) (entry, error) {
	tuple, err := tupleAt(p, s)
	if err != nil {
		return entry{}, err
	}
	if le.Uint16(tuple[6:])&reusesTID == 0 || le.Uint16(tuple[4:])&isPosting == 0 {
		return entry{key: tuple, tids: tuple[:tidSize]}, nil
	}
	start := int(redo.PointerPage(tuple))
	end := start + int(le.Uint16(tuple[4:])&countMask)*tidSize
	if start < items.IndexTupleHeader || end == start || end > len(tuple) {
		return entry{}, errPosting
	}
	return entry{key: tuple[:start], tids: tuple[start:end]}, nil
}

func tupleAt(p *page.Page, s page.Slot) ([]byte, error) {
	item, err := items.Get(p, s, items.IndexTupleHeader)
	if err != nil {
		return nil, err
	}
	return items.IndexTuple(item)
}

// entrySize is the length of a leaf tuple for count heap tuples.
func entrySize(key []byte, count int) int {
	if count == 1 {
		return len(key)
	}
	return items.Align(len(key) + count*tidSize)
}

// formEntry starts a tuple in dst, which has entrySize bytes and is zero, and
// returns the place for its count heap tuple ids.
func formEntry(dst, key []byte, count int) []byte {
	copy(dst, key)
	info := le.Uint16(dst[6:])&^(sizeMask|reusesTID) | uint16(len(dst))
	if count == 1 {
		le.PutUint16(dst[6:], info)
		return dst[:tidSize]
	}
	le.PutUint16(dst[6:], info|reusesTID)
	redo.PutPointer(dst, page.Number(len(key)), page.Slot(count)|isPosting)
	return dst[len(key):][:count*tidSize]
}

// splitPosting makes room for the heap tuple of item, which belongs at position
// at of the posting list in slot s. The list keeps its length, so its last id
// drops out; splitPosting returns it for item to take in place of its own.
func splitPosting(p *page.Page, s page.Slot, at int, item []byte) (tid, error) {
	e, err := entryAt(p, s)
	switch {
	case err != nil:
		return tid{}, err
	case len(item) < items.IndexTupleHeader:
		return tid{}, redo.ErrShort
	case at == 0 || at >= e.count():
		return tid{}, errPosting
	}
	last := tid(e.tids[len(e.tids)-tidSize:])
	copy(e.tids[(at+1)*tidSize:], e.tids[at*tidSize:])
	copy(e.tids[at*tidSize:], item[:tidSize])
	return last, nil
}

// shrinkPosting removes the ids at the given positions, which ascend, from the
// posting list in slot s.
func shrinkPosting(p *page.Page, s page.Slot, positions redo.Slots, scratch *page.Page) error {
	e, err := entryAt(p, s)
	if err != nil {
		return err
	}
	count := e.count() - positions.Len()
	if count < 1 || positions.Len() == 0 {
		return errPosting
	}
	tuple := scratch[:items.Align(entrySize(e.key, count))]
	clear(tuple)
	tids, next := formEntry(tuple, e.key, count), 0
	for i := range positions.Len() {
		at := int(positions.At(i))
		if at < next || at >= e.count() {
			return errPosting
		}
		tids = tids[copy(tids, e.tids[next*tidSize:at*tidSize]):]
		next = at + 1
	}
	copy(tids, e.tids[next*tidSize:])
	return items.Overwrite(p, s, tuple)
}
