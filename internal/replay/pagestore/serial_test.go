package pagestore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// step is a record, or else a change to files.
type step struct {
	record *wal.Record
	change effect.Effect
}

// history is a seeded stream of steps. It replays each as it is made, the naive
// way: at once, in one goroutine, straight on the files.
type history struct {
	*rand.Rand
	t          testing.TB
	base, want *memory
	steps      []step
	end        wal.LSN
	env        redo.Env
}

const relations = 8

func forkID(n int, fork wal.Fork) effect.ForkID {
	return effect.ForkID{Relation: wal.Relation{Tablespace: 1663, Database: wal.OID(1 + n/6), File: wal.OID(100 + n%6)}, Fork: fork}
}

func newHistory(t testing.TB, seed uint64) *history {
	h := &history{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, end: 1 << 24}
	h.base = newMemory(&control.File{Version: 18, Checksums: true, SegmentBlocks: 64})
	for n := range relations {
		for _, id := range []effect.ForkID{forkID(n, wal.MainFork), forkID(n, wal.VisibilityFork)} {
			size := 1
			if id.Fork == wal.MainFork {
				size = 20 + h.IntN(80)
			}
			h.base.resize(h.base.Locate(id, 0), size*page.Size)
			for block := range page.Number(size) {
				p := h.base.page(id, block)
				p.Init(0)
				copy(p[page.HeaderSize:], bytes.Repeat([]byte{0xFF}, 100))
				copy(p[12:], header[4:])
				p.SetChecksum(block)
			}
		}
	}
	h.want = h.base.clone()
	return h
}

// header is a generic record's change that makes a page valid. It leaves no free
// space, which those records would zero.
var header = []byte{12, 0, 8, 0, 0x00, 0x20, 0x00, 0x20, 0x00, 0x20, 0x04, 0x20}

// reference is a block reference to encode.
type reference struct {
	effect.ForkID
	block       page.Number
	init        bool
	image, data []byte
}

func (h *history) noise(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(h.Uint32())
	}
	return b
}

func (h *history) edit(id effect.ForkID, block page.Number, size int) reference {
	data := le.AppendUint16(le.AppendUint16(nil, uint16(page.HeaderSize+h.IntN(4000))), uint16(size))
	return reference{ForkID: id, block: block, data: append(data, h.noise(size)...)}
}

func (h *history) initialise(id effect.ForkID, block page.Number) reference {
	ref := h.edit(id, block, 20)
	ref.init, ref.data = true, append(ref.data, header...)
	return ref
}

func (h *history) image(id effect.ForkID, block page.Number) reference {
	return reference{ForkID: id, block: block, image: slices.Concat(make([]byte, 12), header[4:], make([]byte, 4), h.noise(100))}
}

func encode(manager wal.Rmgr, main []byte, refs []reference) []byte {
	raw, payload := make([]byte, 24), []byte(nil)
	raw[17] = byte(manager)
	for i, ref := range refs {
		flags := byte(ref.Fork) | 0x20
		if ref.init {
			flags |= 0x40
		} else if ref.image != nil {
			flags ^= 0x30
		}
		raw = le.AppendUint16(append(raw, byte(i), flags), uint16(len(ref.data)))
		if n := uint16(len(ref.image)); n > 0 {
			raw = append(le.AppendUint16(le.AppendUint16(raw, n), n), 0x03) // to be applied, and the rest is a hole
		}
		raw, _ = binary.Append(raw, le, []wal.OID{ref.Relation.Tablespace, ref.Relation.Database, ref.Relation.File, wal.OID(ref.block)})
		payload = slices.Concat(payload, ref.image, ref.data)
	}
	raw = slices.Concat(raw, []byte{255, byte(len(main))}, payload, main)
	le.PutUint32(raw, uint32(len(raw)))
	return raw
}

