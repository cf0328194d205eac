package spgist

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// placeOn is slot s on the record's block with the given id.
func (e *editor) placeOn(rec *wal.Record, id uint8, s page.Slot) place {
	b := rec.Block(id)
	if b == nil {
		e.fail(redo.ErrShort)
		return place{}
	}
	return place{b.Number, s}
}

// addLeaf adds a tuple to a chain, just after its head, or starts a chain.
func (e *editor) addLeaf(rec *wal.Record, blk *wal.Block, main *redo.Fields) {
	const leaves, parent = 0, 1
	isNew, nulls := main.U8() != 0, main.U8() != 0
	slot, head, downlink := main.Slot(), main.Slot(), takeNode(main)
	switch blk.ID {
	case leaves:
		e.initIf(isNew, leafPage, nulls)
		if slot == head { // the chain was only a dead stub
			e.replace(slot, takeLeaf(main))
			return
		}
		e.put(slot, takeLeaf(main))
		if head != 0 {
			e.chain(head, slot)
		}
	case parent:
		e.link(downlink, e.placeOn(rec, leaves, slot))
	default:
		e.fail(redo.ErrUnknownBlock)
	}
}

// moveLeaves takes a chain to another page, with a new tuple as its head.
func (e *editor) moveLeaves(rec *wal.Record, blk *wal.Block, main *redo.Fields) {
	const source, target, parent = 0, 1, 2
	moved := int(main.U16())
	isNew, onlyNewTuple, nulls := main.U8() != 0, main.U8() != 0, main.U8() != 0
	main.Bytes(1)
	downlink := takeNode(main)
	main.Bytes(2)
	forwarding := takeForwarding(main)
	from := main.Slots(moved)
	if onlyNewTuple {
		moved = 0
	}
	to := main.Slots(moved + 1)
	if main.Err() != nil {
		return
	}
	forwarding.target = e.placeOn(rec, target, to.At(moved))
	switch blk.ID {
	case source:
		e.retire(from, forwarding, stub{state: placeholder})
	case target:
		e.initIf(isNew, leafPage, nulls)
		for i := 0; i < to.Len() && e.err == nil; i++ {
			e.put(to.At(i), takeLeaf(main))
		}
	case parent:
		e.link(downlink, forwarding.target)
	default:
		e.fail(redo.ErrUnknownBlock)
	}
}

// addNode replaces an inner tuple with a longer one, on another page if it no
// longer fits. Its parent may then be on either page or on a third.
func (e *editor) addNode(rec *wal.Record, blk *wal.Block, main *redo.Fields) {
	const source, target, third = 0, 1, 2
	from, to := main.Slot(), main.Slot()
	isNew, parentID, downlink := main.U8() != 0, main.U8(), takeNode(main)
	main.Bytes(2)
	forwarding, tuple := takeForwarding(main), takeInner(main)
	if blk.ID == source && rec.Block(target) == nil {
		e.replace(from, tuple)
		return
	}
	forwarding.target = e.placeOn(rec, target, to)
	switch blk.ID {
	case source:
		e.fail(items.Delete(e.p, from))
		e.addStub(from, forwarding)
	case target:
		e.initIf(isNew, innerPage, false)
		e.put(to, tuple)
	case third:
	default:
		e.fail(redo.ErrUnknownBlock)
	}
	if blk.ID == parentID {
		e.link(downlink, forwarding.target)
	}
}

// splitTuple replaces an inner tuple with an upper one, in its slot, and a
// lower one.
func (e *editor) splitTuple(blk *wal.Block, main *redo.Fields) {
	const original, other = 0, 1
	upperSlot, lowerSlot := main.Slot(), main.Slot()
	isNew, together := main.U8() != 0, main.U8() != 0
	upper, lower := takeInner(main), takeInner(main)
	switch blk.ID {
	case original:
		e.replace(upperSlot, upper)
		if together {
			e.put(lowerSlot, lower)
		}
	case other:
		e.initIf(isNew, innerPage, false)
		e.put(lowerSlot, lower)
	default:
		e.fail(redo.ErrUnknownBlock)
	}
}

// pickSplit replaces a chain with an inner tuple and shorter chains, which it
// deals out to the chain's page and a second one.
func (e *editor) pickSplit(rec *wal.Record, blk *wal.Block, main *redo.Fields) {
	const source, second, inner, parent = 0, 1, 2, 3
	main.Bytes(2) // whether the root splits, in which case there is no source
	removed, added := int(main.U16()), int(main.U16())
	newSource, newSecond := main.U8() != 0, main.U8() != 0
	innerPlace := e.placeOn(rec, inner, main.Slot())
	newInner, nulls, innerHasParent := main.U8() != 0, main.U8() != 0, main.U8() != 0
	main.Bytes(1)
	downlink := takeNode(main)
	main.Bytes(2)
	forwarding := takeForwarding(main)
	from, to, toSecond, tuple := main.Slots(removed), main.Slots(added), main.Bytes(added), takeInner(main)

	switch blk.ID {
	case source:
		if e.initIf(newSource, leafPage, nulls); !newSource {
			forwarding.target = innerPlace
			e.retire(from, forwarding, stub{state: placeholder})
		}
		e.deal(main, to, toSecond, false)
	case second:
		e.initIf(newSecond, leafPage, nulls)
		e.deal(main, to, toSecond, true)
	case inner:
		e.initIf(newInner, innerPage, nulls)
		if e.put(innerPlace.slot, tuple); innerHasParent {
			e.link(downlink, innerPlace)
		}
	case parent:
		e.link(downlink, innerPlace)
	default:
		e.fail(redo.ErrUnknownBlock)
	}
}

// deal stores those of a split's leaf tuples that belong on this page.
func (e *editor) deal(tuples *redo.Fields, slots redo.Slots, toSecond []byte, isSecond bool) {
	for i := 0; i < len(toSecond) && e.err == nil; i++ {
		if tuple := takeLeaf(tuples); (toSecond[i] != 0) == isSecond {
			e.put(slots.At(i), tuple)
		}
	}
}
