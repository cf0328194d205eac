package heap

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// RowAction is what a record does to the rows that a query sees.
type RowAction uint8

// The actions. Locking, pruning and freezing are none.
const (
	NoRows    RowAction = iota
	Inserts             // perhaps on trial, for ON CONFLICT
	TakesBack           // such a trial
	Updates
	Deletes
	MovesOut // to another partition, where an insertion follows
)

// RowChange is a record's change to the rows of one relation.
type RowChange struct {
	Action   RowAction
	Relation wal.Relation
	Rows     int
	// Old and New are the row's versions. A record of several rows names neither.
	Old, New RowPlace
}

// RowPlace is a slot on one of a record's pages. The zero value is none.
type RowPlace struct {
	Block *wal.Block
	Slot  page.Slot
}

// ChangeOf returns what a record of any manager does to rows.
func ChangeOf(rec *wal.Record) (RowChange, error) {
	if rec.Rmgr != wal.Heap && rec.Rmgr != wal.Heap2 {
		return RowChange{}, nil
	}
	f, blk, c := redo.Read(rec.Data), rec.Block(0), RowChange{Rows: 1}
	switch kindOf(rec) {
	case kindInsert:
		c.Action, c.New = Inserts, RowPlace{blk, f.Slot()}
	case kindMultiInsert:
		f.U16()
		c.Action, c.Rows = Inserts, int(f.U16())
	case kindUpdate, kindHotUpdate:
		u := update{page.XID(f.U32()), f.Slot(), lockBits(f.U8()), f.U8(), page.XID(f.U32()), f.Slot()}
		c.Action, c.Old, c.New = Updates, RowPlace{blk, u.oldSlot}, RowPlace{blk, u.newSlot}
		if old := rec.Block(oldBlock); old != nil {
			c.Old.Block = old
		}
	case kindDelete:
		d := xmaxChange{page.XID(f.U32()), f.Slot(), lockBits(f.U8()), f.U8()}
		if c.Action, c.Old = Deletes, (RowPlace{blk, d.slot}); d.flags&deleteSpeculative != 0 {
			c.Action = TakesBack
		} else if d.flags&deleteMovesPartition != 0 {
			c.Action = MovesOut
		}
	default:
		return RowChange{}, nil
	}
	if blk == nil {
		return RowChange{}, errNoHeapBlock
	}
	c.Relation = blk.Relation
	return c, f.Err()
}
