package scan

import (
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/readstream"
)

// tableScan deals out the pages of each part in stored order.
type tableScan struct {
	parts []*part // those with pages left
	next  bufpool.Block
}

func newTableScan(r *run) *tableScan { return &tableScan{parts: r.parts} }

type tableReader struct {
	*worker
	scan *tableScan

	part      *part
	next, end bufpool.Block
	stream    *readstream.Stream[struct{}] // kept from unit to unit, with its distance
	reads     readstream.Stats
}

func (s *tableScan) newReader(w *worker) (unitReader, error) {
	return &tableReader{worker: w, scan: s}, nil
}

func (w *tableReader) take() bool {
	s := w.scan
	for len(s.parts) > 0 && s.next == s.parts[0].heap.blocks {
		s.parts, s.next = s.parts[1:], 0
	}
	if len(s.parts) == 0 {
		return false
	}
	if w.part != s.parts[0] {
		w.closeStream()
		w.part = s.parts[0]
	}
	w.next, w.end = s.next, min(s.next+w.unitBlocks(), w.part.heap.blocks)
	s.next = w.end
	return true
}

// unitBlocks is how many pages should give about half the output that a worker
// may hold. A worker that is alone holds none back.
func (w *tableReader) unitBlocks() bufpool.Block {
	heap := w.part.heap.blocks
	if w.workers == 1 {
		return heap
	}
	blocks := bufpool.Block(w.held / 2 / w.cluster.pool.PageSize())
	if toast := w.part.toast; toast != nil {
		blocks = blocks * heap / (heap + toast.blocks)
	}
	if combine := bufpool.Block(w.cluster.options.Engine.CombineLimit() / w.cluster.pool.PageSize()); blocks > combine {
		blocks -= blocks % combine
	}
	return max(blocks, 1)
}

func (w *tableReader) source() (readstream.Block, struct{}, bool) {
	if w.next == w.end {
		return 0, struct{}{}, false
	}
	w.next++
	w.progress++
	return w.next - 1, struct{}{}, true
}

func (w *tableReader) work() error {
	if w.stream == nil {
		options := readstream.Options{MaxPins: w.pins(), Once: true}
		if w.request.Limit == nil {
			options.Expect = readstream.Everything
		}
		w.stream = readstream.New(w.ctx, w.part.heap.file, w.source, options)
	}
	w.stream.Resume()
	visit := func(id tuple.ID, t tuple.Heap) error { return w.printHeap(w.part, id, t) }
	return w.part.heap.walk(w.stream, w.outcomes, visit, w.check)
}

func (w *tableReader) closeStream() {
	if w.stream != nil {
		w.stream.Close()
		w.reads.Add(w.stream.Stats())
		w.stream = nil
	}
}

func (w *tableReader) close() readstream.Stats {
	w.closeStream()
	return w.reads
}
