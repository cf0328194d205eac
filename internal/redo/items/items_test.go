package items

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func randomItem(r *rand.Rand) []byte {
	item := make([]byte, 1+r.IntN(200))
	for i := range item {
		item[i] = byte(r.Uint32())
	}
	return item
}

func slotsOf(list ...page.Slot) (s redo.Slots) {
	for _, slot := range list {
		s = binary.LittleEndian.AppendUint16(s, uint16(slot))
	}
	return s
}

// pageOf returns a page of items, each of one repeated letter, whose free space
// and padding hold dots.
func pageOf(t testing.TB, items ...string) *page.Page {
	p := new(page.Page)
	p.Init(0)
	copy(p[page.HeaderSize:], bytes.Repeat([]byte("."), page.Size))
	for _, item := range items {
		must(t, Append(p, []byte(item)))
	}
	return p
}

// checkHolds fails unless p holds want, where nil is an unused slot, with no gaps.
func checkHolds(t *testing.T, p *page.Page, want [][]byte) {
	t.Helper()
	if int(p.LastSlot()) != len(want) {
		t.Fatalf("the page has %d slots, want %d", p.LastSlot(), len(want))
	}
	used := 0
	for i, item := range want {
		if got := p.Item(page.Slot(i + 1)); !bytes.Equal(got, item) {
			t.Fatalf("slot %d holds %x, want %x", i+1, got, item)
		}
		used += Align(len(item))
	}
	if got := p.Special() - p.Upper(); got != used {
		t.Fatalf("the items take %d bytes, want %d", got, used)
	}
}

func TestIndexPageFollowsAList(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	var p, scratch page.Page
	p.Init(16)
	var want [][]byte
	for range 20000 {
		i, item := r.IntN(len(want)+1), randomItem(r)
		switch op := r.IntN(40); {
		case op < 25 || i == len(want):
			fits := Align(len(item)) <= FreeSpace(&p)
			if err := Add(&p, item, page.Slot(i+1), 0); fits != (err == nil) {
				t.Fatalf("Add of %d bytes with %d free: %v", len(item), FreeSpace(&p), err)
			}
			if fits {
				want = slices.Insert(want, i, item)
			}
		case op < 32:
			if err := Overwrite(&p, page.Slot(i+1), item); !errors.Is(err, ErrFull) {
				must(t, err)
				want[i] = item
			}
		case op < 39:
			must(t, Delete(&p, page.Slot(i+1)))
			want = slices.Delete(want, i, i+1)
		default:
			var doomed []page.Slot
			var kept [][]byte
			for j, item := range want {
				if r.IntN(6) == 0 {
					doomed = append(doomed, page.Slot(j+1))
				} else {
					kept = append(kept, item)
				}
			}
			must(t, MultiDelete(&p, slotsOf(doomed...), &scratch))
			want = kept
		}
		checkHolds(t, &p, want)
	}
}

func TestRepairPacksInSlotOrderAndLeavesFreeSpaceAlone(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	var p, scratch page.Page
	p.Init(0)
	var want [][]byte
	for range 3000 {
		for item := randomItem(r); r.IntN(8) > 0 && Add(&p, item, AnySlot, Heap) == nil; item = randomItem(r) {
			if i := slices.IndexFunc(want, func(b []byte) bool { return b == nil }); i >= 0 {
				want[i] = item
			} else {
				want = append(want, item)
			}
		}
		for i := range want {
			if r.IntN(10) == 0 {
				p.SetLine(page.Slot(i+1), 0)
				want[i] = nil
			}
		}
		for len(want) > 0 && want[len(want)-1] == nil {
			want = want[:len(want)-1]
		}
		before, expected, upper := p, p, page.Size
		for i, item := range want {
			if l := p.Line(page.Slot(i + 1)); item != nil {
				upper -= Align(l.Len())
				copy(expected[upper:], before[l.Offset():][:Align(l.Len())])
			}
		}
		must(t, RepairFragmentation(&p, &scratch))
		checkHolds(t, &p, want)
		if !bytes.Equal(p[p.Lower():], expected[p.Lower():]) {
			t.Fatal("the bytes after the line pointers are not those of a plain repacking")
		}
	}
}

func TestLeftovers(t *testing.T) {
	var scratch page.Page
	for _, c := range []struct {
		name string
		op   func(*page.Page) error
		tail string
		last page.Slot
	}{
		{"append", func(p *page.Page) error { return nil }, "dddd....ccc.....bb......a.......", 4},
		{"delete", func(p *page.Page) error { return Delete(p, 2) }, "dddd....dddd....ccc.....a.......", 3},
		{"delete, keep slots", func(p *page.Page) error { return DeleteNoCompact(p, 2) }, "dddd....dddd....ccc.....a.......", 4},
		{"delete the last slot", func(p *page.Page) error { return DeleteNoCompact(p, 4) }, "dddd....ccc.....bb......a.......", 3},
		{"shorter", func(p *page.Page) error { return Overwrite(p, 3, []byte("X")) }, "dddd....Xcc.....bb......a.......", 4},
		{"longer", func(p *page.Page) error { return Overwrite(p, 3, []byte("123456789")) }, "dddd....123456789cc.....bb......a.......", 4},
		{"delete two", func(p *page.Page) error { return MultiDelete(p, slotsOf(1, 2), &scratch) }, "dddd....dddd....dddd....ccc.....", 2},
		{"delete three", func(p *page.Page) error { return MultiDelete(p, slotsOf(1, 2, 3), &scratch) }, "dddd....ccc.....bb......dddd....", 1},
	} {
		p := pageOf(t, "a", "bb", "ccc", "dddd")
		must(t, c.op(p))
		if tail := string(p[page.Size-len(c.tail):]); tail != c.tail || p.LastSlot() != c.last {
			t.Errorf("%s: the page ends in %q and has %d slots, want %q and %d", c.name, tail, p.LastSlot(), c.tail, c.last)
		}
	}
}

