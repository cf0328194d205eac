// Package hash replays the records of hash indexes.
//
// A bucket is a doubly linked chain: its primary page, then overflow pages.
// Bitmap pages say which overflow pages are in use, and page 0 holds the
// index's counters. Every page ends with the same special space:
//
//	8176       8180   8184     8188    8190
//	+----------+------+--------+-------+--------+
//	| previous | next | bucket | flags | 0xFF80 |
//	+----------+------+--------+-------+--------+
//
// A primary page has no previous page, and keeps there the highest bucket
// number at the time of its last split.
package hash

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
	opInitMeta = iota << 4
	opInitBitmap
	opInsert
	opAddOverflow
	opSplitAllocate
	opSplitPage
	opSplitComplete
	opMove
	opSqueeze
	opDelete
	opSplitCleanup
	opUpdateMeta
	opVacuumOnePage
)

const (
	specialAt  = page.Size - 16
	previousAt = specialAt
	nextAt     = specialAt + 4
	bucketAt   = specialAt + 8
	flagsAt    = specialAt + 12
	pageIDAt   = specialAt + 14

	none = uint32(redo.NoPage) // as a link or as a bucket
)

// Page flags. The first four are a page's kind; an unused page has none.
const (
	overflowPage = 1 << iota
	bucketPage
	bitmapPage
	metaPage
	_
	_
	needsSplitCleanup
	hasDeadTuples

	kindMask = overflowPage | bucketPage | bitmapPage | metaPage
)

// Apply is the redo.Routine of the Hash resource manager.
func Apply(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	if Ignores(rec, blk) {
		return nil
	}
	main := redo.Read(rec.Data)
	err := redo.ErrUnknownBlock
	switch op := rec.Info & 0xf0; op {
	case opInitMeta:
		err = initMeta(p, &main)
	case opInitBitmap:
		err = firstBitmap(p, blk, &main)
	case opInsert:
		err = insert(p, blk, &main)
	case opAddOverflow:
		err = addOverflow(p, rec, blk, &main)
	case opSplitAllocate:
		err = splitAllocate(p, blk, &main)
	case opSplitPage:
		err = redo.ErrNoImage
	case opSplitComplete:
		err = splitComplete(p, blk, &main)
	case opMove:
		err = move(env, p, blk, &main)
	case opSqueeze:
		err = squeeze(p, blk, &main)
	case opDelete:
		if blk.ID == 1 {
			err = deleteTuples(env, p, blk.Data, main.U8() != 0)
		}
	case opSplitCleanup:
		clearFlags(p, needsSplitCleanup)
		err = nil
	case opUpdateMeta:
		le.PutUint64(p[tuplesAt:], main.U64())
		err = nil
	case opVacuumOnePage:
		err = vacuumOnePage(env, p, rec.Version, blk, &main)
	default:
		err = redo.ErrUnknownType
	}
	return items.Finish(p, specialAt, rec.End, &main, err)
}

// AfterImage redoes the changes of a bucket split to the special space, which
// the server makes even to a page that it has just restored.
func AfterImage(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	if op := rec.Info & 0xf0; op == opSplitComplete || (op == opSplitAllocate && blk.ID == 0) {
		return Apply(env, rec, blk, p)
	}
	return nil
}

// Ignores reports whether rec names blk only so that a standby locks it.
func Ignores(rec *wal.Record, blk *wal.Block) bool {
	switch rec.Info & 0xf0 {
	case opMove, opDelete:
		return blk.ID == 0
	case opSqueeze:
		if blk.ID == 1 && rec.Version >= 17 {
			// Older servers set this page's LSN even if it gains nothing.
			main := redo.Read(rec.Data)
			s := readSqueeze(&main)
			return main.Err() == nil && s.tuples == 0 && !s.targetIsPrevious
		}
		return blk.ID == 0
	}
	return false
}

// Mask clears what may differ between a primary's page and its replay.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskHints(p)
	items.MaskUnused(p)
	switch le.Uint16(p[flagsAt:]) & kindMask {
	case 0:
		items.MaskContent(p)
	case bucketPage, overflowPage:
		items.MaskLineStates(p)
	}
	clearFlags(p, hasDeadTuples)
}

func initPage(p *page.Page, previous, bucket uint32, flags uint16) {
	p.Init(page.Size - specialAt)
	le.PutUint32(p[previousAt:], previous)
	le.PutUint32(p[nextAt:], none)
	le.PutUint32(p[bucketAt:], bucket)
	le.PutUint16(p[flagsAt:], flags)
	le.PutUint16(p[pageIDAt:], 0xff80)
}

func clearFlags(p *page.Page, flags uint16) { le.PutUint16(p[flagsAt:], le.Uint16(p[flagsAt:])&^flags) }
