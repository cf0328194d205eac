package heap

import (
	"cmp"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// The blocks of an update. There is no old block if both versions share a page.
const (
	newBlock = iota
	oldBlock
	newMapBlock
	oldMapBlock
)

// Flags of UPDATE and HOT_UPDATE.
const (
	updateClearsOldVisible = 0x01
	updateClearsNewVisible = 0x02
	updateSharesPrefix     = 0x20
	updateSharesSuffix     = 0x40
)

// update is the main data of UPDATE and HOT_UPDATE.
type update struct {
	oldXmax page.XID
	oldSlot page.Slot
	oldBits lockBits
	flags   uint8
	newXmax page.XID
	newSlot page.Slot
}

func applyUpdate(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	u := update{page.XID(f.U32()), f.Slot(), lockBits(f.U8()), f.U8(), page.XID(f.U32()), f.Slot()}
	if err := f.Err(); err != nil {
		return err
	}
	var old []byte
	if blk.ID == oldBlock || rec.Block(oldBlock) == nil {
		var err error
		if old, err = u.retire(rec, p); err != nil || blk.ID == oldBlock {
			return err
		}
	} else if rec.Info&infoInitPage != 0 {
		p.Init(0)
	}
	return u.addVersion(rec, blk, p, old)
}

// retire points the old version at the new one, and returns it.
func (u *update) retire(rec *wal.Record, p *page.Page) ([]byte, error) {
	target := rec.Block(newBlock)
	if target == nil {
		return nil, errNoHeapBlock
	}
	old, h, err := tupleAt(p, u.oldSlot)
	if err != nil {
		return nil, err
	}
	h.setLockBits(u.oldBits)
	h.setHotUpdated(kindOf(rec) == kindHotUpdate)
	h.setXmax(u.oldXmax)
	h.resetCommand()
	h.setCtid(target.Number, u.newSlot)
	markPrunable(p, rec.XID)
	if u.flags&updateClearsOldVisible != 0 {
		clearAllVisible(p)
	}
	return old, nil
}

// addVersion adds the new version. The record leaves out the start and the end
// of its data where they equal those of old, which is then on the same page.
//
//	block data: [prefix length u16] [suffix length u16] logged header, null bitmap, data
func (u *update) addVersion(rec *wal.Record, blk *wal.Block, p *page.Page, old []byte) error {
	data := redo.Read(blk.Data)
	var prefixSize, suffixSize int
	if u.flags&updateSharesPrefix != 0 {
		prefixSize = int(data.U16())
	}
	if u.flags&updateSharesSuffix != 0 {
		suffixSize = int(data.U16())
	}
	logged := data.Bytes(loggedHeaderSize)
	var bitmap, prefix, suffix []byte
	if data.Err() == nil && prefixSize+suffixSize > 0 {
		if old == nil || (*header)(old).dataOffset()+max(prefixSize, suffixSize) > len(old) {
			return errTupleSize
		}
		bitmap = data.Bytes(int(logged[loggedHeaderSize-1]) - headerSize)
		prefix, suffix = old[(*header)(old).dataOffset():][:prefixSize], old[len(old)-suffixSize:]
	}
	if err := data.Err(); err != nil {
		return err
	}
	t := newTuple{block: blk.Number, slot: u.newSlot, xmin: rec.XID, xmax: u.newXmax}
	body, err := t.add(p, logged, len(bitmap)+prefixSize+len(data.Rest())+suffixSize)
	if err != nil {
		return err
	}
	n := copy(body, bitmap)
	n += copy(body[n:], prefix)
	n += copy(body[n:], data.Rest())
	copy(body[n:], suffix)
	if rec.Version >= 19 {
		markPrunable(p, rec.XID)
	}
	if u.flags&updateClearsNewVisible != 0 {
		clearAllVisible(p)
	}
	return nil
}

// applyInplace replays INPLACE, which overwrites a catalog tuple's data.
//
//	main data:  slot u16, and from PostgreSQL 18 on cache invalidations
//	block data: the tuple's data
func applyInplace(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	tuple, h, err := tupleAt(p, f.Slot())
	if err != nil {
		return cmp.Or(f.Err(), err)
	}
	if len(tuple)-h.dataOffset() != len(blk.Data) {
		return errTupleSize
	}
	copy(tuple[h.dataOffset():], blk.Data)
	return nil
}
