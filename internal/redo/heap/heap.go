// Package heap replays the Heap and Heap2 records, which change tables and
// their visibility maps.
//
// A heap page has no special space. Its items are tuples:
//
//	0      4      8         12       18          20         22       23
//	+------+------+---------+--------+-----------+----------+--------+--------------+------+
//	| xmin | xmax | command | ctid   | infomask2 | infomask | offset | null bitmap  | data |
//	+------+------+---------+--------+-----------+----------+--------+--------------+------+
//
// A record holds a new tuple from infomask2 on; redo derives the rest.
//
// Changing an all-visible page clears its bits in the visibility map. Recent
// minor releases give the record a reference to the map's page, which Apply
// takes like any other. Where there is none, AppendClears says what to clear.
//
// VISIBLE sets those bits. From PostgreSQL 19 on, the records that prune a page
// or fill it with frozen rows do so themselves.
package heap

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// kind is a record's type: Heap's eight, and then Heap2's.
type kind uint8

const (
	kindInsert kind = iota
	kindDelete
	kindUpdate
	kindTruncate
	kindHotUpdate
	kindConfirm
	kindLock
	kindInplace

	kindRewrite
	kindPrune // from PostgreSQL 17 on, this and the next two share one format
	kindVacuum
	kindFreeze
	kindVisible // before PostgreSQL 19
	kindMultiInsert
	kindLockUpdated
	kindNewCommand
)

const infoInitPage = 0x80

func kindOf(rec *wal.Record) kind {
	k := kind(rec.Info >> 4 & 7)
	if rec.Rmgr == wal.Heap2 {
		k += kindRewrite
	}
	return k
}

// Apply is the redo.Routine of Heap and Heap2 records, for pages of the table
// and of its visibility map.
func Apply(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	k := kindOf(rec)
	switch {
	case k == kindVisible:
		return applyVisible(env, rec, blk, p)
	case blk.Fork == wal.VisibilityFork && SetsVisible(rec):
		return applyMapSet(rec, blk, p)
	case blk.Fork == wal.VisibilityFork:
		return applyMapClears(rec, blk, p)
	case blk.ID != 0 && (blk.ID != oldBlock || k != kindUpdate):
		return redo.ErrUnknownBlock
	case k == kindPrune || k == kindVacuum || k == kindFreeze:
		return applyCleanup(env, rec, blk, p)
	}
	if err := change(k, rec, blk, p); err != nil {
		return err
	}
	p.SetLSN(rec.End)
	return nil
}

func change(k kind, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	switch k {
	case kindInsert:
		return applyInsert(rec, blk, p)
	case kindMultiInsert:
		return applyMultiInsert(rec, blk, p)
	case kindUpdate, kindHotUpdate:
		return applyUpdate(rec, blk, p)
	case kindDelete:
		return applyDelete(rec, blk, p)
	case kindLock, kindLockUpdated:
		return applyLock(rec, blk, p)
	case kindConfirm:
		return applyConfirm(rec, blk, p)
	case kindInplace:
		return applyInplace(rec, blk, p)
	}
	return redo.ErrUnknownBlock
}

// TracksFreeSpace reports whether PostgreSQL may update the free space map for
// blk after replaying rec.
func TracksFreeSpace(rec *wal.Record, blk *wal.Block) bool {
	if blk.Fork != wal.MainFork || (rec.Rmgr != wal.Heap && rec.Rmgr != wal.Heap2) {
		return false
	}
	switch kindOf(rec) {
	case kindInsert, kindMultiInsert, kindPrune, kindVacuum, kindVisible:
		return true
	case kindUpdate:
		return blk.ID == newBlock
	case kindFreeze:
		return rec.Version >= 17
	}
	return false
}

func clearAllVisible(p *page.Page) { p.SetFlags(p.Flags() &^ page.AllVisible) }

// setAllVisible is how PostgreSQL 19 marks a page, which then has nothing to prune.
func setAllVisible(p *page.Page) {
	p.SetFlags(p.Flags() | page.AllVisible)
	p.SetPruneXID(0)
}

// markPrunable notes that p is worth pruning once xid has ended. It may then hold a
// dead tuple or, from PostgreSQL 19 on, have become all-visible.
func markPrunable(p *page.Page, xid page.XID) {
	if hint := p.PruneXID(); hint == 0 || xid.Precedes(hint) {
		p.SetPruneXID(xid)
	}
}
