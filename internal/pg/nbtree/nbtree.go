// Package nbtree reads the pages of a PostgreSQL B-tree index, versions 2 to 4.
//
// Block 0 names the root. Every other page has its items in key order, and 16
// bytes of special space:
//
//	0      4       8       12      14
//	+------+-------+-------+-------+-------+
//	| left | right | level | flags | cycle |
//	+------+-------+-------+-------+-------+
//
// Level 0 is the leaves. On a page with a right sibling the first item is the
// high key, which no item on the page exceeds. An item above the leaves points
// to a child whose keys are at least its own; the first has no key. A leaf item
// points to one heap tuple or, as a posting list, to several with the same key.
//
// After a crash a page may have no parent yet, so only the sibling links are
// sure to reach every item. Nothing here panics, whatever the bytes are.
package nbtree

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/page"
)

var le = binary.LittleEndian

const (
	// MetaBlock names the root. As a link, it means that there is no page.
	MetaBlock page.Number = 0

	metaMagic   = 0x053162
	specialSize = 16
	special     = page.Size - specialSize

	leafPage     = 1 << 0
	deletedPage  = 1 << 2
	metaPage     = 1 << 3
	halfDeadPage = 1 << 4

	sizeMask    = 0x1fff
	otherTID    = 0x2000 // the item's tid field holds something else
	postingList = 0x2000 // in that field's slot
	countMask   = 0x0fff
)

// Root reads the metapage. It returns the lowest page that has no siblings, or
// MetaBlock if the index has never held anything.
func Root(p *page.Page) (page.Number, error) {
	meta := p[page.HeaderSize:]
	if p.Special() != special || le.Uint16(p[special+12:])&metaPage == 0 || le.Uint32(meta) != metaMagic {
		return 0, errors.New("it is not the first page of a B-tree")
	}
	if version := le.Uint32(meta[4:]); version < 2 || version > 4 {
		return 0, fmt.Errorf("the B-tree has the unknown version %d", version)
	}
	return page.Number(le.Uint32(meta[16:])), nil
}

// Node is a page of the tree.
type Node struct {
	Left, Right page.Number
	Level       int
	// Gone means that VACUUM has emptied the page to remove it.
	Gone bool
	// First and Last are the slots of the items, without the high key.
	First, Last page.Slot

	page *page.Page
}

// Decode reads a page's links. The Node refers to p.
func Decode(p *page.Page) (Node, error) {
	flags := le.Uint16(p[special+12:])
	n := Node{
		Left: page.Number(le.Uint32(p[special:])), Right: page.Number(le.Uint32(p[special+4:])),
		Level: int(le.Uint32(p[special+8:])), Gone: flags&(deletedPage|halfDeadPage) != 0,
		First: 1, Last: p.LastSlot(), page: p,
	}
	if n.Right != MetaBlock {
		n.First = 2
	}
	switch {
	case p.Special() != special || flags&metaPage != 0:
		return n, errors.New("it is not a page of the B-tree")
	case n.Gone:
		n.Last = n.First - 1
	case (n.Level == 0) != (flags&leafPage != 0) || n.Last+1 < n.First || n.Level > 0 && n.Last < n.First:
		return n, errors.New("its flags, level and number of items disagree")
	}
	return n, nil
}

// Dead reports whether a scan has marked the item as pointing only to tuples
// that nobody can see.
func (n *Node) Dead(s page.Slot) bool { return n.page.Line(s).State() == page.Dead }

// HighKey is the slot of the high key, on a page that has a right sibling.
const HighKey page.Slot = 1

// Item returns the item in a slot.
func (n *Node) Item(s page.Slot) (Item, error) {
	b := n.page.Item(s)
	if len(b) < tuple.IndexHeaderSize || int(le.Uint16(b[6:])&sizeMask) != len(b) {
		return nil, fmt.Errorf("item %d has an impossible place or length", s)
	}
	return b, nil
}

// Item is an index tuple in a B-tree.
type Item []byte

// Child is the page that an item above the leaves points to.
func (it Item) Child() page.Number { return tuple.DecodeID(it).Block }

// Entry splits a leaf item into its key and its heap tuples' IDs, which are in
// order and take tuple.IDSize bytes each.
func (it Item) Entry() (key tuple.Index, ids []byte, err error) {
	if le.Uint16(it[6:])&otherTID == 0 {
		return tuple.Index(it), it[:tuple.IDSize], nil
	}
	field := tuple.DecodeID(it)
	start, size := int(field.Block), int(field.Slot&countMask)*tuple.IDSize
	if field.Slot&postingList == 0 || size == 0 || start < tuple.IndexHeaderSize || start+size > len(it) {
		return nil, nil, errors.New("a posting list lies outside its item")
	}
	return tuple.Index(it[:start]), it[start : start+size], nil
}
