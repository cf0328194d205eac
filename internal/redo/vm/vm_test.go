package vm

import (
	"testing"

	"github.com/pgahead/pgahead/page"
)

func TestSetAndClear(t *testing.T) {
	const block = 2*BlocksPerPage + 6
	var p page.Page
	if PageOf(block) != 2 || BlocksPerPage != 32672 {
		t.Fatalf("block %d is on page %d", block, PageOf(block))
	}
	if (Clear{Block: block, Bits: AllBits}).Apply(&p) || p != (page.Page{}) {
		t.Fatal("clearing changed an all-zero page")
	}
	for i, step := range []struct {
		set, clear, want uint8
		changed          bool
	}{
		{set: AllVisible, want: AllVisible, changed: true},
		{set: AllVisible, want: AllVisible},
		{set: AllBits | 0x04, want: AllBits, changed: true}, // the third bit is only the record's
		{set: AllVisible, want: AllBits, changed: true},
		{clear: AllFrozen, want: AllVisible, changed: true},
		{clear: AllFrozen, want: AllVisible},
		{clear: AllBits, changed: true},
	} {
		var changed bool
		if step.set != 0 {
			changed = Set(&p, block, step.set)
		} else {
			changed = Clear{Block: block, Bits: step.clear}.Apply(&p)
		}
		var want page.Page
		want.Init(0)
		want[page.HeaderSize+1] = step.want << 4
		if changed != step.changed || p != want || Bits(&p, block) != step.want {
			t.Fatalf("step %d: changed is %v and the map starts % x", i, changed, p[page.HeaderSize:][:3])
		}
	}
}

func TestTruncation(t *testing.T) {
	for _, c := range []struct {
		blocks, keep page.Number
		partial      bool
	}{
		{0, 0, false}, {1, 1, true}, {4, 1, true}, {BlocksPerPage - 1, 1, true},
		{BlocksPerPage, 1, false}, {BlocksPerPage + 7, 2, true},
	} {
		if keep, partial := Cut(c.blocks); keep != c.keep || partial != c.partial {
			t.Errorf("Cut(%d) = %d, %v", c.blocks, keep, partial)
		}
		var p page.Page
		if ClearFrom(&p, c.blocks); p.IsNew() {
			t.Error("ClearFrom left a page uninitialised")
		}
		first := PageOf(c.blocks) * BlocksPerPage
		for b := first; b < first+BlocksPerPage; b++ {
			Set(&p, b, AllBits)
		}
		ClearFrom(&p, c.blocks)
		for b := first; b < first+BlocksPerPage; b++ {
			if bits := Bits(&p, b); (b < c.blocks && bits != AllBits) || (b >= c.blocks && bits != 0) {
				t.Fatalf("after a cut at %d, block %d has the bits %d", c.blocks, b, bits)
			}
		}
	}
}
