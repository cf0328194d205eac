package heap

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Flags of DELETE.
const (
	deleteClearsVisible  = 0x01
	deleteSpeculative    = 0x08
	deleteMovesPartition = 0x10
)

// The flag of LOCK and LOCK_UPDATED.
const lockClearsFrozen = 0x01

// xmaxChange is the main data of DELETE, LOCK and LOCK_UPDATED.
type xmaxChange struct {
	xmax  page.XID
	slot  page.Slot
	bits  lockBits
	flags uint8
}

// readXmaxChange decodes rec and finds the tuple that it changes.
func readXmaxChange(rec *wal.Record, p *page.Page) (xmaxChange, *header, error) {
	f := redo.Read(rec.Data)
	c := xmaxChange{page.XID(f.U32()), f.Slot(), lockBits(f.U8()), f.U8()}
	if err := f.Err(); err != nil {
		return c, nil, err
	}
	_, h, err := tupleAt(p, c.slot)
	return c, h, err
}

func applyDelete(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	c, h, err := readXmaxChange(rec, p)
	if err != nil {
		return err
	}
	h.setLockBits(c.bits)
	h.setHotUpdated(false)
	h.resetCommand()
	if c.flags&deleteSpeculative != 0 {
		h.setXmin(0) // as if it had never been inserted
	} else {
		h.setXmax(c.xmax)
	}
	if c.flags&deleteMovesPartition != 0 {
		h.setCtid(redo.NoPage, slotMovedPartition)
	} else {
		h.setCtid(blk.Number, c.slot)
	}
	markPrunable(p, rec.XID)
	if c.flags&deleteClearsVisible != 0 {
		clearAllVisible(p)
	}
	return nil
}

// applyLock replays LOCK, and LOCK_UPDATED, which passes a lock on to a later
// version of the row.
func applyLock(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	c, h, err := readXmaxChange(rec, p)
	if err != nil {
		return err
	}
	h.setLockBits(c.bits)
	h.setXmax(c.xmax)
	if kindOf(rec) == kindLockUpdated {
		return nil
	}
	h.resetCommand()
	if c.bits.onlyLocks() { // any earlier update was rolled back
		h.setHotUpdated(false)
		h.setCtid(blk.Number, c.slot)
	}
	return nil
}
