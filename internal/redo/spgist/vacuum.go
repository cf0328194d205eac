package spgist

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const writerStateSize = 8

// vacuumLeaf takes dead rows out of a page's chains. A head must keep its
// slot, so a dead one changes places with the first survivor.
func (e *editor) vacuumLeaf(main *redo.Fields) {
	heads, others, swaps, links := int(main.U16()), int(main.U16()), int(main.U16()), int(main.U16())
	main.Bytes(writerStateSize)
	deadHeads, deadOthers := main.Slots(heads), main.Slots(others)
	survivors, theirHeads := main.Slots(swaps), main.Slots(swaps)
	linkFrom, linkTo := main.Slots(links), main.Slots(links)
	if main.Err() != nil {
		return
	}
	free := stub{state: placeholder}
	e.retire(deadHeads, stub{state: dead}, stub{state: dead})
	e.retire(deadOthers, free, free)
	for i := range swaps {
		e.swap(survivors.At(i), theirHeads.At(i))
	}
	e.retire(survivors, free, free)
	for i := range links {
		e.chain(linkFrom.At(i), linkTo.At(i))
	}
}

func (e *editor) swap(a, b page.Slot) {
	if e.tuple(a, 1) != nil && e.tuple(b, 1) != nil {
		line := e.p.Line(a)
		e.p.SetLine(a, e.p.Line(b))
		e.p.SetLine(b, line)
	}
}

// vacuumRoot deletes from a root that is still a leaf, and has no chains.
func (e *editor) vacuumRoot(main *redo.Fields) {
	n := int(main.U16())
	main.Bytes(2 + writerStateSize)
	e.fail(items.MultiDelete(e.p, main.Slots(n), e.scratch))
}

// vacuumRedirect turns redirects that no scan needs into placeholders, and
// drops the placeholders at the end of the page.
func (e *editor) vacuumRedirect(v wal.Version, main *redo.Fields) {
	n, firstDropped := int(main.U16()), main.Slot()
	main.Bytes(4) // the conflict horizon
	if v >= 16 {
		main.Bytes(2) // whether the table is a catalog
	}
	expired := main.Slots(n)
	for i := range expired.Len() {
		if t := e.tuple(expired.At(i), stubSize); t != nil {
			t[0] |= placeholder
			redo.PutPointer(t[pointerAt:], redo.NoPage, 0)
		}
	}
	e.count(redirectsAt, -n)
	e.count(placeholdersAt, n)
	if firstDropped != 0 {
		e.dropFrom(firstDropped)
	}
}

func (e *editor) dropFrom(first page.Slot) {
	n := int(e.p.LastSlot()) + 1 - int(first)
	if n < 0 || n > maxTuples {
		e.fail(items.ErrSlot)
		return
	}
	var slots [maxTuples]page.Slot
	for i := range n {
		slots[i] = first + page.Slot(i)
	}
	e.count(placeholdersAt, -n)
	e.remove(slots[:n])
}
