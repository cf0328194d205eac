package scan

import (
	"errors"
	"math"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// entry is an index entry in a batch, and what has become of it.
type entry struct {
	id    tuple.ID
	part  uint32
	start uint32 // of its tuple in the batch's memory, or of its error in failures
	size  uint16
	state entryState
}

type entryState uint8

const (
	inHeap    entryState = iota // its page has yet to be read
	invisible                   // no version of the row is
	fetched                     // the visible version has been copied
	inIndex                     // its page is all visible, and the index tuple has been copied
	failed
)

const (
	// A batch has at most 1<<entryBits entries.
	entryBits = 20
	// entryCost is the memory that an entry takes besides its tuple.
	entryCost = 20 + 2*8
	// firstBatch is small so that output starts at once, and usualBatch large
	// enough to keep many reads in flight.
	firstBatch = 1 << 10
	usualBatch = 1 << 15
	// A cachedBatch stays in the processor's cache, and shares the work out evenly.
	cachedBatch = 1 << 12
)

// pacer chooses the size of the next batch from what the last ones met. It
// doubles up to usualBatch, and beyond that for as long as the pages are
// scattered: only then does a larger batch save reads. It stays at cachedBatch while
// nothing is waited for and each page gives several rows.
type pacer struct{ size atomic.Int64 }

func (p *pacer) next() int { return int(max(p.size.Load(), 1)) }

// learn takes note that entries took bytes of tuples, from pages in runs of
// consecutive blocks, when memory was allowed.
func (p *pacer) learn(entries, bytes, pages, runs, memory int, waited bool) {
	size := 2 * entries
	if scattered := runs*8 > pages; !scattered {
		size = min(size, usualBatch)
	}
	if !waited && entries <= cachedBatch && entries >= 4*pages {
		size = min(size, cachedBatch)
	}
	fits := memory * 7 / 8 / (entryCost + bytes/entries)
	p.size.Store(int64(min(size, fits, 1<<entryBits)))
}

// indexReader reads batches of an indexScan's entries.
type indexReader struct {
	*worker
	scan   *indexScan
	memory int // for one batch

	entries  []entry
	arena    *aio.Arena // holds the next two, which never outgrow it
	keys     []byte     // index tuples
	tuples   []byte     // heap tuples
	failures []error
	ending   error // what cut the batch short

	// order has the entries that need the heap, sorted by page. Each is the
	// page's number, counted through all parts, and then the entry's.
	order, spare []uint64
	unnamed      []uint64 // the tail of order whose pages the stream has not been given
	pages, runs  int

	stream     *readstream.Stream[int] // with each page, how many entries it has
	streamPart uint32
	reads      readstream.Stats
}

// batchMemory is what one worker's batch may take.
func (r *run) batchMemory() int { return int(r.cluster.options.Memory) * 3 / 8 / r.workers }

func (s *indexScan) newReader(w *worker) (unitReader, error) {
	memory := s.run.batchMemory()
	arena, err := aio.NewArena(memory + memory/2 + page.Size)
	if err != nil {
		return nil, err
	}
	return &indexReader{
		worker: w, scan: s, memory: memory,
		arena: arena, tuples: arena.Bytes()[:0:memory], keys: arena.Bytes()[memory:memory],
	}, nil
}

func (w *indexReader) take() bool {
	s := w.scan
	size := int(min(int64(s.pacer.next()), w.limit)) // a limit asks for no more entries than it could use
	w.entries, w.keys, w.ending = slices.Grow(w.entries[:0], size), w.keys[:0], nil
	for !s.ended && len(w.entries) < size && len(w.keys) < w.memory/2 {
		src, err := s.next()
		if src == nil {
			s.ended, w.ending = true, err
			break
		}
		e := entry{id: src.id, part: uint32(src.number)}
		if s.allVisible(src) {
			e.state, e.start, e.size = inIndex, uint32(len(w.keys)), uint16(len(src.key))
			w.keys = append(w.keys, src.key...)
		}
		w.entries = append(w.entries, e)
	}
	return len(w.entries) > 0 || w.ending != nil
}

func (w *indexReader) work() error {
	if err := w.resolve(w.entries); err != nil {
		return err
	}
	return w.ending
}

// errOverflow means that a batch's rows are larger than earlier ones were.
var errOverflow = errors.New("the batch does not fit in memory")

// resolve fetches and prints entries, in halves if their tuples do not fit.
func (w *indexReader) resolve(entries []entry) error {
	if len(entries) == 0 {
		return nil
	}
	w.tuples, w.failures, w.pages, w.runs = w.tuples[:0], w.failures[:0], 0, 0
	w.sort(entries)
	waits := w.waits()
	err := w.fetch(entries)
	if err == errOverflow {
		w.stream.Reset()
		if err = w.resolve(entries[:len(entries)/2]); err != nil {
			return err
		}
		return w.resolve(entries[len(entries)/2:])
	} else if err != nil {
		return err
	}
	w.scan.pacer.learn(len(entries), len(w.tuples)+len(w.keys)*len(entries)/len(w.entries), w.pages, w.runs, w.memory, w.waits() > waits)
	w.progress += int64(w.pages)
	return w.printAll(entries)
}

// waits counts the times that the reader has waited for the table's pages.
func (w *indexReader) waits() int64 {
	if w.stream == nil {
		return w.reads.Waits
	}
	return w.reads.Waits + w.stream.Stats().Waits
}

// sort fills w.order.
func (w *indexReader) sort(entries []entry) {
	w.order = slices.Grow(w.order[:0], len(entries))
	least, most := uint64(math.MaxUint64), uint64(0)
	for i := range entries {
		e, p := &entries[i], w.parts[entries[i].part]
		if bufpool.Block(e.id.Block) >= p.heap.blocks {
			w.fail(e, p.heap.pageDamage(e.id.Block, errors.New("the index has an entry for it, but the table ends before it")))
		} else if e.state != inIndex {
			number := uint64(p.base) + uint64(e.id.Block)
			w.order = append(w.order, number<<entryBits|uint64(i))
			least, most = min(least, number), max(most, number)
		}
	}
	w.order, w.spare = sortByPage(w.order, w.spare, least, most)
}

// sortByPage sorts keys whose pages are numbered from least to most. It returns
// them in one of the two slices, and the other for the next call's spare.
func sortByPage(keys, spare []uint64, least, most uint64) (sorted, unused []uint64) {
	if len(keys) < 256 {
		slices.Sort(keys)
		return keys, spare
	}
	// A radix sort, on as many digits as the pages' numbers differ in.
	const digitBits = 11
	spare = slices.Grow(spare[:0], len(keys))[:len(keys)]
	for shift := 0; shift < bits.Len64(most-least); shift += digitBits {
		digit := func(key uint64) uint64 { return (key>>entryBits - least) >> shift % (1 << digitBits) }
		var starts [1<<digitBits + 1]uint32
		for _, key := range keys {
			starts[digit(key)+1]++
		}
		for i := range 1 << digitBits {
			starts[i+1] += starts[i]
		}
		for _, key := range keys {
			d := digit(key)
			spare[starts[d]] = key
			starts[d]++
		}
		keys, spare = spare, keys
	}
	return keys, spare
}

func (w *indexReader) fail(e *entry, err error) {
	if len(w.failures) == 0 || w.failures[len(w.failures)-1] != err {
		w.failures = append(w.failures, err)
	}
	e.state, e.start = failed, uint32(len(w.failures)-1)
}

// source names the next page of the stream's part.
func (w *indexReader) source() (block readstream.Block, entries int, ok bool) {
	if len(w.unnamed) == 0 {
		return 0, 0, false
	}
	number, p := w.unnamed[0]>>entryBits, w.parts[w.streamPart]
	if block = readstream.Block(int64(number) - p.base); block >= p.heap.blocks {
		return 0, 0, false
	}
	for entries < len(w.unnamed) && w.unnamed[entries]>>entryBits == number {
		entries++
	}
	w.unnamed = w.unnamed[entries:]
	return block, entries, true
}

// fetch reads each page of w.order once, and copies the rows that entries lead to.
func (w *indexReader) fetch(entries []entry) error {
	w.unnamed = w.order
	for rest, last := w.order, readstream.Block(-2); len(rest) > 0; {
		if part := entries[rest[0]%(1<<entryBits)].part; w.stream == nil || part != w.streamPart {
			w.closeStream()
			heap := w.parts[part].heap
			// Later batches find their pages in the pool only if it holds a good part of the table.
			options := readstream.Options{MaxPins: w.pins(), Expect: readstream.Everything, Once: int(heap.blocks) > 4*w.cluster.pool.Pages()}
			w.stream, w.streamPart = readstream.New(w.ctx, heap.file, w.source, options), part
		}
		w.stream.Resume()
		heap := w.parts[w.streamPart].heap
		item, err := w.stream.Next()
		p, err := heap.heapPage(item.Block, item.Buffer, err)
		if _, damage := err.(*DamageError); err != nil && !damage {
			return err
		}
		for _, key := range rest[:item.Data] {
			if e := &entries[key%(1<<entryBits)]; err != nil {
				w.fail(e, err)
			} else if !w.copyRow(heap, p, e) {
				return errOverflow
			}
		}
		if w.pages++; item.Block != last+1 {
			w.runs++
		}
		rest, last = rest[item.Data:], item.Block
	}
	return nil
}

// copyRow finds an entry's row on its page, and reports whether there was room for it.
func (w *indexReader) copyRow(heap *fork, p *page.Page, e *entry) bool {
	t, slot, err := followChain(p, e.id.Slot, w.outcomes)
	switch {
	case err != nil:
		w.fail(e, heap.damage(tuple.ID{Block: e.id.Block, Slot: slot}, err))
	case t == nil:
		e.state = invisible
	case w.request.Count && w.request.Loss == nil:
		e.state, e.start, e.size = fetched, 0, 0
	case len(w.tuples)+len(t) > w.memory:
		return false
	default:
		e.state, e.start, e.size = fetched, uint32(len(w.tuples)), uint16(len(t))
		w.tuples = append(w.tuples, t...)
	}
	return true
}

func (w *indexReader) printAll(entries []entry) error {
	for i := range entries {
		var err error
		switch e := &entries[i]; e.state {
		case fetched:
			err = w.printHeap(w.parts[e.part], e.id, w.tuples[e.start:][:e.size])
		case inIndex:
			err = w.printIndex(w.parts[e.part], e.id, w.keys[e.start:][:e.size])
		case failed:
			err = w.failures[e.start]
		}
		if err != nil {
			if err = w.check(err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *indexReader) closeStream() {
	if w.stream != nil {
		w.stream.Close()
		w.reads.Add(w.stream.Stats())
		w.stream = nil
	}
}

func (w *indexReader) close() readstream.Stats {
	w.closeStream()
	w.arena.Close()
	return w.reads
}
