package btree

import (
	"encoding/binary"
	"math"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

const (
	specialSize = 16
	specialAt   = page.Size - specialSize

	noSibling page.Number = 0 // the metapage is nobody's sibling
	highKey   page.Slot   = 1
)

// Flags in the special space.
const (
	isLeaf = 1 << iota
	isRoot
	isDeleted
	isMeta
	isHalfDead
	splitEnd
	hasGarbage
	splitIncomplete
	hasFullXID
)

// node is a page's special space: its place in the tree.
type node struct {
	left, right  page.Number
	level        uint32
	flags, cycle uint16
}

func readNode(p *page.Page) (node, error) {
	if p.Special() != specialAt {
		return node{}, items.ErrSpecial
	}
	f := redo.Read(p[specialAt:])
	return node{page.Number(f.U32()), page.Number(f.U32()), f.U32(), f.U16(), f.U16()}, nil
}

func (n node) store(p *page.Page) {
	s := p[specialAt:]
	le.PutUint32(s[0:], uint32(n.left))
	le.PutUint32(s[4:], uint32(n.right))
	le.PutUint32(s[8:], n.level)
	le.PutUint16(s[12:], n.flags)
	le.PutUint16(s[14:], n.cycle)
}

// init makes p an empty page at n's place.
func (n node) init(p *page.Page) {
	p.Init(specialSize)
	n.store(p)
}

// firstData is the first slot after the high key, if there is one.
func (n node) firstData() page.Slot {
	if n.right == noSibling {
		return highKey
	}
	return highKey + 1
}

// editNode changes the special space of p.
func editNode(p *page.Page, edit func(node) node) error {
	n, err := readNode(p)
	if err == nil {
		edit(n).store(p)
	}
	return err
}

func setLeft(p *page.Page, left page.Number) error {
	return editNode(p, func(n node) node { n.left = left; return n })
}

func leafFlag(level uint32) uint16 {
	if level == 0 {
		return isLeaf
	}
	return 0
}

// buildMeta writes the metapage, whose content follows its header.
//
//	block data: version, root, level, fast root, fast level, deleted pages (u32 each), equal image u8
//	content:    magic u32, those six, padding u32, heap tuples f64, equal image u8, padding
func buildMeta(_ *redo.Env, _ *wal.Record, blk *wal.Block, p *page.Page) error {
	const magic, contentSize = 0x053162, 48
	f := redo.Read(blk.Data)
	numbers, equalImage := f.Bytes(24), f.U8()
	node{flags: isMeta}.init(p)
	content := p[page.HeaderSize:]
	le.PutUint32(content, magic)
	copy(content[4:], numbers)
	le.PutUint64(content[32:], math.Float64bits(-1))
	content[40] = equalImage
	p.SetLower(page.HeaderSize + contentSize)
	return f.Err()
}
