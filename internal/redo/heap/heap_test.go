package heap

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// pack joins fixed-size values as a record holds them.
func pack(values ...any) (b []byte) {
	for _, v := range values {
		b, _ = binary.Append(b, le, v)
	}
	return b
}

func record(k kind, main []byte, blocks ...wal.Block) *wal.Record {
	rec := &wal.Record{End: 1000, XID: 700, Version: 18, Rmgr: wal.Heap, Info: uint8(k) & 7 << 4, Data: main, Blocks: blocks}
	if k >= kindRewrite {
		rec.Rmgr = wal.Heap2
	}
	return rec
}

func mustApply(t testing.TB, env *redo.Env, rec *wal.Record, p *page.Page) {
	if err := Apply(env, rec, &rec.Blocks[0], p); err != nil {
		t.Fatal(err)
	}
}

// accounts returns a page like one of pgbench's accounts, with n tuples of 121 bytes.
func accounts(t testing.TB, n page.Slot) *page.Page {
	p := new(page.Page)
	p.Init(0)
	tuple := pack(uint16(4), uint16(xmaxInvalid), uint8(24), make([]byte, 98))
	for s := range n {
		mustApply(t, new(redo.Env), record(kindInsert, pack(s+1, uint8(0)), wal.Block{Data: tuple}), p)
	}
	return p
}

// Only a table that was upgraded from before version 9.0 gives these plans.
func TestFreezeOfMovedTuples(t *testing.T) {
	const xmax, infomask2, infomask, one, slot = page.XID(9), uint16(4), uint16(0x4300), uint16(1), page.Slot(2)
	for flags, want := range map[uint8]uint32{0: 77, planFreezesMove: 2, planInvalidatesMove: 0} {
		plan := pack(xmax, infomask2, infomask, flags, uint8(0), one, slot)
		for version, parts := range map[wal.Version][2][]byte{
			15: {pack(xmax, one), pack(xmax, slot, infomask2, infomask, flags, uint8(0))},
			16: {pack(xmax, one, false), plan},
			17: {{0, cleanupHasPlans}, pack(one, uint16(0), plan)},
		} {
			p := accounts(t, 3)
			le.PutUint32(p.Item(slot)[8:], 77)
			rec := record(kindFreeze, parts[0], wal.Block{Data: parts[1]})
			rec.Version = version
			mustApply(t, new(redo.Env), rec, p)
			got := slices.Concat(p.Item(slot)[4:12], p.Item(slot)[18:22])
			if !slices.Equal(got, pack(xmax, want, infomask2, infomask)) {
				t.Errorf("version %d, flags %d: the header has % x", version, flags, got)
			}
		}
	}
}

func TestVisibleMovesTheHeapLSNOnlyIfHintsAreLogged(t *testing.T) {
	rec := record(kindVisible, pack(page.XID(0), vm.AllVisible), wal.Block{Fork: wal.VisibilityFork}, wal.Block{ID: 1})
	for logged, want := range map[bool]page.LSN{false: 0, true: rec.End} {
		p := accounts(t, 0)
		err := Apply(&redo.Env{HintsLogged: logged}, rec, &rec.Blocks[1], p)
		if err != nil || p.LSN() != want || p.Flags() != page.AllVisible {
			t.Errorf("with hints logged %v: LSN %v, flags %d, %v", logged, p.LSN(), p.Flags(), err)
		}
	}
}

func TestMapClears(t *testing.T) {
	const near, beside, far = 5, 6, vm.BlocksPerPage + 7
	const clearsBoth = updateClearsOldVisible | updateClearsNewVisible
	heap := func(id uint8, n page.Number) wal.Block { return wal.Block{ID: id, Number: n} }
	mapOf := func(id uint8, n page.Number) wal.Block {
		return wal.Block{ID: id, Fork: wal.VisibilityFork, Number: vm.PageOf(n)}
	}
	flagged := func(k kind, flags uint8, blocks ...wal.Block) *wal.Record {
		return record(k, []byte{7: flags, 13: 0}, blocks...)
	}
	for name, c := range map[string]struct {
		rec      *wal.Record
		left     [3]uint8 // the bits of near, beside and far afterwards
		movesLSN [2]bool  // of each page of the map
	}{
		"no flag":             {flagged(kindDelete, 0, heap(0, near)), [3]uint8{3, 3, 3}, [2]bool{}},
		"insert":              {record(kindInsert, []byte{2: 1}, heap(0, far)), [3]uint8{3, 3, 0}, [2]bool{}},
		"multi-insert":        {record(kindMultiInsert, []byte{1}, heap(0, near)), [3]uint8{0, 3, 3}, [2]bool{}},
		"lock":                {flagged(kindLockUpdated, 1, heap(0, near)), [3]uint8{1, 3, 3}, [2]bool{}},
		"lock, named":         {flagged(kindLock, 1, heap(0, far), mapOf(1, far)), [3]uint8{3, 3, 1}, [2]bool{false, true}},
		"delete, named":       {flagged(kindDelete, 1, heap(0, near), mapOf(1, near)), [3]uint8{0, 3, 3}, [2]bool{true}},
		"one page":            {flagged(kindHotUpdate, 1, heap(0, near)), [3]uint8{0, 3, 3}, [2]bool{}},
		"one page, named":     {flagged(kindHotUpdate, 1, heap(0, near), mapOf(3, near)), [3]uint8{0, 3, 3}, [2]bool{true}},
		"two pages":           {flagged(kindUpdate, clearsBoth, heap(0, far), heap(1, near)), [3]uint8{0, 3, 0}, [2]bool{}},
		"one name for both":   {flagged(kindUpdate, clearsBoth, heap(0, beside), heap(1, near), mapOf(2, near)), [3]uint8{0, 0, 3}, [2]bool{true}},
		"only the old, named": {flagged(kindUpdate, clearsBoth, heap(0, beside), heap(1, near), mapOf(3, near)), [3]uint8{0, 3, 3}, [2]bool{true}},
		"only the new, named": {flagged(kindUpdate, clearsBoth, heap(0, far), heap(1, near), mapOf(2, far)), [3]uint8{3, 3, 0}, [2]bool{false, true}},
		"a name each":         {flagged(kindUpdate, clearsBoth, heap(0, far), heap(1, near), mapOf(2, far), mapOf(3, near)), [3]uint8{0, 3, 0}, [2]bool{true, true}},
	} {
		var pages [2]page.Page
		blocks := [3]page.Number{near, beside, far}
		for _, n := range blocks {
			vm.Set(&pages[vm.PageOf(n)], n, vm.AllBits)
		}
		unnamed, err := AppendClears(nil, c.rec)
		for _, u := range unnamed {
			u.Apply(&pages[vm.PageOf(u.Block)])
		}
		for _, blk := range c.rec.Blocks {
			if blk.Fork == wal.VisibilityFork {
				err = errors.Join(err, Apply(new(redo.Env), c.rec, &blk, &pages[blk.Number]))
			}
		}
		var left [3]uint8
		for i, n := range blocks {
			left[i] = vm.Bits(&pages[vm.PageOf(n)], n)
		}
		if moved := [2]bool{pages[0].LSN() != 0, pages[1].LSN() != 0}; err != nil || left != c.left || moved != c.movesLSN {
			t.Errorf("%s: the bits are %v, the LSNs moved %v, %v", name, left, moved, err)
		}
	}
}

