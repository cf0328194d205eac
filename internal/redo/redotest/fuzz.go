package redotest

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// sample is all that a routine looks at, in types that a fuzzer can change.
type sample struct {
	version, manager, info, id uint8
	ids                        uint8 // a bit for each of the first references that the record has
	fork                       uint8
	number                     uint32
	main, data, page           []byte
}

func newSample(rec *wal.Record, blk *wal.Block, p *page.Page) sample {
	s := sample{
		version: uint8(rec.Version), manager: uint8(rec.Rmgr), info: rec.Info, id: blk.ID, fork: uint8(blk.Fork), number: uint32(blk.Number),
		main: bytes.Clone(rec.Data), data: bytes.Clone(blk.Data), page: make([]byte, page.Size),
	}
	if !blk.WillInit {
		copy(s.page, p[:])
	}
	for _, b := range rec.Blocks {
		s.ids |= 1 << b.ID
	}
	return s
}

func (s sample) record() (*wal.Record, *wal.Block) {
	rec := &wal.Record{End: 1 << 40, Version: wal.Version(s.version), Rmgr: wal.Rmgr(s.manager), Info: s.info, Data: slices.Clip(s.main)}
	for id := range max(int(s.id)+1, 8) {
		if id == int(s.id) {
			rec.Blocks = append(rec.Blocks, wal.Block{ID: s.id, Fork: wal.Fork(s.fork), Number: page.Number(s.number), Data: slices.Clip(s.data)})
		} else if s.ids>>id&1 != 0 {
			rec.Blocks = append(rec.Blocks, wal.Block{ID: uint8(id), Number: page.Number(s.number + 1)})
		}
	}
	return rec, rec.Block(s.id)
}

// mutated returns s with a few faults, most of them where lengths and offsets are.
func (s sample) mutated(random *rand.Rand) sample {
	s.main, s.data, s.page = bytes.Clone(s.main), bytes.Clone(s.data), bytes.Clone(s.page)
	for range 1 + random.IntN(3) {
		var target []byte
		switch random.IntN(9) {
		case 0:
			s.main = s.main[:random.IntN(len(s.main)+1)]
		case 1:
			s.data = s.data[:random.IntN(len(s.data)+1)]
		case 2:
			s.info, s.id, s.ids = s.info^uint8(random.IntN(16)<<4), uint8(random.IntN(8)), uint8(random.Uint32())
		case 3:
			s.version = uint8(wal.OldestVersion) + uint8(random.IntN(int(wal.NewestVersion-wal.OldestVersion)+1))
		case 4:
			target = s.main
		case 5:
			target = s.data
		case 6:
			target = s.page[page.Size-16:]
		default:
			target = s.page[12:]
		}
		if len(target) > 0 {
			reach := min(len(target), 1<<(3+random.IntN(11)))
			target[random.IntN(reach)] = []byte{0, 0xff, byte(random.Uint32()), byte(random.Uint32())}[random.IntN(4)]
		}
	}
	return s
}

// Fuzz is the whole of a fuzz target for a routine and its mask. The corpus is
// what a real server logs for the managers in the scenes. Before any fuzzing
// it checks that those records replay without allocating, and that a fixed
// series of corruptions of each does not cause a panic.
func Fuzz(f *testing.F, apply redo.Routine, mask func(*page.Page, page.Number), managers []wal.Rmgr, scenes ...string) {
	const samplesPerKind, mutations = 4, 400
	type kind struct {
		manager  wal.Rmgr
		info, id uint8
		blocks   int
		long     bool
	}
	var samples []sample
	taken := map[kind]int{}
	Replay(f, pgtest.Newest(f), 1, Play(scenes...), func(rec *wal.Record, blk *wal.Block, before *page.Page) {
		k := kind{rec.Rmgr, rec.Info, blk.ID, len(rec.Blocks), len(blk.Data) > 100}
		if taken[k]++; slices.Contains(managers, rec.Rmgr) && taken[k] <= samplesPerKind {
			samples = append(samples, newSample(rec, blk, before))
		}
	})
	if len(samples) == 0 {
		f.Fatalf("the scenes %v log nothing for %v", scenes, managers)
	}

	var env redo.Env
	var p page.Page
	run := func(rec *wal.Record, blk *wal.Block, content []byte) error {
		clear(p[copy(p[:], content):])
		err := apply(&env, rec, blk, &p)
		mask(&p, blk.Number)
		return err
	}
	random := rand.New(rand.NewPCG(1, 2))
	for _, s := range samples {
		rec, blk := s.record()
		if n := testing.AllocsPerRun(3, func() { check(f, run(rec, blk, s.page)) }); n > 0 {
			f.Errorf("%v record %#x allocates %v times for block %d", rec.Rmgr, rec.Info, n, blk.ID)
		}
		for range mutations {
			m := s.mutated(random)
			rec, blk := m.record()
			_ = run(rec, blk, m.page)
		}
		f.Add(s.version, s.manager, s.info, s.id, s.ids, s.fork, s.number, s.main, s.data, s.page)
	}
	f.Fuzz(func(_ *testing.T, version, manager, info, id, ids, fork uint8, number uint32, main, data, content []byte) {
		rec, blk := sample{version, manager, info, id, ids, fork, number, main, data, content}.record()
		_ = run(rec, blk, content)
	})
}