// record spaces records out, so that few of them fill many rounds.
func (h *history) record(manager wal.Rmgr, main []byte, refs ...reference) *wal.Record {
	raw := encode(manager, main, refs)
	rec := &wal.Record{Version: 18, LSN: h.end, End: h.end + wal.LSN(len(raw)+h.IntN(8000))}
	must(h.t, rec.Decode(raw))
	h.end = rec.End
	return rec
}

func (h *history) log(manager wal.Rmgr, main []byte, refs ...reference) {
	rec := h.record(manager, main, refs...)
	h.steps = append(h.steps, step{record: rec})
	clears, err := effect.AppendClears(nil, rec)
	must(h.t, err)
	for _, c := range clears {
		c.Apply(h.reach(effect.ForkID{Relation: c.Relation, Fork: wal.VisibilityFork}, vm.PageOf(c.Block)))
	}
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		_, err := rmgr.Apply(&h.env, rec, blk, h.reach(effect.ForkOf(blk), blk.Number))
		must(h.t, err)
	}
}

func (h *history) reach(id effect.ForkID, block page.Number) *page.Page {
	h.want.resize(h.want.Locate(id, 0), int(max(h.want.length(id), block+1))*page.Size)
	return h.want.page(id, block)
}

func (h *history) change(e effect.Effect) {
	h.steps = append(h.steps, step{change: e})
	switch path, size := h.want.Locate(e.ForkID, 0), h.want.length(e.ForkID); e.Kind {
	case effect.Create:
		h.want.resize(path, int(size)*page.Size)
	case effect.Truncate:
		if e.Fork == wal.VisibilityFork && e.Keep > 0 && size > 0 {
			vm.ClearFrom(h.want.page(e.ForkID, 0), e.HeapBlocks)
		}
		if e.Keep < size {
			h.want.resize(path, int(e.Keep)*page.Size)
		}
	default:
		must(h.t, h.want.Apply(h.t.Context(), e))
	}
}

// touch picks a change to some page of a fork, most often to one of the first.
func (h *history) touch(id effect.ForkID) reference {
	size := h.want.length(id)
	block := page.Number(h.IntN(1 + h.IntN(int(size)+3)))
	switch odds := h.IntN(20); {
	case odds == 0:
		return h.image(id, block)
	case odds == 1 || block >= size || h.want.page(id, block).IsNew():
		return h.initialise(id, block)
	case odds == 2:
		return h.edit(id, block, 1000)
	}
	return h.edit(id, block, 1+h.IntN(100))
}

func (h *history) play(count int) {
	for range count {
		n := h.IntN(relations)
		main, visibility := forkID(n, wal.MainFork), forkID(n, wal.VisibilityFork)
		switch odds := h.IntN(1000); {
		case odds < 2:
			for fork := wal.MainFork; fork <= wal.InitFork; fork++ {
				h.change(effect.Effect{Kind: effect.Drop, ForkID: forkID(n, fork)})
			}
		case odds < 8:
			blocks := page.Number(h.IntN(100))
			h.change(effect.Effect{Kind: effect.Create, ForkID: main})
			h.change(effect.Effect{Kind: effect.Truncate, ForkID: visibility, Keep: min(blocks, 1), HeapBlocks: blocks})
			h.change(effect.Effect{Kind: effect.Truncate, ForkID: main, Keep: blocks, HeapBlocks: blocks})
		case odds < 9:
			kind := []effect.Kind{effect.CopyDatabase, effect.DropDatabase}[h.IntN(2)]
			h.change(effect.Effect{Kind: kind, ForkID: forkID(relations-1, 0), From: forkID(0, 0).Relation})
		case odds < 20:
			h.log(wal.Generic, nil, h.image(visibility, 0))
		case odds < 60:
			h.log(wal.Heap, []byte{1, 0, 1}, h.image(main, page.Number(h.IntN(100)))) // an insert that clears visibility bits
		case odds < 200:
			h.log(wal.Generic, nil, h.touch(main), h.touch(forkID((n+1)%relations, wal.MainFork)))
		default:
			h.log(wal.Generic, nil, h.touch(main))
		}
	}
}

