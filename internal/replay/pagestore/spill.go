package pagestore

import (
	"cmp"
	"context"
	"hash/crc32"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/stage"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// A full store holds pages from all over the cluster, and will need most of them again.
// In place they would cost an I/O each, and as many again each time that it fills. So it
// spills them: compressed, in file order and in large writes. The flush then makes each
// stretch of a fork from all of its spills, and writes it once.
//
// A spill is a row of extents. Each is a row of units, which are about one page:
//
//	| page in the stretch | 1 if it has an image | length | image | stored records |
const (
	unitHeader = 8
	// The lengths from which a page's records begin another unit, and units another extent.
	unitBytes   = 32 << 10
	extentBytes = 256 << 10

	maxStretchPages = 512
	// cheapWrites is how many writes may put a stretch's pages in place before a spill is cheaper.
	cheapWrites = 2

	// What the index of spills is charged for a page of a stretch, and for an extent.
	markCost, extentCost = 6, 48
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A mark says which spills count for a page: none if it is 0, or else all from one on.
type mark uint16

const (
	markSpill   mark = 1<<14 - 1
	markImage   mark = 1 << 14 // that spill has an image, so the page is not read
	markTracked mark = 1 << 15 // see tracksFreeSpace
)

// stretch is some consecutive pages of a fork, of which some have been spilled.
type stretch struct {
	marks   []mark
	extents []extent // oldest first
}

// extent is some consecutive units of one stretch.
type extent struct {
	offset      int64
	length, sum uint32
	spill       mark
}

// spills is what the store has spilled since its last flush.
type spills struct {
	ofUnits, ofExtents compression

	stretchPages page.Number
	count        mark
	bytes        atomic.Int64
	cost         atomic.Int64 // of the stretches, in memory
	budget       int64
}

// stretchPagesFor leaves room for eight stretches in the arena, and lets none cross a segment's end.
func stretchPagesFor(a *arena, segmentPages uint32) page.Number {
	n := page.Number(maxStretchPages)
	for n > 1 && (int(n)*8*page.Size > len(a.bytes) || segmentPages%uint32(n) != 0) {
		n /= 2
	}
	return n
}

// spilled reports whether a page's state is in the spills.
func (s *Store) spilled(f *fork, block page.Number) bool {
	st := f.stretches[block/s.spills.stretchPages]
	return st != nil && st.marks[block%s.spills.stretchPages] != 0
}

// maySpill reports whether there is room for another spill, and for the last one after it.
func (s *Store) maySpill() bool {
	sp := &s.spills
	return s.cfg.Spill != nil && sp.count < markSpill-1 && sp.cost.Load() < sp.budget &&
		3*s.forks.len()*forkCost < len(s.entries) &&
		s.cfg.Spill.Fits(sp.bytes.Load(), 2*int64(len(s.arena.bytes)))
}

// forgetSpilled follows a truncation.
func (s *Store) forgetSpilled(f *fork, from page.Number) {
	for number, st := range f.stretches {
		if first := number * s.spills.stretchPages; first >= from {
			delete(f.stretches, number)
		} else if from-first < s.spills.stretchPages {
			clear(st.marks[from-first:])
		}
	}
}

// part is the pages of one stretch that one spill takes.
type part struct {
	*stretch
	keys []uint64 // as in Store.order
}

// spill takes the main forks' pages out of the store, but for those that are cheap to write.
func (s *Store) spill(ctx context.Context, forks []*fork) error {
	var parts []part
	s.order = s.order[:0]
	for _, f := range forks {
		if first := len(s.order); f.key.Fork == wal.MainFork {
			s.appendDirty(f)
			parts = s.appendParts(parts, f, s.order[first:])
		}
	}
	if len(parts) == 0 {
		return nil
	}
	s.spills.count++
	var next atomic.Int64
	writers, ctx := errgroup.WithContext(ctx)
	for range min(s.cfg.Jobs+2, cap(s.flushers.buffers)) {
		writers.Go(func() (err error) {
			stage.Write.Enter()
			buffer := <-s.flushers.buffers
			defer func() { s.flushers.buffers <- buffer }()
			w := spillWriter{Store: s, ctx: ctx, buffer: buffer, out: buffer[:0]}
			for i := int(next.Add(1)); i <= len(parts) && err == nil; i = int(next.Add(1)) {
				err = w.add(parts[i-1])
			}
			return cmp.Or(err, w.write())
		})
	}
	return writers.Wait()
}

func (s *Store) appendParts(parts []part, f *fork, keys []uint64) []part {
	size := s.spills.stretchPages
	for len(keys) > 0 {
		first, n, writes := blockOf(keys[0]), 1, 1
		for ; n < len(keys) && blockOf(keys[n])/size == first/size; n++ {
			if blockOf(keys[n]) != blockOf(keys[n-1])+1 {
				writes++
			}
		}
		st := f.stretches[first/size]
		if st == nil && (writes > cheapWrites || s.inBase(f, first)) {
			if st = (&stretch{marks: make([]mark, size)}); f.stretches == nil {
				f.stretches = map[page.Number]*stretch{}
			}
			f.stretches[first/size] = st
			s.spills.cost.Add(int64(size) * markCost)
		}
		if st != nil {
			parts = append(parts, part{st, keys[:n]})
		}
		keys = keys[n:]
	}
	return parts
}

// A spillWriter gathers units, and writes them when its buffer is full. It has its
// stretches, and their entries, to itself.
type spillWriter struct {
	*Store
	ctx                      context.Context
	buffer, out              []byte
	plain, units             []byte // of the next unit, and of the next extent
	packedUnit, packedExtent []byte
	placed                   []placed // in out
}

type placed struct {
	*stretch
	from, to int
}

func (w *spillWriter) add(p part) error {
	for _, key := range p.keys {
		e := &w.entries[int32(key)]
		n := e.block % w.spills.stretchPages
		m := &p.marks[n]
		if e.frame != noFrame {
			*m = *m&markTracked | markImage | w.spills.count
		} else if *m == 0 {
			*m = w.spills.count
		}
		if e.flags&tracksFreeSpace != 0 {
			*m |= markTracked
		}
		if err := w.addPage(p.stretch, n, e); err != nil {
			return err
		}
		e.flags &^= dirty
	}
	return w.endExtent(p.stretch)
}

func (w *spillWriter) addPage(st *stretch, n page.Number, e *entry) (err error) {
	if e.frame != noFrame {
		w.plain = append(append(w.plain[:0], w.arena.page(e.frame)[:]...), w.arena.deferred(e.frame)[:e.deferred]...)
		return w.addUnit(st, n, 1)
	}
	for next := e.pending.first; next != 0 && err == nil; {
		for w.plain = w.plain[:0]; next != 0 && len(w.plain) < unitBytes; {
			var record []byte
			record, next = w.arena.follow(next)
			w.plain = append(w.plain, record...)
		}
		err = w.addUnit(st, n, 0)
	}
	return err
}

func (w *spillWriter) addUnit(st *stretch, n page.Number, images uint16) error {
	w.packedUnit = w.spills.ofUnits.pack(w.packedUnit[:cap(w.packedUnit)], w.plain)
	w.units = le.AppendUint32(le.AppendUint16(le.AppendUint16(w.units, uint16(n)), images), uint32(len(w.packedUnit)))
	if w.units = append(w.units, w.packedUnit...); len(w.units) < min(extentBytes, len(w.buffer)-2*unitBytes) {
		return nil
	}
	return w.endExtent(st)
}

func (w *spillWriter) endExtent(st *stretch) error {
	if len(w.units) == 0 {
		return nil
	}
	w.packedExtent, w.units = w.spills.ofExtents.pack(w.packedExtent, w.units), w.units[:0]
	if len(w.out)+len(w.packedExtent) > len(w.buffer) {
		if err := w.write(); err != nil {
			return err
		}
	}
	w.placed = append(w.placed, placed{st, len(w.out), len(w.out) + len(w.packedExtent)})
	w.out = append(w.out, w.packedExtent...)
	return nil
}

func (w *spillWriter) write() error {
	if len(w.out) == 0 {
		return nil
	}
	out := append(w.out, make([]byte, -len(w.out)&(aio.Alignment-1))...)
	offset := w.spills.bytes.Add(int64(len(out))) - int64(len(out))
	for _, p := range w.placed {
		p.extents = append(p.extents, extent{offset + int64(p.from), uint32(p.to - p.from), crc32.Checksum(out[p.from:p.to], castagnoli), w.spills.count})
	}
	w.spills.cost.Add(int64(len(w.placed)) * extentCost)
	w.out, w.placed = w.buffer[:0], w.placed[:0]
	return w.cfg.Spill.WriteAt(w.ctx, out, offset)
}