func TestTruncateLines(t *testing.T) {
	for _, c := range []struct {
		unused  []page.Slot
		last    page.Slot
		hasFree bool
	}{
		{nil, 3, false},
		{[]page.Slot{3}, 2, false},
		{[]page.Slot{1, 3}, 2, true},
		{[]page.Slot{1, 2, 3}, 1, true},
	} {
		p := pageOf(t, "a", "b", "c")
		for _, s := range c.unused {
			p.SetLine(s, 0)
		}
		setHasFreeLines(p, !c.hasFree)
		must(t, TruncateLines(p))
		if hasFree := p.Flags()&page.HasFreeLines != 0; p.LastSlot() != c.last || hasFree != c.hasFree {
			t.Errorf("without %v: %d slots, free lines %v", c.unused, p.LastSlot(), hasFree)
		}
	}
}

func TestHeapPageRunsOutOfSlots(t *testing.T) {
	p := pageOf(t, slices.Repeat([]string{"a"}, int(MaxHeapTuples))...)
	if err := Add(p, []byte("a"), AnySlot, Heap); !errors.Is(err, ErrSlot) || HeapFreeSpace(p) != 0 {
		t.Errorf("with every slot in use: %v, %d bytes free", err, HeapFreeSpace(p))
	}
	p.SetLine(7, 0)
	setHasFreeLines(p, true)
	if HeapFreeSpace(p) != FreeSpace(p) || FreeSpace(p) == 0 {
		t.Errorf("with a free slot: %d of %d bytes are free", HeapFreeSpace(p), FreeSpace(p))
	}
}

func TestRefusals(t *testing.T) {
	var scratch page.Page
	for i, c := range []struct {
		want error
		op   func(*page.Page) error
	}{
		{ErrOccupied, func(p *page.Page) error { return Add(p, []byte("x"), 2, Reuse) }},
		{ErrSlot, func(p *page.Page) error { return Add(p, []byte("x"), 5, 0) }},
		{ErrSlot, func(p *page.Page) error { return Delete(p, 0) }},
		{ErrSlot, func(p *page.Page) error { return MultiDelete(p, slotsOf(3, 2, 1), &scratch) }},
		{ErrFull, func(p *page.Page) error { return Append(p, scratch[:]) }},
		{ErrFull, func(p *page.Page) error { return Overwrite(p, 1, scratch[:]) }},
		{ErrHeader, func(p *page.Page) error { p.SetUpper(8); return Append(p, []byte("x")) }},
		{ErrSpecial, func(p *page.Page) error { _, err := Special(p, 4); return err }},
		{ErrIndexTuple, func(p *page.Page) error { _, err := IndexTuple([]byte{6: 16, 7: 0}); return err }},
		{ErrLine, func(p *page.Page) error {
			p.SetLine(2, page.MakeLine(page.Normal, 40, 8))
			return RepairFragmentation(p, &scratch)
		}},
	} {
		if err := c.op(pageOf(t, "a", "b", "c")); !errors.Is(err, c.want) {
			t.Errorf("case %d: got %v, want %v", i, err, c.want)
		}
	}
}

// FuzzOperations checks that no page makes an operation panic, and that one
// which succeeds leaves a sound header.
func FuzzOperations(f *testing.F) {
	sound := pageOf(f, "a", "bb", "ccc", "dddd")
	r := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		front := slices.Clone(sound[:sound.Lower()])
		front[10+r.IntN(len(front)-10)] = byte(r.Uint32())
		f.Add(front, uint16(r.IntN(6)), uint16(r.IntN(40)))
	}
	f.Fuzz(func(t *testing.T, front []byte, slot, size uint16) {
		var scratch page.Page
		s, item := page.Slot(slot), make([]byte, size)
		for i, op := range []func(*page.Page) error{
			func(p *page.Page) error { return Add(p, item, s, Mode(size%4)) },
			func(p *page.Page) error { return Overwrite(p, s, item) },
			func(p *page.Page) error { return Delete(p, s) },
			func(p *page.Page) error { return DeleteNoCompact(p, s) },
			func(p *page.Page) error { return MultiDelete(p, slotsOf(1, 2, s), &scratch) },
			func(p *page.Page) error { return RepairFragmentation(p, &scratch) },
			TruncateLines,
		} {
			p := *sound
			copy(p[:], front)
			if op(&p) == nil && Check(&p) != nil {
				t.Errorf("operation %d left the bounds %d, %d and %d", i, p.Lower(), p.Upper(), p.Special())
			}
			MaskUnused(&p)
			MaskLineStates(&p)
		}
	})
}