// load fills pages in order, and now and then returns to one that may be being written.
func (h *history) load(id effect.ForkID, pages page.Number) {
	for block := range pages {
		if h.log(wal.Generic, nil, h.initialise(id, block)); block%16 == 0 {
			h.log(wal.Generic, nil, h.edit(id, page.Number(h.IntN(int(block)+1)), 10))
		}
	}
}

// seal gives the naive result its checksums.
func (h *history) seal() {
	for _, data := range h.want.files {
		for block := range len(data) / page.Size {
			if p := (*page.Page)(data[block*page.Size:]); !p.IsNew() {
				p.SetChecksum(page.Number(block))
			}
		}
	}
}

// replay returns the error of Missing, and fails on any other. With gathers, the records
// that allow it reach the store as Changes.
func replay(t testing.TB, cfg Config, steps []step, gathers bool) error {
	s, err := New(cfg)
	must(t, err)
	defer func() { must(t, s.Close()) }()
	var changes Changes
	for _, step := range steps {
		switch from := changes.Len(); {
		case step.record == nil:
			must(t, s.Change(t.Context(), step.change))
		case gathers && changes.Append(step.record):
			must(t, s.AddChanges(t.Context(), &changes, from, changes.Len(), step.record.End))
		default:
			must(t, s.Add(t.Context(), step.record))
		}
	}
	must(t, s.Flush(t.Context()))
	return s.Missing()
}

func TestSameAsSerialReplay(t *testing.T) {
	first := pgtest.Seed(t)
	for seed := first; seed < first+3; seed++ {
		h := newHistory(t, seed)
		for range 2 * maxPending / 2000 { // a hot page that has no image
			h.log(wal.Generic, nil, h.edit(forkID(0, wal.MainFork), 19, 2000))
		}
		if h.play(2000); seed == first {
			h.load(forkID(12, wal.MainFork), 3000)
		}
		h.play(2000)
		h.seal()
		for _, c := range []struct{ megabytes, jobs, spill int }{
			{1, 1, 0}, {1, 64, 0}, {3, 2, 0}, {64, 1, 0}, {64, 5, 0}, {64, 64, 0}, {1, 1, 2}, {1, 64, 100}, {2, 3, 100},
		} {
			t.Run(fmt.Sprintf("seed %d in %d MB with %d workers and %d MB to spill", seed, c.megabytes, c.jobs, c.spill), func(t *testing.T) {
				got, spill := h.base.clone(), &memorySpill{limit: int64(c.spill) << 20}
				cfg := got.config(int64(c.megabytes)<<20, c.jobs)
				cfg.Spill = spill
				if must(t, replay(t, cfg, h.steps, c.jobs > 2)); (spill.merges > 0) != (c.spill > 0) {
					t.Errorf("%d flushes had spilled pages", spill.merges)
				}
				if list := differences(got, h.want, exact); len(list) > 0 {
					t.Error(strings.Join(list, "\n"))
				}
			})
		}
	}
}

func TestReadsOnlyWhatItNeeds(t *testing.T) {
	h, id := newHistory(t, 0), forkID(0, wal.MainFork)
	for block := range page.Number(4) {
		h.log(wal.Generic, nil, h.edit(id, block, 10))
		h.log(wal.Generic, nil, h.edit(id, block, 10))
	}
	h.log(wal.Generic, nil, h.image(id, 0), h.initialise(id, 1))
	h.change(effect.Effect{Kind: effect.Truncate, ForkID: id, Keep: 3})
	if must(t, replay(t, h.base.config(MinMemory, 1), h.steps, false)); h.base.reads != 1 {
		t.Errorf("read %d pages, and only block 2 is needed", h.base.reads)
	}
}

