package spgist

import (
	"errors"
	"slices"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
)

// Every tuple has its state in its two lowest bits. The rest is:
//
//	leaf    size (30 bits) | next slot in the chain (14), flags (2) | row pointer | value
//	stub    size (30 bits) | zero (16) | pointer of a redirect | its transaction
//	inner   flag (1), nodes (13), prefix size (16) | size (16) | padding (16) | prefix | nodes
const (
	live = iota
	redirect
	dead
	placeholder

	stateMask   = 3
	nextAt      = 4
	nextMask    = 0x3fff
	pointerAt   = 6
	xidAt       = 12
	stubSize    = 16
	innerHeader = 8

	maxTuples = (page.Size - page.HeaderSize) / (stubSize + page.LineSize)
)

var errNode = errors.New("the record names a node that the SP-GiST inner tuple does not have")

func takeLeaf(f *redo.Fields) []byte {
	header := *f
	return f.Bytes(max(int(header.U32()>>2), stubSize))
}

func takeInner(f *redo.Fields) []byte {
	header := *f
	header.Bytes(4)
	return f.Bytes(max(int(header.U16()), innerHeader))
}

// place is where a tuple is.
type place struct {
	page page.Number
	slot page.Slot
}

// node is one of the nodes of the inner tuple in a slot.
type node struct {
	slot  page.Slot
	index int
}

func takeNode(f *redo.Fields) node { return node{f.Slot(), int(f.U16())} }

// stub is what a tuple leaves behind. Only a redirect has a target and an xid.
type stub struct {
	state  uint32
	target place
	xid    uint32
}

// takeForwarding consumes the writer's state, and returns the stub for a tuple
// that moves. While an index is being built no scan needs redirecting.
func takeForwarding(f *redo.Fields) stub {
	xid, building := f.U32(), f.U8() != 0
	f.Bytes(3)
	if building {
		return stub{state: placeholder}
	}
	return stub{state: redirect, xid: xid}
}

// editor changes one page, and keeps the first error that it meets.
type editor struct {
	p, scratch *page.Page
	err        error
}

func (e *editor) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// initIf makes the page an empty one if the record says that it is new.
func (e *editor) initIf(isNew bool, flags uint16, nulls bool) {
	if !isNew {
		return
	}
	if nulls {
		flags |= nullsPage
	}
	e.p.Init(page.Size - specialAt)
	le.PutUint16(e.p[flagsAt:], flags)
	le.PutUint16(e.p[pageIDAt:], 0xff82)
}

// count adds n to a counter in the special space.
func (e *editor) count(at, n int) { le.PutUint16(e.p[at:], le.Uint16(e.p[at:])+uint16(n)) }

// tuple returns the tuple in slot s, or nil if it has fewer than size bytes.
func (e *editor) tuple(s page.Slot, size int) []byte {
	t, err := items.Get(e.p, s, size)
	e.fail(err)
	return t
}

// put stores a tuple in a new slot at the end, or in that of a placeholder.
func (e *editor) put(s page.Slot, tuple []byte) {
	if s > e.p.LastSlot() {
		e.fail(items.Add(e.p, tuple, s, 0))
		return
	}
	if old := e.tuple(s, 1); old != nil && old[0]&stateMask != placeholder {
		e.fail(items.ErrOccupied)
	}
	e.count(placeholdersAt, -1)
	e.replace(s, tuple)
}

func (e *editor) replace(s page.Slot, tuple []byte) {
	e.fail(items.Delete(e.p, s))
	e.fail(items.Add(e.p, tuple, s, 0))
}

// chain makes the leaf tuple in slot s lead to the one in next.
func (e *editor) chain(s, next page.Slot) {
	if t := e.tuple(s, stubSize); t != nil {
		le.PutUint16(t[nextAt:], le.Uint16(t[nextAt:])&^nextMask|uint16(next)&nextMask)
	}
}

// link points a node at a place.
func (e *editor) link(n node, to place) {
	tuple := redo.Read(e.tuple(n.slot, innerHeader))
	header := tuple.U32()
	nodes, prefixSize := int(header>>3&0x1fff), int(header>>16)
	tuple.Bytes(innerHeader - 4 + prefixSize)
	for i := range nodes {
		t, err := items.IndexTuple(tuple.Rest())
		if err != nil {
			break
		}
		if i == n.index {
			redo.PutPointer(t, to.page, to.slot)
			return
		}
		tuple.Bytes(len(t))
	}
	e.fail(errNode)
}

// addStub inserts st in slot s and counts it.
func (e *editor) addStub(s page.Slot, st stub) {
	var t [stubSize]byte
	le.PutUint32(t[:], stubSize<<2|st.state)
	redo.PutPointer(t[pointerAt:], redo.NoPage, 0)
	switch st.state {
	case redirect:
		redo.PutPointer(t[pointerAt:], st.target.page, st.target.slot)
		le.PutUint32(t[xidAt:], st.xid)
		e.count(redirectsAt, 1)
	case placeholder:
		e.count(placeholdersAt, 1)
	}
	e.fail(items.Add(e.p, t[:], s, 0))
}

// retire replaces the tuples in slots, which come in any order, with stubs:
// one for the first slot listed and another for the rest.
func (e *editor) retire(slots redo.Slots, first, rest stub) {
	if slots.Len() > maxTuples {
		e.fail(items.ErrSlot)
		return
	}
	var buf [maxTuples]page.Slot
	sorted := buf[:slots.Len()]
	for i := range sorted {
		sorted[i] = slots.At(i)
	}
	slices.Sort(sorted)
	e.remove(sorted)
	for _, s := range sorted {
		if s == slots.At(0) {
			e.addStub(s, first)
		} else {
			e.addStub(s, rest)
		}
	}
}

// remove deletes up to maxTuples slots, which must ascend.
func (e *editor) remove(slots []page.Slot) {
	var buf [2 * maxTuples]byte
	for i, s := range slots {
		le.PutUint16(buf[2*i:], uint16(s))
	}
	e.fail(items.MultiDelete(e.p, buf[:2*len(slots)], e.scratch))
}
