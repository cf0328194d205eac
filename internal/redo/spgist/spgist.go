// Package spgist replays the records of SP-GiST indexes.
//
// An inner tuple has nodes, each of which points at another inner tuple or at
// a chain of leaf tuples on one page. Since tuples are known by their slots,
// one that goes away leaves a stub: a redirect to its new place, a dead chain
// head, or a placeholder that a later tuple may take over. Every page ends with:
//
//	8184    8186        8188           8190
//	+-------+-----------+--------------+--------+
//	| flags | redirects | placeholders | 0xFF82 |
//	+-------+-----------+--------------+--------+
package spgist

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
	opAddLeaf = (iota + 1) << 4
	opMoveLeaves
	opAddNode
	opSplitTuple
	opPickSplit
	opVacuumLeaf
	opVacuumRoot
	opVacuumRedirect
)

const (
	specialAt      = page.Size - 8
	flagsAt        = specialAt
	redirectsAt    = specialAt + 2
	placeholdersAt = specialAt + 4
	pageIDAt       = specialAt + 6

	innerPage = 0
	leafPage  = 1 << 2
	nullsPage = 1 << 3
)

// Apply is the redo.Routine of the SPGist resource manager.
func Apply(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	main := redo.Read(rec.Data)
	e := editor{p: p, scratch: &env.Scratch}
	switch rec.Info & 0xf0 {
	case opAddLeaf:
		e.addLeaf(rec, blk, &main)
	case opMoveLeaves:
		e.moveLeaves(rec, blk, &main)
	case opAddNode:
		e.addNode(rec, blk, &main)
	case opSplitTuple:
		e.splitTuple(blk, &main)
	case opPickSplit:
		e.pickSplit(rec, blk, &main)
	case opVacuumLeaf:
		e.vacuumLeaf(&main)
	case opVacuumRoot:
		e.vacuumRoot(&main)
	case opVacuumRedirect:
		e.vacuumRedirect(rec.Version, &main)
	default:
		e.fail(redo.ErrUnknownType)
	}
	return items.Finish(p, specialAt, rec.End, &main, e.err)
}

// Mask clears what may differ between a primary's page and its replay.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskHints(p)
	items.MaskUnused(p)
}
