package scan

import (
	"container/heap"
	"errors"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// indexScan returns the entries of the parts' indexes in one order.
type indexScan struct {
	run     *run
	sources []*source
	// queue has the sources with entries left, as a heap if there are several.
	queue   []*source
	started bool
	err     error // from comparing two entries
	ended   bool

	pacer    pacer
	mapReads readstream.Stats
}

// source is the cursor on one part's index.
type source struct {
	cursor
	part    *part
	number  int
	passes  []keyRange // after the cursor's own
	values  [][]byte   // the current entry's key columns, when merging; nil for a null
	scratch [][]byte

	mapPage  *page.Page // a copy of one page of the visibility map
	mapBlock page.Number
}

func newIndexScan(r *run) (*indexScan, error) {
	s := &indexScan{run: r}
	s.pacer.size.Store(int64(min(firstBatch, r.batchMemory()/page.Size)))
	ahead := readstream.Options{Once: true}
	// A stream keeps its file open for as long as it is ahead.
	if pins := r.cluster.pool.Pages() / 8 / max(len(r.parts), 1); pins >= 4 && len(r.parts) <= machine.OpenFiles()/8 {
		ahead.MaxPins = pins
	}
	if r.request.Limit == nil {
		ahead.Expect = readstream.Everything
	}
	for i, p := range r.parts {
		src := &source{part: p, number: i, values: make([][]byte, len(r.keys)), scratch: make([][]byte, len(r.keys))}
		src.tree, src.ahead = tree{ctx: r.ctx, fork: p.index, backward: r.request.Backward != p.reversed}, ahead
		if src.passes = slices.Clone(p.passes); r.request.Backward {
			slices.Reverse(src.passes)
		}
		s.sources = append(s.sources, src)
		if err := src.nextPass(); err != nil {
			return s, indexError(err)
		}
	}
	return s, nil
}

func (src *source) nextPass() error {
	src.close()
	src.keys, src.passes = src.passes[0], src.passes[1:]
	return src.seek()
}

// next is the cursor's, through all the passes.
func (src *source) next() (bool, error) {
	for {
		if ok, err := src.cursor.next(); ok || err != nil || len(src.passes) == 0 {
			return ok, err
		} else if err := src.nextPass(); err != nil {
			return false, err
		}
	}
}

func indexError(err error) error {
	if d, ok := errors.AsType[*DamageError](err); ok {
		return fmt.Errorf("%w: %v", ErrIndexDamaged, d)
	}
	return err
}

// next returns the source that stands on the next entry, or nil at the end.
func (s *indexScan) next() (*source, error) {
	if len(s.sources) == 1 {
		if ok, err := s.sources[0].next(); !ok {
			return nil, indexError(err)
		}
		return s.sources[0], nil
	}
	if !s.started {
		s.started = true
		for _, src := range s.sources {
			if s.advance(src) {
				heap.Push(s, src)
			}
		}
	} else if s.advance(s.queue[0]) {
		heap.Fix(s, 0)
	} else {
		heap.Pop(s)
	}
	if s.err != nil || len(s.queue) == 0 {
		return nil, indexError(s.err)
	}
	return s.queue[0], nil
}

// advance moves a source on, and decodes its key for merging.
func (s *indexScan) advance(src *source) bool {
	ok, err := src.next()
	if !ok {
		s.fail(err)
		return false
	}
	err = src.key.Split(src.values, src.part.indexRow.layout[:len(src.values)])
	for i := 0; i < len(src.values) && err == nil; i++ {
		if src.values[i] != nil {
			src.values[i], err = s.run.keys[i].typ.Data(src.values[i], &src.scratch[i])
		}
	}
	s.fail(src.fork.pageDamage(src.leaf.block, err))
	return err == nil
}

func (s *indexScan) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// compare orders two sources' entries as the index does, and equal ones by partition.
func (s *indexScan) compare(a, b *source) int {
	for i, key := range s.run.keys {
		switch x, y := a.values[i], b.values[i]; {
		case x == nil && y == nil:
		case x == nil:
			return nullSide(key.Key)
		case y == nil:
			return -nullSide(key.Key)
		default:
			order, err := key.typ.Compare(x, y)
			if s.fail(a.fork.pageDamage(a.leaf.block, err)); order != 0 {
				return order * direction(key.Key)
			}
		}
	}
	return a.number - b.number
}

// The methods of heap.Interface.
func (s *indexScan) Len() int      { return len(s.queue) }
func (s *indexScan) Swap(i, j int) { s.queue[i], s.queue[j] = s.queue[j], s.queue[i] }
func (s *indexScan) Push(x any)    { s.queue = append(s.queue, x.(*source)) }
func (s *indexScan) Pop() any      { s.queue = s.queue[:len(s.queue)-1]; return nil }
func (s *indexScan) Less(i, j int) bool {
	return s.compare(s.queue[i], s.queue[j]) < 0 != s.run.request.Backward
}

// allVisible reports whether the current entry's row can be taken from the
// index. A page of the map that cannot be read says no, as it does to the server.
func (s *indexScan) allVisible(src *source) bool {
	fork, block := src.part.visibility, vm.PageOf(src.id.Block)
	if fork == nil || readstream.Block(block) >= fork.blocks {
		return false
	}
	if src.mapPage == nil || src.mapBlock != block {
		if src.mapBlock = block; src.mapPage == nil {
			src.mapPage = new(page.Page)
		}
		if fork.copyPage(s.run.ctx, src.mapPage, block, &s.mapReads) != nil {
			*src.mapPage = page.Page{}
		}
	}
	return vm.Bits(src.mapPage, src.id.Block)&vm.AllVisible != 0
}

func (s *indexScan) close() {
	for _, src := range s.sources {
		s.run.result.Index.Add(src.close())
	}
	s.run.result.VisibilityMap = s.mapReads
}
