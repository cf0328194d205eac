// Package brin replays the records of BRIN indexes.
//
// Page 0 holds the index's parameters. The pages after it are the range map:
// an array of item pointers, one for each range of table pages, that lead to
// the ranges' summaries on regular pages. Every page ends with:
//
//	8184     8188    8190
//	+--------+-------+------+
//	| unused | flags | kind |
//	+--------+-------+------+
package brin

import (
	"encoding/binary"
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// Record types, and a flag that insert and update may carry.
const (
	opCreate = iota << 4
	opInsert
	opUpdate
	opUpdateInPlace
	opExtendMap
	opDesummarize

	opMask  = 0x70
	newPage = 0x80
)

const (
	specialAt = page.Size - 8
	flagsAt   = specialAt + 4
	kindAt    = specialAt + 6

	metaPage    = 0xf091
	mapPage     = 0xf092
	regularPage = 0xf093
	evacuating  = 1 // a flag: the page is about to join the map

	rangesPerMapPage = (specialAt - page.HeaderSize) / redo.PointerSize
)

// The fields of the metapage.
const (
	magicAt = page.HeaderSize + 4*iota
	versionAt
	rangeSizeAt
	lastMapPageAt
	metaEnd
)

var errRangeSize = errors.New("the record gives a BRIN range no pages")

// Apply is the redo.Routine of the BRIN resource manager.
func Apply(_ *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	main := redo.Read(rec.Data)
	var err error
	switch rec.Info & opMask {
	case opCreate:
		create(p, &main)
	case opInsert:
		err = insert(p, rec, blk, &main)
	case opUpdate:
		err = update(p, rec, blk, &main)
	case opUpdateInPlace:
		err = items.Overwrite(p, main.Slot(), blk.Data)
	case opExtendMap:
		err = extendMap(p, blk, &main)
	case opDesummarize:
		err = desummarize(p, blk, &main)
	default:
		err = redo.ErrUnknownType
	}
	return items.Finish(p, specialAt, rec.End, &main, err)
}

// Mask clears what may differ between a primary's page and its replay.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskHints(p)
	if kind := le.Uint16(p[kindAt:]); kind == regularPage || (kind == metaPage && p.Lower() > page.HeaderSize) {
		items.MaskUnused(p)
	}
	p[flagsAt] &^= evacuating
}

func initPage(p *page.Page, kind uint16) {
	p.Init(page.Size - specialAt)
	le.PutUint16(p[kindAt:], kind)
}

func create(p *page.Page, main *redo.Fields) {
	initPage(p, metaPage)
	le.PutUint32(p[magicAt:], 0xa8109cfa)
	le.PutUint32(p[rangeSizeAt:], main.U32())
	le.PutUint32(p[versionAt:], uint32(main.U16()))
	p.SetLower(metaEnd)
}

// insert stores a summary and points its range at it.
func insert(p *page.Page, rec *wal.Record, blk *wal.Block, main *redo.Fields) error {
	const summaries, rangeMap = 0, 1
	tablePage, rangeSize, slot := main.U32(), main.U32(), main.Slot()
	switch blk.ID {
	case summaries:
		if rec.Info&newPage != 0 {
			initPage(p, regularPage)
		}
		return items.Add(p, blk.Data, slot, items.Reuse)
	case rangeMap:
		home := rec.Block(summaries)
		if home == nil {
			return redo.ErrShort
		}
		return pointRange(p, tablePage, rangeSize, home.Number, slot)
	}
	return redo.ErrUnknownBlock
}

// update is an insert that also removes the range's summary from another page.
func update(p *page.Page, rec *wal.Record, blk *wal.Block, main *redo.Fields) error {
	const oldHome = 2
	oldSlot := main.Slot()
	main.Bytes(2)
	if blk.ID == oldHome {
		return items.DeleteNoCompact(p, oldSlot)
	}
	return insert(p, rec, blk, main)
}

func extendMap(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const meta, added = 0, 1
	switch blk.ID {
	case meta:
		le.PutUint32(p[lastMapPageAt:], main.U32())
		p.SetLower(metaEnd) // an index from before PostgreSQL 11 lacks it
	case added:
		initPage(p, mapPage)
	default:
		return redo.ErrUnknownBlock
	}
	return nil
}

func desummarize(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const rangeMap, summaries = 0, 1
	rangeSize, tablePage, slot := main.U32(), main.U32(), main.Slot()
	switch blk.ID {
	case rangeMap:
		return pointRange(p, tablePage, rangeSize, redo.NoPage, 0)
	case summaries:
		return items.DeleteNoCompact(p, slot)
	}
	return redo.ErrUnknownBlock
}

// pointRange sets the map's entry for the range that holds tablePage.
func pointRange(p *page.Page, tablePage, rangeSize uint32, n page.Number, s page.Slot) error {
	if rangeSize == 0 {
		return errRangeSize
	}
	entry := tablePage / rangeSize % rangesPerMapPage
	redo.PutPointer(p[page.HeaderSize+entry*redo.PointerSize:], n, s)
	return nil
}