func TestAppendClearsRefusesBrokenRecords(t *testing.T) {
	if _, err := AppendClears(nil, record(kindDelete, make([]byte, 7), wal.Block{})); !errors.Is(err, redo.ErrShort) {
		t.Errorf("without flags: %v", err)
	}
	if _, err := AppendClears(nil, record(kindDelete, []byte{7: 1})); !errors.Is(err, errNoHeapBlock) {
		t.Errorf("without a block: %v", err)
	}
}

// hotUpdate changes four bytes of an account, as pgbench does.
func hotUpdate(from, to page.Slot) *wal.Record {
	return record(kindHotUpdate,
		pack(page.XID(700), from, lockBits(0), uint8(updateSharesPrefix|updateSharesSuffix), page.XID(0), to),
		wal.Block{Data: pack(uint16(8), uint16(85), uint16(0x8004), uint16(0x2800), uint8(24), uint8(0), int32(-5))})
}

func BenchmarkUpdate(b *testing.B) {
	env, p, rec := new(redo.Env), accounts(b, 50), hotUpdate(25, 51)
	lower, upper := p.Lower(), p.Upper()
	b.ReportAllocs()
	for b.Loop() {
		mustApply(b, env, rec, p)
		p.SetLower(lower)
		p.SetUpper(upper)
	}
}

// BenchmarkPrune includes putting the line pointers back, but not the tuples.
func BenchmarkPrune(b *testing.B) {
	prune := func(from, to page.Slot, unused ...page.Slot) *wal.Record {
		return record(kindPrune, []byte{0, cleanupMovesTuples | cleanupHasRedirects | cleanupHasUnused},
			wal.Block{Data: pack(uint16(1), from, to, uint16(len(unused)), unused)})
	}
	var allButLast []page.Slot
	for s := page.Slot(2); s < 61; s++ {
		allButLast = append(allButLast, s)
	}
	for _, c := range []struct {
		name string
		rec  *wal.Record
	}{
		{"one dead", prune(25, 61)},
		{"five dead", prune(5, 61, 15, 30, 45, 55)},
		{"one alive", prune(1, 61, allButLast...)},
	} {
		b.Run(c.name, func(b *testing.B) {
			env, p := new(redo.Env), accounts(b, 61)
			front := slices.Clone(p[:p.Lower()])
			b.ReportAllocs()
			for b.Loop() {
				mustApply(b, env, c.rec, p)
				copy(p[:], front)
			}
		})
	}
}

// From PostgreSQL 19 on an insertion makes its page worth pruning, unless the rows are frozen.
func TestInsertionHintsAtPruning(t *testing.T) {
	for infomask, want := range map[uint16]page.XID{xmaxInvalid: 700, xmaxInvalid | xminFrozen: 0} {
		tuple := pack(uint16(1), infomask, uint8(24), make([]byte, 5))
		for _, rec := range []*wal.Record{
			record(kindInsert, pack(uint16(2), uint8(0)), wal.Block{Data: tuple}),
			record(kindMultiInsert, pack(uint16(0), uint16(1), uint16(2)), wal.Block{Data: pack(uint16(5), tuple)}),
		} {
			p := accounts(t, 1)
			rec.Version = 19
			if mustApply(t, new(redo.Env), rec, p); p.PruneXID() != want {
				t.Errorf("record %#x with infomask %#x leaves the hint %d, want %d", rec.Info, infomask, p.PruneXID(), want)
			}
		}
	}
}
