package btree

import (
	"cmp"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// remove replays DELETE and VACUUM, which take whole tuples off a leaf and single
// heap tuples out of its posting lists.
//
//	main data:  [DELETE: conflict horizon u32] deleted u16, shrunk u16
//	block data: deleted slots, shrunk slots, and for each of those: count u16, positions
func remove(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f, data := redo.Read(rec.Data), redo.Read(blk.Data)
	if kindOf(rec) == kindDelete {
		f.U32()
	}
	deleted, shrunk := data.Slots(int(f.U16())), data.Slots(int(f.U16()))
	n, err := readNode(p)
	if err := cmp.Or(f.Err(), data.Err(), err); err != nil {
		return err
	}
	for i := range shrunk.Len() {
		positions := data.Slots(int(data.U16()))
		if err := shrinkPosting(p, shrunk.At(i), positions, &env.Scratch); err != nil {
			return cmp.Or(data.Err(), err)
		}
	}
	n.flags &^= hasGarbage
	if kindOf(rec) == kindVacuum && rec.Version >= 18 {
		n.cycle = 0
	}
	n.store(p)
	return items.MultiDelete(p, deleted, &env.Scratch)
}

// markHalfDead starts the deletion of an empty leaf.
//
//	main data: slot in the parent u16, padding u16, leaf, left, right, top parent (u32 each)
func markHalfDead(_ *redo.Env, rec *wal.Record, _ *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	f.Bytes(8)
	return buildHalfDead(&f, p)
}

// buildHalfDead reads the two siblings of a leaf and the highest page that is to
// be deleted with it, which the leaf's high key then names.
func buildHalfDead(f *redo.Fields, p *page.Page) error {
	node{left: page.Number(f.U32()), right: page.Number(f.U32()), flags: isHalfDead | isLeaf}.init(p)
	var key [items.IndexTupleHeader]byte
	redo.PutPointerPage(key[:], page.Number(f.U32()))
	le.PutUint16(key[6:], items.IndexTupleHeader|reusesTID)
	return cmp.Or(f.Err(), items.Append(p, key[:]))
}

// dropDownlink gives the key range of a deleted child to the child after it.
func dropDownlink(_ *redo.Env, rec *wal.Record, _ *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	slot := f.Slot()
	kept, errKept := tupleAt(p, slot)
	next, errNext := tupleAt(p, slot+1)
	if err := cmp.Or(f.Err(), errKept, errNext); err != nil {
		return err
	}
	redo.PutPointerPage(kept, redo.PointerPage(next))
	return items.Delete(p, slot+1)
}

// unlink is the main data of UNLINK_PAGE, which takes a page out of its level.
//
//	left u32, right u32, level u32, padding u32, safe xid u64, then for buildHalfDead
type unlink struct {
	left, right page.Number
	level       uint32
	safeXID     uint64
}

func readUnlink(f *redo.Fields) unlink {
	u := unlink{left: page.Number(f.U32()), right: page.Number(f.U32()), level: f.U32()}
	f.U32()
	u.safeXID = f.U64()
	return u
}

// markDeleted leaves on the page only the transaction after which it may be reused.
func markDeleted(_ *redo.Env, rec *wal.Record, _ *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	u := readUnlink(&f)
	node{left: u.left, right: u.right, level: u.level, flags: isDeleted | hasFullXID | leafFlag(u.level)}.init(p)
	le.PutUint64(p[page.HeaderSize:], u.safeXID)
	p.SetLower(page.HeaderSize + 8)
	return f.Err()
}

func unlinkLeft(_ *redo.Env, rec *wal.Record, _ *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	right := readUnlink(&f).right
	return cmp.Or(f.Err(), editNode(p, func(n node) node { n.right = right; return n }))
}

func unlinkRight(_ *redo.Env, rec *wal.Record, _ *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	left := readUnlink(&f).left
	return cmp.Or(f.Err(), setLeft(p, left))
}

// unlinkLeaf points the half-dead leaf below a deleted page at the next to delete.
func unlinkLeaf(_ *redo.Env, rec *wal.Record, _ *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	readUnlink(&f)
	return buildHalfDead(&f, p)
}
