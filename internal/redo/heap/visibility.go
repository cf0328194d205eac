package heap

import (
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// The blocks of VISIBLE.
const (
	visibleMapBlock = iota
	visibleHeapBlock
)

var (
	errNoHeapBlock = errors.New("the record lacks the reference to its heap page")
	errWrongMap    = errors.New("the record's visibility map page does not cover its heap page")
)

// applyVisible replays VISIBLE on the heap page or on the map's.
//
//	main data: conflict horizon u32, flags u8
func applyVisible(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	_, bits := f.U32(), f.U8()
	heap := rec.Block(visibleHeapBlock)
	switch {
	case f.Err() != nil:
		return f.Err()
	case heap == nil:
		return errNoHeapBlock
	case blk.ID == visibleHeapBlock:
		p.SetFlags(p.Flags() | page.AllVisible)
		// Where hints are not logged the page had no image for this change,
		// and a new LSN would cost it the image that the next change needs.
		// PostgreSQL 15.0 and 15.1 never set it, which 15.2 fixed as a bug.
		if env.HintsLogged {
			p.SetLSN(rec.End)
		}
	case blk.ID != visibleMapBlock:
		return redo.ErrUnknownBlock
	case vm.PageOf(heap.Number) != blk.Number:
		return errWrongMap
	case vm.Set(p, heap.Number, bits):
		p.SetLSN(rec.End)
	}
	return nil
}

// SetsVisible reports whether rec sets bits on the map's page that it refers to.
// The map grows on demand for such a record.
func SetsVisible(rec *wal.Record) bool { return kindOf(rec) == kindVisible || setBits(rec) != 0 }

// setBits returns the bits that a record of PostgreSQL 19 sets for its heap page.
func setBits(rec *wal.Record) uint8 {
	if rec.Version < 19 {
		return 0
	}
	f := redo.Read(rec.Data)
	switch kindOf(rec) {
	case kindMultiInsert:
		if f.U8()&insertSetsFrozen != 0 {
			return vm.AllBits
		}
	case kindPrune, kindVacuum, kindFreeze:
		switch cleanupFlags(rec.Version, &f) & (cleanupSetsVisible | cleanupSetsFrozen) {
		case cleanupSetsVisible:
			return vm.AllVisible
		case cleanupSetsVisible | cleanupSetsFrozen:
			return vm.AllBits
		}
	}
	return 0
}

// applyMapSet sets the bits of setBits on the map's page.
func applyMapSet(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	heap := rec.Block(newBlock)
	switch {
	case heap == nil || heap.Fork != wal.MainFork:
		return errNoHeapBlock
	case vm.PageOf(heap.Number) != blk.Number:
		return errWrongMap
	case vm.Set(p, heap.Number, setBits(rec)):
		p.SetLSN(rec.End)
	}
	return nil
}

// AppendClears appends the bits that redo of rec, a Heap or Heap2 record, clears
// in visibility map pages that it has no reference to. They are cleared whatever
// the LSN of either page, and even if the heap page is gone. PostgreSQL 19
// clears none in this way.
func AppendClears(dst []vm.Clear, rec *wal.Record) ([]vm.Clear, error) {
	if n := len(rec.Blocks); rec.Version >= 19 || n > 0 && rec.Blocks[n-1].Fork == wal.VisibilityFork {
		return dst, nil
	}
	oldBits, newBits, err := clearedBits(rec)
	if oldBits|newBits == 0 {
		return dst, err
	}
	older, newer, err := clears(rec, oldBits, newBits)
	if older.Bits != 0 {
		dst = append(dst, older)
	}
	if newer.Bits != 0 {
		dst = append(dst, newer)
	}
	return dst, err
}

// applyMapClears clears bits on a page of the map that rec has a reference to.
// An update's reference for its new page also serves an old page that it covers.
func applyMapClears(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	oldBits, newBits, err := clearedBits(rec)
	if err != nil {
		return err
	}
	if blk.ID == oldMapBlock {
		newBits = 0
	}
	older, newer, err := clears(rec, oldBits, newBits)
	if err != nil {
		return err
	}
	covered := false
	for _, c := range [...]vm.Clear{older, newer} {
		if c.Bits == 0 || vm.PageOf(c.Block) != blk.Number {
			continue
		}
		covered = true
		if c.Apply(p) {
			p.SetLSN(rec.End)
		}
	}
	if !covered {
		return errWrongMap
	}
	return nil
}

// clearedBits returns the bits that rec clears for an update's old page, and for
// its new page or any other record's only one.
func clearedBits(rec *wal.Record) (oldBits, newBits uint8, err error) {
	var at int // where the flags are in the main data
	var oldFlag, newFlag uint8
	bits := vm.AllBits
	switch kindOf(rec) {
	case kindInsert:
		at, newFlag = 2, insertClearsVisible
	case kindMultiInsert:
		at, newFlag = 0, insertClearsVisible
	case kindDelete:
		at, newFlag = 7, deleteClearsVisible
	case kindUpdate, kindHotUpdate:
		at, oldFlag, newFlag = 7, updateClearsOldVisible, updateClearsNewVisible
	case kindLock, kindLockUpdated:
		at, newFlag, bits = 7, lockClearsFrozen, vm.AllFrozen
	default:
		return 0, 0, nil
	}
	if at >= len(rec.Data) {
		return 0, 0, redo.ErrShort
	}
	if rec.Data[at]&oldFlag != 0 {
		oldBits = bits
	}
	if rec.Data[at]&newFlag != 0 {
		newBits = bits
	}
	return oldBits, newBits, nil
}

// clears joins the results of clearedBits to their heap blocks.
func clears(rec *wal.Record, oldBits, newBits uint8) (older, newer vm.Clear, err error) {
	blk := rec.Block(newBlock)
	if blk == nil {
		return older, newer, errNoHeapBlock
	}
	newer = vm.Clear{Relation: blk.Relation, Block: blk.Number, Bits: newBits}
	older = vm.Clear{Relation: blk.Relation, Block: blk.Number, Bits: oldBits}
	if blk = rec.Block(oldBlock); blk != nil && oldBits != 0 {
		older.Block = blk.Number
	}
	return older, newer, nil
}
