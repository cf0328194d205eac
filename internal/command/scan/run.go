package scan

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
	"github.com/pgahead/pgahead/wal"
)

// Result says what a run did.
type Result struct {
	Rows         int64
	FromIndex    int64 // rows for which the table was not read
	SkippedPages int64
	SkippedRows  int64 // apart from those on skipped pages
	SkippedParts int64 // partitions or heirs that are lost, or may be
	// OtherLost counts the rows of a Loss that are not of the kind asked for, and Unfollowed
	// those that count as updated because their move to another partition cannot be followed.
	OtherLost, Unfollowed int64

	// What was read, by what it belongs to. Catalog counts from Open on.
	Table, Index, Toast, VisibilityMap, Catalog readstream.Stats
}

// maxWorkers is as many as one writer keeps up with.
const maxWorkers = 8

// run is the state that a plan's workers share.
type run struct {
	*Plan
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers int
	limit   int64 // rows still wanted; with a limit there is one worker

	otherLost, unfollowed atomic.Int64

	taking  sync.Mutex // guards tickets and the source of units
	tickets int64

	mu      sync.Mutex   // guards turned, and the reads in result
	turned  sync.Cond    // turn has moved on, or the run has failed
	turn    atomic.Int64 // the ticket whose worker may use the fields below
	out     io.Writer
	result  Result
	skipped map[pageName]bool
	done    int64 // blocks
	total   int64
}

type pageName struct {
	file  string
	block page.Number
}

// Run writes the rows to w. If it fails, w has the whole rows before the
// failure. The error for damage is a *DamageError, or matches ErrIndexDamaged.
func (p *Plan) Run(ctx context.Context, w io.Writer) (Result, error) {
	r := &run{Plan: p, out: w, workers: p.workerCount(), limit: math.MaxInt64, skipped: map[pageName]bool{}}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)
	r.turned.L = &r.mu
	if p.request.Limit != nil {
		r.limit = *p.request.Limit
	}
	r.result.SkippedParts = p.lacking
	err := r.openParts()
	if err == nil {
		err = r.writeHeader()
	}
	if err == nil && r.limit > 0 {
		err = r.scan()
	}
	r.closeParts()
	// A server that has started explains any failure. Otherwise the first one stands.
	if late := p.cluster.checkUnchanged(); err == nil || errors.Is(late, errChanged) {
		err = late
	}
	r.result.OtherLost, r.result.Unfollowed = r.otherLost.Load(), r.unfollowed.Load()
	r.result.Catalog = p.cluster.catalogReads
	return r.result, err
}

// workerCount is one more than the CPUs, which stay busy while a worker waits for
// its pages or its turn.
func (p *Plan) workerCount() int {
	o := &p.cluster.options
	if p.request.Limit != nil || o.Jobs == 1 {
		return 1
	}
	return min(o.Jobs+1, maxWorkers, max(int(o.Memory>>22), 1))
}

// pins is how many pages one of a worker's two streams may hold.
func (r *run) pins() int { return max(r.cluster.pool.Pages()/4/r.workers, 1) }

func (r *run) scan() error {
	if r.request.Index == "" {
		return r.runWorkers(newTableScan(r).newReader)
	}
	s, err := newIndexScan(r)
	defer s.close()
	if err != nil {
		return err
	}
	return r.runWorkers(s.newReader)
}

func (r *run) writeHeader() error {
	if !r.request.Header || r.request.Count {
		return nil
	}
	var names []string
	for _, c := range r.columns {
		names = append(names, c.name)
	}
	_, err := r.out.Write(r.request.Format.AppendHeader(nil, names))
	return err
}

func (r *run) openParts() (err error) {
	c, blocks := r.cluster, int64(0)
	for _, p := range r.parts {
		if p.heap, err = c.openMain(r.name(p.rel), p.rel); err != nil {
			return err
		}
		p.base, blocks = blocks, blocks+int64(p.heap.blocks)
		if err := r.openToast(p); err != nil {
			return err
		}
		if p.indexRel == nil || p.indexRow.picks != nil {
			if p.visibility, err = c.openFork(p.heap.name, p.rel.Files, wal.VisibilityFork); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if p.indexRel == nil {
			r.total = blocks
			p.heap.heldRows = func(block page.Number) bool { return r.markedVisible(p, block) }
		} else if p.index, err = c.openMain(r.name(p.indexRel), p.indexRel); err != nil {
			return err
		}
	}
	return nil
}

// markedVisible reports whether a part's visibility map has a block's bit set,
// as it never has for a page that was added and not used.
func (r *run) markedVisible(p *part, block page.Number) bool {
	if p.visibility == nil {
		return false
	}
	buffer, err := p.visibility.get(r.ctx, vm.PageOf(block), new(readstream.Stats))
	if err != nil {
		return false
	}
	defer buffer.Release()
	return vm.Bits(pageOf(buffer), block)&vm.AllVisible != 0
}

// openToast opens a part's TOAST table, if a column of the output can be in
// it. A missing file or index is damage to the rows that turn out to need it.
func (r *run) openToast(p *part) (err error) {
	rel := p.rel.Toast
	p.toastLost = nil
	if rel == nil || !slices.ContainsFunc(r.columns, func(c column) bool { return c.typ.Storage.Len < 0 }) {
		return nil
	}
	i := slices.IndexFunc(rel.Indexes, func(index *catalog.Relation) bool { return index.Index.Valid })
	if i < 0 {
		p.toastLost = fmt.Errorf("%s, the TOAST table of %s, has no valid index", r.name(rel), p.heap.name)
		return nil
	}
	if p.toast, err = r.cluster.openMain(r.name(rel), rel); err == nil {
		p.toastIndex, err = r.cluster.openMain(r.name(rel.Indexes[i]), rel.Indexes[i])
	}
	if errors.Is(err, fs.ErrNotExist) {
		p.toastLost, err = err, nil
	}
	return err
}

func (r *run) closeParts() {
	for _, p := range r.parts {
		for _, f := range []**fork{&p.heap, &p.toast, &p.toastIndex, &p.index, &p.visibility} {
			(*f).close()
			*f = nil
		}
	}
}
