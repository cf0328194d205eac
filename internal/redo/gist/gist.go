// Package gist replays the records of GiST indexes.
//
// Pages hold index tuples in no order, and end with this special space:
//
//	8176  8184         8188    8190
//	+-----+------------+-------+--------+
//	| NSN | right link | flags | 0xFF81 |
//	+-----+------------+-------+--------+
//
// A page that has split is flagged "follow right" until its parent knows of
// the other half. The NSN is the LSN of the record that told the parent.
package gist

import (
	"encoding/binary"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// The record types that change pages.
const (
	opUpdate     = 0x00
	opDelete     = 0x10
	opSplit      = 0x30
	opDeletePage = 0x60
)

const (
	specialAt   = page.Size - 16
	nsnAt       = specialAt
	rightLinkAt = specialAt + 8
	flagsAt     = specialAt + 12
	pageIDAt    = specialAt + 14

	root page.Number = 0
)

// Page flags.
const (
	leafPage = 1 << iota
	deletedPage
	tuplesDeleted
	followRight
	hasGarbage
)

// Apply is the redo.Routine of the Gist resource manager.
func Apply(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	main := redo.Read(rec.Data)
	var err error
	switch op := rec.Info & 0xf0; {
	case isSplitChild(rec, blk):
		setNSN(p, rec.End)
		changeFlags(p, 0, followRight)
	case op == opSplit:
		err = splitPart(p, rec, blk, &main)
	case op == opDeletePage:
		err = deletePage(p, blk, &main)
	case op != opUpdate && op != opDelete:
		err = redo.ErrUnknownType
	case blk.ID != 0:
		err = redo.ErrUnknownBlock
	case op == opUpdate:
		err = update(env, p, rec.Version, blk, &main)
	default:
		err = deleteDead(env, p, rec.Version, &main)
	}
	return items.Finish(p, specialAt, rec.End, &main, err)
}

// AfterImage completes a child's split. Its image cannot show that, since the
// new NSN is the LSN of the record that holds the image.
func AfterImage(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	if isSplitChild(rec, blk) {
		return Apply(env, rec, blk, p)
	}
	return nil
}

// Mask clears what may differ between a primary's page and its replay.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskHints(p)
	items.MaskUnused(p)
	setNSN(p, 0)
	// Only redo sets tuplesDeleted for a DELETE record. PostgreSQL's mask
	// overlooks that, and its own consistency check fails on such a record.
	changeFlags(p, 0, followRight|hasGarbage|tuplesDeleted)
	if isLeaf(p) {
		items.MaskLineStates(p)
	}
}

// isSplitChild reports whether blk is a page whose parent learns of its split.
func isSplitChild(rec *wal.Record, blk *wal.Block) bool {
	op := rec.Info & 0xf0
	return (op == opUpdate && blk.ID == 1) || (op == opSplit && blk.ID == 0)
}

func isLeaf(p *page.Page) bool { return le.Uint16(p[flagsAt:])&leafPage != 0 }

func changeFlags(p *page.Page, set, unset uint16) {
	le.PutUint16(p[flagsAt:], le.Uint16(p[flagsAt:])&^unset|set)
}

func setNSN(p *page.Page, nsn page.LSN) {
	le.PutUint32(p[nsnAt:], uint32(nsn>>32))
	le.PutUint32(p[nsnAt+4:], uint32(nsn))
}

// deletionMark is the flag that a leaf gets when it loses tuples.
func deletionMark(v wal.Version) uint16 {
	if v >= 19 {
		return 0
	}
	return tuplesDeleted
}

// update deletes tuples and appends others. One for one is done in place.
func update(env *redo.Env, p *page.Page, v wal.Version, blk *wal.Block, main *redo.Fields) error {
	deleted, added := int(main.U16()), main.U16()
	data := redo.Read(blk.Data)
	slots := data.Slots(deleted)
	if data.Err() != nil {
		return data.Err()
	}
	if deleted == 1 && added == 1 {
		tuple, err := items.IndexTuple(data.Rest())
		if err != nil {
			return err
		}
		return items.Overwrite(p, slots.At(0), tuple)
	}
	if deleted > 0 && isLeaf(p) {
		changeFlags(p, deletionMark(v), 0)
	}
	if err := items.MultiDelete(p, slots, &env.Scratch); err != nil {
		return err
	}
	return items.AppendTuples(p, data.Rest())
}

// deleteDead removes the tuples that scans have marked dead.
func deleteDead(env *redo.Env, p *page.Page, v wal.Version, main *redo.Fields) error {
	main.Bytes(4) // the conflict horizon
	n := int(main.U16())
	if v >= 16 {
		main.Bytes(2) // whether the table is a catalog
	}
	changeFlags(p, deletionMark(v), hasGarbage)
	return items.MultiDelete(p, main.Slots(n), &env.Scratch)
}

// splitPart builds one of the pages that a split leaves, which have the ids
// from 1. When the root splits it is the first, and the others its children.
func splitPart(p *page.Page, rec *wal.Record, blk *wal.Block, main *redo.Fields) error {
	right := page.Number(main.U32())
	main.Bytes(4)
	nsn, leaves := page.LSN(main.U64()), main.U8() != 0
	main.Bytes(1)
	parts, parentPending := main.U16(), main.U8() != 0
	first, next := rec.Block(1), rec.Block(blk.ID+1)
	switch {
	case uint16(blk.ID) > parts:
		return redo.ErrUnknownBlock
	case first == nil || len(blk.Data) < 4 || (next == nil && uint16(blk.ID) < parts):
		return redo.ErrShort
	}

	p.Init(page.Size - specialAt)
	if blk.Number == root {
		right, leaves = redo.NoPage, false
	} else if next != nil {
		right = next.Number
		if parentPending && first.Number != root {
			changeFlags(p, followRight, 0)
		}
	}
	if leaves {
		changeFlags(p, leafPage, 0)
	}
	setNSN(p, nsn)
	le.PutUint32(p[rightLinkAt:], uint32(right))
	le.PutUint16(p[pageIDAt:], 0xff81)
	return items.AppendTuples(p, blk.Data[4:]) // after their count
}

// deletePage unlinks an empty leaf, which keeps only the deleting transaction.
func deletePage(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const leaf, parent = 0, 1
	xid, downlink := main.U64(), main.Slot()
	switch blk.ID {
	case leaf:
		changeFlags(p, deletedPage, 0)
		le.PutUint64(p[page.HeaderSize:], xid)
		p.SetLower(page.HeaderSize + 8)
		return nil
	case parent:
		return items.Delete(p, downlink)
	}
	return redo.ErrUnknownBlock
}
