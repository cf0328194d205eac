package btree

import (
	"cmp"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// insert adds one tuple.
//
//	main data:  slot u16
//	block data: tuple
func insert(_ *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	if len(rec.Data) < 2 || len(blk.Data) < items.IndexTupleHeader {
		return redo.ErrShort
	}
	return items.Add(p, blk.Data, page.Slot(le.Uint16(rec.Data)), 0)
}

// insertIntoPosting adds a tuple whose heap tuple id lies within the posting
// list before its slot.
//
//	main data:  slot u16
//	block data: position in the list u16, tuple
func insertIntoPosting(_ *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f, data := redo.Read(rec.Data), redo.Read(blk.Data)
	slot, at := f.Slot(), int(data.U16())
	last, err := splitPosting(p, slot-1, at, data.Rest())
	if err != nil {
		return cmp.Or(f.Err(), err)
	}
	return addWithTID(p, data.Rest(), last, slot)
}

// addWithTID adds tuple with its heap tuple id replaced.
func addWithTID(p *page.Page, tuple []byte, id tid, s page.Slot) error {
	room, err := items.Reserve(p, len(tuple), s, 0)
	copy(room, tuple)
	copy(room, id[:])
	return err
}

// dedup merges runs of leaf tuples with one key into posting lists.
//
//	main data:  runs u16
//	block data: for each run: first slot u16, tuples u16
func dedup(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f, data := redo.Read(rec.Data), redo.Read(blk.Data)
	runs := data.Slots(2 * int(f.U16()))
	n, err := readNode(p)
	if err := cmp.Or(f.Err(), data.Err(), err); err != nil {
		return err
	}
	old := &env.Scratch
	*old = *p
	n.flags &^= hasGarbage
	n.init(p)
	for s, last := page.Slot(1), old.LastSlot(); s <= last && err == nil; {
		if len(runs) == 0 || runs.At(0) != s {
			err = appendFrom(p, old, s)
			s++
			continue
		}
		length := runs.At(1)
		if length < 2 || length > last-s+1 || s < n.firstData() {
			return items.ErrSlot
		}
		err = appendMerged(p, old, s, s+length)
		s, runs = s+length, runs[4:]
	}
	if err == nil && len(runs) > 0 {
		return items.ErrSlot
	}
	return err
}

// appendFrom copies the item in slot s of old to the end of p.
func appendFrom(p, old *page.Page, s page.Slot) error {
	item, err := items.Get(old, s, items.IndexTupleHeader)
	if err != nil {
		return err
	}
	return items.Append(p, item)
}

// appendMerged adds one posting list to the new page p for the tuples of old
// from slot first up to end.
func appendMerged(p, old *page.Page, first, end page.Slot) error {
	var key []byte
	count := 0
	for s := first; s < end; s++ {
		e, err := entryAt(old, s)
		if err != nil {
			return err
		}
		if s == first {
			key = e.key
		}
		count += e.count()
	}
	tuple, err := items.Reserve(p, entrySize(key, count), p.LastSlot()+1, 0)
	if err != nil {
		return err
	}
	tids := formEntry(tuple, key, count)
	for s := first; s < end; s++ {
		e, _ := entryAt(old, s) // checked above
		tids = tids[copy(tids, e.tids):]
	}
	return nil
}
