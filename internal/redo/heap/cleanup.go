package heap

import (
	"cmp"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Flags of the combined record of PostgreSQL 17 and later.
const (
	cleanupMovesTuples  = 0x04
	cleanupHasPlans     = 0x10
	cleanupHasRedirects = 0x20
	cleanupHasDead      = 0x40
	cleanupHasUnused    = 0x80

	cleanupSetsVisible = 0x100 // this and the next from PostgreSQL 19 on
	cleanupSetsFrozen  = 0x200
)

// Flags of a freeze plan, for tuples that VACUUM FULL moved before version 9.0.
const (
	planFreezesMove     = 0x02
	planInvalidatesMove = 0x04
)

const (
	planSize  = 12
	frozenXID = 2
)

// cleanup is the work of a record that prunes, vacuums or freezes a page.
type cleanup struct {
	redirects    redo.Slots // in pairs: from, to
	dead, unused redo.Slots
	movesTuples  bool
	setsVisible  bool

	// A plan is xmax u32, infomask2 u16, infomask u16, flags u8, padding u8 and
	// the number of slots that it takes from frozen, u16. In PostgreSQL 15 it
	// is xmax u32, one slot u16, infomask2 u16, infomask u16, flags u8 and padding u8.
	plans  []byte
	frozen []byte
}

func applyCleanup(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	var c cleanup
	f, data := redo.Read(rec.Data), redo.Read(blk.Data)
	if rec.Version >= 17 {
		c.decodeCombined(cleanupFlags(rec.Version, &f), &data)
	} else {
		c.decodeSeparate(kindOf(rec), &f, &data)
	}
	if err := cmp.Or(f.Err(), data.Err()); err != nil {
		return err
	}
	if err := c.prune(p, &env.Scratch); err != nil {
		return err
	}
	if err := c.freeze(rec.Version, p); err != nil {
		return err
	}
	if c.setsVisible {
		setAllVisible(p)
	}
	// As with VISIBLE, the flag alone had no image unless hints are logged.
	if rec.Version < 19 || c.prunes() || len(c.plans) > 0 || c.setsVisible && env.HintsLogged {
		p.SetLSN(rec.End)
	}
	return nil
}

// cleanupFlags reads the main data of PostgreSQL 17 and later.
//
//	17 and 18: reason u8, flags u8, [conflict horizon u32]
//	19:        flags u16, [conflict horizon u32]
func cleanupFlags(version wal.Version, f *redo.Fields) uint16 {
	if version >= 19 {
		return f.U16()
	}
	return f.U16() >> 8
}

// decodeCombined reads the format of PostgreSQL 17 and later.
//
//	block data: [count u16, padding u16, plans] [count u16, redirects]
//	            [count u16, dead] [count u16, unused] frozen
func (c *cleanup) decodeCombined(flags uint16, data *redo.Fields) {
	c.movesTuples, c.setsVisible = flags&cleanupMovesTuples != 0, flags&cleanupSetsVisible != 0
	if flags&cleanupHasPlans != 0 {
		count, _ := int(data.U16()), data.U16()
		c.plans = data.Bytes(count * planSize)
	}
	if flags&cleanupHasRedirects != 0 {
		c.redirects = data.Slots(2 * int(data.U16()))
	}
	if flags&cleanupHasDead != 0 {
		c.dead = data.Slots(int(data.U16()))
	}
	if flags&cleanupHasUnused != 0 {
		c.unused = data.Slots(int(data.U16()))
	}
	c.frozen = data.Rest()
}

// decodeSeparate reads the three formats of PostgreSQL 15 and 16.
//
//	             main data                               block data
//	PRUNE        horizon u32, redirects u16, dead u16    redirects, dead, unused
//	VACUUM       unused u16                              unused
//	FREEZE_PAGE  horizon u32, plans u16                  plans, frozen
func (c *cleanup) decodeSeparate(k kind, f, data *redo.Fields) {
	switch k {
	case kindPrune:
		_, redirects, dead := f.U32(), int(f.U16()), int(f.U16())
		c.redirects, c.dead = data.Slots(2*redirects), data.Slots(dead)
		c.unused, c.movesTuples = data.Rest(), true
	case kindVacuum:
		c.unused = data.Slots(int(f.U16()))
	case kindFreeze:
		_, plans := f.U32(), int(f.U16())
		c.plans = data.Bytes(plans * planSize)
		c.frozen = data.Rest()
	}
}

func (c *cleanup) prunes() bool { return len(c.redirects)+len(c.dead)+len(c.unused) > 0 }

// prune changes the line pointers and takes back the space that this frees.
func (c *cleanup) prune(p, scratch *page.Page) error {
	if !c.prunes() {
		return nil
	}
	last := p.LastSlot()
	for i := 0; i < c.redirects.Len(); i += 2 {
		from, to := c.redirects.At(i), c.redirects.At(i+1)
		if from-1 >= last || to-1 >= last {
			return items.ErrSlot
		}
		p.SetLine(from, page.MakeLine(page.Redirect, int(to), 0))
	}
	if !release(p, c.dead, page.Dead) || !release(p, c.unused, page.Unused) {
		return items.ErrSlot
	}
	if c.movesTuples {
		return items.RepairFragmentation(p, scratch)
	}
	return items.TruncateLines(p)
}

// release takes the storage from slots, and reports whether p has them all.
func release(p *page.Page, slots redo.Slots, state page.LineState) bool {
	last := p.LastSlot()
	for i := range slots.Len() {
		if slots.At(i)-1 >= last {
			return false
		}
		p.SetLine(slots.At(i), page.MakeLine(state, 0, 0))
	}
	return true
}

func (c *cleanup) freeze(version wal.Version, p *page.Page) error {
	plans, frozen := redo.Read(c.plans), redo.Read(c.frozen)
	for len(plans.Rest()) > 0 {
		var slots redo.Slots
		xmax := page.XID(plans.U32())
		if version == 15 {
			slots = plans.Slots(1)
		}
		infomask2, infomask, flags, _ := plans.U16(), plans.U16(), plans.U8(), plans.U8()
		if version > 15 {
			slots = frozen.Slots(int(plans.U16()))
		}
		for i := range slots.Len() {
			_, h, err := tupleAt(p, slots.At(i))
			if err != nil {
				return err
			}
			h.setXmax(xmax)
			h.setInfomask2(infomask2)
			h.setInfomask(infomask)
			// The id of the vacuum that moved a tuple shares the command's field.
			if flags&planInvalidatesMove != 0 {
				h.setCommand(0)
			} else if flags&planFreezesMove != 0 {
				h.setCommand(frozenXID)
			}
		}
	}
	return frozen.Err()
}
