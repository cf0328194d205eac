package heap

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// InsertedColumns returns the columns of the tuple that an INSERT record adds, or nil
// for any other record or a malformed one. They lie in the record or in scratch.
func InsertedColumns(rec *wal.Record, scratch *page.Page) []byte {
	blk := rec.Block(0)
	if rec.Rmgr != wal.Heap || kindOf(rec) != kindInsert || blk == nil {
		return nil
	}
	if len(blk.Data) > 0 {
		data := redo.Read(blk.Data)
		data.Bytes(loggedHeaderSize - 1)
		data.Bytes(max(int(data.U8())-headerSize, 0))
		return data.Rest()
	}
	f := redo.Read(rec.Data)
	if blk.Image.Len() == 0 || blk.Image.Restore(scratch) != nil {
		return nil
	}
	tuple, h, err := tupleAt(scratch, f.Slot())
	if err != nil {
		return nil
	}
	return tuple[min(h.dataOffset(), len(tuple)):]
}

// RetiresTuple reports whether a record deletes or updates a row.
func RetiresTuple(rec *wal.Record) bool {
	k := kindOf(rec)
	return rec.Rmgr == wal.Heap && (k == kindDelete || k == kindUpdate || k == kindHotUpdate)
}

// MovedOut returns the slot of the row that a record deletes for a move to another partition, or 0.
func MovedOut(rec *wal.Record) page.Slot {
	if rec.Rmgr != wal.Heap || kindOf(rec) != kindDelete {
		return 0
	}
	f := redo.Read(rec.Data)
	if c := (xmaxChange{page.XID(f.U32()), f.Slot(), lockBits(f.U8()), f.U8()}); c.flags&deleteMovesPartition != 0 {
		return c.slot
	}
	return 0
}

// InsertedAt returns the slot of the tuple that an INSERT record adds, or 0.
func InsertedAt(rec *wal.Record) page.Slot {
	if rec.Rmgr != wal.Heap || kindOf(rec) != kindInsert {
		return 0
	}
	f := redo.Read(rec.Data)
	return f.Slot()
}
