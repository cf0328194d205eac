// Package gin replays the records of GIN indexes.
//
// An index is a B-tree of entries, made of index tuples. A frequent entry's
// row pointers live in a B-tree of their own, the posting tree, whose pages
// have no line pointers. New rows may wait in a linked list of pending pages,
// which page 0 keeps track of. Every page ends with the same special space:
//
//	8184         8188    8190
//	+------------+-------+-------+
//	| right link | count | flags |
//	+------------+-------+-------+
//
// The count is of children on an inner page of a posting tree, and of rows on
// a pending page.
package gin

import (
	"encoding/binary"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// Record types.
const (
	opCreateTree = (iota + 1) << 4
	opInsert
	opSplit
	opVacuumPage
	opDeletePage
	opUpdateMeta
	opInsertPending
	opDeletePending
	opVacuumLeaf
)

const (
	specialAt   = page.Size - 8
	rightLinkAt = specialAt
	countAt     = specialAt + 4
	flagsAt     = specialAt + 6

	metaSize = 56
)

// Page flags.
const (
	postingPage = 1 << iota
	leafPage
	deletedPage
	metaPage
	pendingPage
	endsRow
	incompleteSplit
	compressed
)

// Apply is the redo.Routine of the Gin resource manager.
func Apply(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	main := redo.Read(rec.Data)
	var err error
	switch rec.Info & 0xf0 {
	case opCreateTree:
		initPage(p, postingPage|leafPage|compressed)
		err = setPostings(p, main.Bytes(int(main.U32())))
	case opInsert:
		err = insert(env, p, blk, &main)
	case opSplit:
		err = split(p, blk)
	case opVacuumPage:
		err = redo.ErrNoImage
	case opDeletePage:
		err = deletePage(p, blk, &main)
	case opUpdateMeta:
		err = updateMeta(p, blk, &main)
	case opInsertPending:
		err = insertPending(p, blk, &main)
	case opDeletePending:
		deletePending(p, blk, &main)
	case opVacuumLeaf:
		err = editLeaf(p, blk.Data, &env.Scratch)
	default:
		err = redo.ErrUnknownType
	}
	return items.Finish(p, specialAt, rec.End, &main, err)
}

// Mask clears what may differ between a primary's page and its replay.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskHints(p)
	if flags(p)&deletedPage != 0 {
		items.MaskContent(p)
	} else if p.Lower() > page.HeaderSize {
		items.MaskUnused(p)
	}
}

func initPage(p *page.Page, f uint16) {
	p.Init(page.Size - specialAt)
	le.PutUint32(p[rightLinkAt:], uint32(redo.NoPage))
	setFlags(p, f)
}

func flags(p *page.Page) uint16       { return le.Uint16(p[flagsAt:]) }
func setFlags(p *page.Page, f uint16) { le.PutUint16(p[flagsAt:], f) }
func count(p *page.Page) int          { return int(le.Uint16(p[countAt:])) }
func setCount(p *page.Page, n int)    { le.PutUint16(p[countAt:], uint16(n)) }

// insert adds to a page of either tree. On an inner page that completes the
// split of a child, whose right half takes over the old downlink.
func insert(env *redo.Env, p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const target, splitChild = 0, 1
	kind, rightHalf := main.U16(), redo.NoPage
	if kind&leafPage == 0 {
		halves := main.Bytes(8)
		if halves == nil {
			return redo.ErrShort
		}
		rightHalf = redo.PointerPage(halves[4:])
	}
	switch {
	case blk.ID == splitChild:
		setFlags(p, flags(p)&^incompleteSplit)
		return nil
	case blk.ID != target:
		return redo.ErrUnknownBlock
	case kind&postingPage == 0:
		return insertEntry(p, blk.Data, rightHalf)
	case kind&leafPage == 0:
		return insertChild(p, blk.Data, rightHalf)
	}
	return editLeaf(p, blk.Data, &env.Scratch)
}

func insertEntry(p *page.Page, data []byte, rightHalf page.Number) error {
	f := redo.Read(data)
	slot, replace := f.Slot(), f.U8() != 0
	f.Bytes(1)
	tuple, err := items.IndexTuple(f.Rest())
	if err != nil {
		return err
	}
	if rightHalf != redo.NoPage {
		downlink, err := items.Get(p, slot, redo.PointerSize)
		if err != nil {
			return err
		}
		redo.PutPointer(downlink, rightHalf, 0)
	}
	if replace {
		if err := items.Delete(p, slot); err != nil {
			return err
		}
	}
	return items.Add(p, tuple, slot, 0)
}

// split logs its halves as images. What is left to redo is the child whose
// own split caused this one.
func split(p *page.Page, blk *wal.Block) error {
	const splitChild = 3
	if blk.ID != splitChild {
		return redo.ErrNoImage
	}
	setFlags(p, flags(p)&^incompleteSplit)
	return nil
}

// deletePage unlinks an empty page of a posting tree.
func deletePage(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const deleted, parent, left = 0, 1, 2
	downlink := main.Slot()
	main.Bytes(2)
	right, xid := main.U32(), page.XID(main.U32())
	switch blk.ID {
	case deleted:
		setFlags(p, flags(p)|deletedPage)
		p.SetPruneXID(xid) // where GIN keeps the deleting transaction
	case parent:
		return deleteChild(p, downlink)
	case left:
		le.PutUint32(p[rightLinkAt:], right)
	default:
		return redo.ErrUnknownBlock
	}
	return nil
}
