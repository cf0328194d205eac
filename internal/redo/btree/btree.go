// Package btree replays Btree records.
//
// A page's items are index tuples in key order. Every page but the last of its
// level starts with a high key, which bounds the rest. Its special space is:
//
//	0          4           8       12      14         16
//	+----------+-----------+-------+-------+----------+
//	| left     | right     | level | flags | cycle id |
//	+----------+-----------+-------+-------+----------+
//
// A tuple starts with a tuple id and 16 bits of size and flags. In a leaf the id
// is that of a heap tuple, and further up it holds the child's block number. A
// posting list stands for several heap tuples with one key; its own id then
// says where their ids are:
//
//	0                 4       6      8     offset
//	+-----------------+-------+------+-----+----------------+---------+
//	| offset of ids   | count | size | key | ids, 6 bytes   | padding |
//	+-----------------+-------+------+-----+----------------+---------+
package btree

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// kind is a record's type.
type kind uint8

const (
	kindInsertLeaf kind = iota
	kindInsertUpper
	kindInsertMeta
	kindSplitLeft
	kindSplitRight
	kindInsertPosting
	kindDedup
	kindDelete
	kindUnlink
	kindUnlinkMeta
	kindNewRoot
	kindHalfDead
	kindVacuum
	kindReusePage
	kindMetaCleanup
	kindCount
)

func kindOf(rec *wal.Record) kind { return kind(rec.Info >> 4) }

// routines says what each type of record does to each of its blocks, by id.
var routines = [kindCount][]redo.Routine{
	kindInsertLeaf:    {insert},
	kindInsertUpper:   {insert, finishSplit},
	kindInsertMeta:    {insert, finishSplit, buildMeta},
	kindInsertPosting: {insertIntoPosting},
	kindSplitLeft:     {splitLeft, splitRight, splitNeighbour, finishSplit},
	kindSplitRight:    {splitLeft, splitRight, splitNeighbour, finishSplit},
	kindNewRoot:       {buildRoot, finishSplit, buildMeta},
	kindDedup:         {dedup},
	kindDelete:        {remove},
	kindVacuum:        {remove},
	kindHalfDead:      {markHalfDead, dropDownlink},
	kindUnlink:        {markDeleted, unlinkLeft, unlinkRight, unlinkLeaf},
	kindUnlinkMeta:    {markDeleted, unlinkLeft, unlinkRight, unlinkLeaf, buildMeta},
	kindReusePage:     {},
	kindMetaCleanup:   {buildMeta},
}

// Apply is the redo.Routine of Btree records.
func Apply(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	k := kindOf(rec)
	if k >= kindCount {
		return redo.ErrUnknownType
	}
	if int(blk.ID) >= len(routines[k]) {
		return redo.ErrUnknownBlock
	}
	if err := routines[k][blk.ID](env, rec, blk, p); err != nil {
		return err
	}
	p.SetLSN(rec.End)
	return nil
}

// Mask clears what may differ between a page on the server that wrote a record
// and the same page after redo: hints, and what only a running vacuum needs.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskHints(p)
	items.MaskUnused(p)
	n, err := readNode(p)
	if err != nil {
		return
	}
	if n.flags&isLeaf != 0 {
		items.MaskLineStates(p)
	}
	n.flags &^= hasGarbage | splitEnd
	n.cycle = 0
	n.store(p)
}