// scatter gives every other page of a fork an image and a change, several times over.
func (h *history) scatter(id effect.ForkID, pages, times int) {
	for range times {
		for _, n := range h.Perm(pages) {
			h.log(wal.Generic, nil, h.image(id, page.Number(2*n)))
			h.log(wal.Generic, nil, h.edit(id, page.Number(2*n), 10))
		}
	}
}

func TestSpilledPagesAreWrittenOnce(t *testing.T) {
	h := newHistory(t, 0)
	h.scatter(forkID(0, wal.MainFork), 2048, 3)
	h.seal()
	cfg := h.base.config(8<<20, 2)
	cfg.Spill = &memorySpill{limit: 1 << 30}
	must(t, replay(t, cfg, h.steps, false))
	if list := differences(h.base, h.want, exact); len(list) > 0 || h.base.writes != 2048 {
		t.Errorf("wrote 2048 pages %d times, with these differences: %q", h.base.writes, list)
	}
}

func TestDamagedSpill(t *testing.T) {
	h := newHistory(t, 0)
	h.scatter(forkID(0, wal.MainFork), 200, 1)
	cfg := h.base.config(MinMemory, 2)
	cfg.Spill = &memorySpill{limit: 1 << 30, flip: true}
	s, err := New(cfg)
	must(t, err)
	defer s.Close()
	for _, step := range h.steps {
		must(t, s.Add(t.Context(), step.record))
	}
	if err := s.Flush(t.Context()); !errors.Is(err, errSpillDamaged) {
		t.Errorf("got %v", err)
	}
}

func TestMissingPage(t *testing.T) {
	h, id := newHistory(t, 0), forkID(0, wal.MainFork)
	edit := step{record: h.record(wal.Generic, nil, h.edit(id, 500, 10))}
	for keep, excused := range map[page.Number]bool{500: true, 501: false} {
		cut := step{change: effect.Effect{Kind: effect.Truncate, ForkID: id, Keep: keep}}
		err := replay(t, h.base.config(MinMemory, 1), []step{edit, cut}, false)
		if missing, ok := errors.AsType[*PageError](err); ok == excused || ok && missing.Block != 500 {
			t.Errorf("after a truncation to %d pages: %v", keep, err)
		}
	}
}

func BenchmarkStore(b *testing.B) {
	h := newHistory(b, 0)
	h.play(100_000)
	for _, megabytes := range []int64{2, 64} {
		b.Run(fmt.Sprintf("%d MB", megabytes), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				b.StopTimer()
				files := h.base.clone()
				b.StartTimer()
				must(b, replay(b, files.config(megabytes<<20, 2), h.steps, false))
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(h.steps)), "ns/record")
		})
	}
}

// BenchmarkDecode is what each record costs before the store sees it, and again if it is stored.
func BenchmarkDecode(b *testing.B) {
	h, rec := newHistory(b, 0), &wal.Record{Version: 18}
	h.play(1000)
	steps := slices.DeleteFunc(h.steps, func(s step) bool { return s.record == nil })
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		must(b, rec.Decode(steps[i%len(steps)].record.Raw))
	}
}

func TestSpillsOfARestore(t *testing.T) {
	h := newHistory(t, pgtest.Seed(t))
	h.play(3000)
	h.seal()
	var spilled [2]int
	for i, base := range []Base{nil, emptyBase{}} {
		got, spill := h.base.clone(), &memorySpill{limit: 1 << 30}
		cfg := got.config(MinMemory, 3)
		cfg.Spill, cfg.Base = spill, base
		must(t, replay(t, cfg, h.steps, true))
		if list := differences(got, h.want, exact); len(list) > 0 {
			t.Error(strings.Join(list, "\n"))
		}
		spilled[i] = spill.written
	}
	if spilled[1] == 0 || spilled[1] >= spilled[0] {
		t.Errorf("a recovery spilled %d bytes, and a restore %d", spilled[0], spilled[1])
	}
}
