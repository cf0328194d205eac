package heap

import (
	"cmp"
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Flags of INSERT and MULTI_INSERT.
const (
	insertClearsVisible = 0x01
	insertSetsFrozen    = 0x20
)

var errLeftOver = errors.New("the record holds more than the tuples that it counts")

// isFrozen reports whether a logged header is that of a frozen tuple.
func isFrozen(logged []byte) bool { return le.Uint16(logged[2:])&xminFrozen == xminFrozen }

// applyInsert replays INSERT.
//
//	main data:  slot u16, flags u8
//	block data: logged header, the rest of the tuple
func applyInsert(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f, data := redo.Read(rec.Data), redo.Read(blk.Data)
	slot, flags := f.Slot(), f.U8()
	logged := data.Bytes(loggedHeaderSize)
	if err := cmp.Or(f.Err(), data.Err()); err != nil {
		return err
	}
	if rec.Info&infoInitPage != 0 {
		p.Init(0)
	}
	body, err := newTuple{block: blk.Number, slot: slot, xmin: rec.XID}.add(p, logged, len(data.Rest()))
	if err != nil {
		return err
	}
	copy(body, data.Rest())
	if rec.Version >= 19 && rec.XID.IsNormal() && !isFrozen(logged) {
		markPrunable(p, rec.XID)
	}
	if flags&insertClearsVisible != 0 {
		clearAllVisible(p)
	}
	return nil
}

// applyMultiInsert replays MULTI_INSERT. On a new page the slots count from 1
// and are left out.
//
//	main data:  flags u8, padding u8, count u16, slots
//	block data: for each tuple, at an even offset: length u16, logged header, the rest
func applyMultiInsert(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	flags, _, count := f.U8(), f.U8(), int(f.U16())
	isNew := rec.Info&infoInitPage != 0
	if isNew {
		p.Init(0)
	}
	data := redo.Read(blk.Data)
	frozenRows := false // COPY FREEZE has them without insertSetsFrozen, on a page that it has begun before
	for i := range count {
		slot := page.Slot(i + 1)
		if !isNew {
			slot = f.Slot()
		}
		data.Bytes((len(blk.Data) - len(data.Rest())) % 2)
		size, logged := int(data.U16()), data.Bytes(loggedHeaderSize)
		rest := data.Bytes(size)
		if f.Err() != nil || data.Err() != nil {
			return redo.ErrShort
		}
		body, err := newTuple{block: blk.Number, slot: slot, xmin: rec.XID}.add(p, logged, size)
		if err != nil {
			return err
		}
		copy(body, rest)
		frozenRows = frozenRows || i == 0 && isFrozen(logged)
	}
	if len(data.Rest()) != 0 {
		return errLeftOver
	}
	if flags&insertClearsVisible != 0 {
		clearAllVisible(p)
	}
	switch frozen := flags&insertSetsFrozen != 0; {
	case rec.Version >= 19 && frozen:
		setAllVisible(p)
	case rec.Version >= 19 && !frozenRows:
		markPrunable(p, rec.XID)
	case frozen:
		p.SetFlags(p.Flags() | page.AllVisible)
	}
	return f.Err()
}

// applyConfirm replays CONFIRM, which makes a speculative insertion real.
//
//	main data: slot u16
func applyConfirm(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	slot := f.Slot()
	_, h, err := tupleAt(p, slot)
	if err != nil {
		return cmp.Or(f.Err(), err)
	}
	h.setCtid(blk.Number, slot)
	return nil
}
