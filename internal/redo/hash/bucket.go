package hash

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

func insert(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	switch blk.ID {
	case 0:
		return items.Add(p, blk.Data, main.Slot(), 0)
	case 1:
		addTuples(p, 1)
		return nil
	}
	return redo.ErrUnknownBlock
}

// addOverflow lengthens a bucket's chain by one page.
func addOverflow(p *page.Page, rec *wal.Record, blk *wal.Block, main *redo.Fields) error {
	const newPage, oldTail, bitmap, newBitmap, meta = 0, 1, 2, 3, 4
	bitmapSize, reused := int(main.U16()), main.U8() != 0
	added, tail := rec.Block(newPage), rec.Block(oldTail)
	if added == nil || tail == nil {
		return redo.ErrShort
	}
	switch blk.ID {
	case newPage:
		data := redo.Read(blk.Data)
		initPage(p, uint32(tail.Number), data.U32(), overflowPage)
		return data.Err()
	case oldTail:
		le.PutUint32(p[nextAt:], uint32(added.Number))
		return nil
	case bitmap:
		return markInUse(p, blk.Data, true)
	case newBitmap:
		return initBitmap(p, bitmapSize)
	case meta:
		if err := setFirstFree(p, blk.Data); err != nil || reused {
			return err
		}
		b := rec.Block(newBitmap)
		if b == nil {
			return addSpares(p, 1)
		}
		if err := listBitmap(p, b.Number); err != nil {
			return err
		}
		return addSpares(p, 2)
	}
	return redo.ErrUnknownBlock
}

// splitAllocate starts a bucket split.
func splitAllocate(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const oldBucket, newBucket, meta = 0, 1, 2
	const hasMasks, hasPhase = 1, 2
	bucket, oldFlags, newFlags, has := main.U32(), main.U16(), main.U16(), main.U8()
	switch blk.ID {
	case oldBucket:
		le.PutUint32(p[previousAt:], bucket)
		le.PutUint16(p[flagsAt:], oldFlags)
		return nil
	case newBucket:
		initPage(p, bucket, bucket, newFlags)
		return nil
	case meta:
		data := redo.Read(blk.Data)
		le.PutUint32(p[maxBucketAt:], bucket)
		if has&hasMasks != 0 {
			le.PutUint32(p[lowMaskAt:], data.U32())
			le.PutUint32(p[highMaskAt:], data.U32())
		}
		if has&hasPhase != 0 {
			if err := startPhase(p, data.U32(), data.U32()); err != nil {
				return err
			}
		}
		return data.Err()
	}
	return redo.ErrUnknownBlock
}

// splitComplete gives the old bucket and the new one their final flags.
func splitComplete(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	flags := [...]uint16{main.U16(), main.U16()}
	if int(blk.ID) >= len(flags) {
		return redo.ErrUnknownBlock
	}
	le.PutUint16(p[flagsAt:], flags[blk.ID])
	return nil
}

// move takes tuples from a page to an earlier one of the same bucket.
func move(env *redo.Env, p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const target, source = 1, 2
	switch blk.ID {
	case target:
		return receive(p, blk.Data, int(main.U16()))
	case source:
		return deleteTuples(env, p, blk.Data, false)
	}
	return redo.ErrUnknownBlock
}

// receive adds n tuples. The data has their slots, then the padded tuples.
func receive(p *page.Page, data []byte, n int) error {
	f := redo.Read(data)
	slots := f.Slots(n)
	for i := range slots.Len() {
		tuple, err := items.IndexTuple(f.Rest())
		if err != nil {
			return err
		}
		if err := items.Add(p, f.Bytes(items.Align(len(tuple))), slots.At(i), 0); err != nil {
			return err
		}
	}
	return f.Err()
}

type squeezeRecord struct {
	previous, next   uint32 // the neighbours of the page that is freed
	tuples           int
	targetIsPrevious bool
}

func readSqueeze(main *redo.Fields) squeezeRecord {
	s := squeezeRecord{previous: main.U32(), next: main.U32(), tuples: int(main.U16())}
	main.Bytes(1) // whether the target is the primary page
	s.targetIsPrevious = main.U8() != 0
	return s
}

// squeeze moves an overflow page's last tuples away and frees it.
func squeeze(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const target, freed, previous, next, bitmap, meta = 1, 2, 3, 4, 5, 6
	s := readSqueeze(main)
	switch blk.ID {
	case target:
		if s.targetIsPrevious {
			le.PutUint32(p[nextAt:], s.next)
		}
		return receive(p, blk.Data, s.tuples)
	case freed:
		initPage(p, none, none, 0)
	case previous:
		le.PutUint32(p[nextAt:], s.next)
	case next:
		le.PutUint32(p[previousAt:], s.previous)
	case bitmap:
		return markInUse(p, blk.Data, false)
	case meta:
		return setFirstFree(p, blk.Data)
	default:
		return redo.ErrUnknownBlock
	}
	return nil
}

func deleteTuples(env *redo.Env, p *page.Page, slots redo.Slots, allDeadGone bool) error {
	if allDeadGone {
		clearFlags(p, hasDeadTuples)
	}
	return items.MultiDelete(p, slots, &env.Scratch)
}

// vacuumOnePage removes the tuples that scans have marked dead.
func vacuumOnePage(env *redo.Env, p *page.Page, v wal.Version, blk *wal.Block, main *redo.Fields) error {
	main.Bytes(4) // the conflict horizon
	n := int(main.U32())
	if v >= 16 {
		n &= 0xffff // the upper half is a flag and padding
	}
	switch blk.ID {
	case 0:
		return deleteTuples(env, p, main.Slots(n), true)
	case 1:
		addTuples(p, -n)
		return nil
	}
	return redo.ErrUnknownBlock
}
