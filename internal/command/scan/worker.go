package scan

import (
	"context"
	"errors"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// unitReader is one worker's share of a table scan or an index scan.
type unitReader interface {
	// take claims the next unit, and reports whether there is one. Only one
	// reader takes at a time.
	take() bool
	// work reads the unit and gives its rows to the worker.
	work() error
	// close releases what the reader holds, and returns what it read of the table.
	close() readstream.Stats
}

// errLimit ends the work when enough rows have been written.
var errLimit = errors.New("the limit is reached")

// writeSize is how much output a worker gathers for one write, when it is its turn.
const writeSize = 128 << 10

// worker prints units and writes them in their turn.
type worker struct {
	*run
	printer
	outcomes *outcomes

	ticket   int64
	held     int // the most output to keep while it is another worker's turn
	text     []byte
	damage   []*DamageError
	progress int64 // blocks

	rows, fromIndex int64
}

func (r *run) runWorkers(newReader func(*worker) (unitReader, error)) error {
	defer context.AfterFunc(r.ctx, r.wake)()
	var group sync.WaitGroup
	for range r.workers {
		group.Go(func() {
			if err := r.runWorker(newReader); err != nil {
				r.cancel(err)
			}
		})
	}
	group.Wait()
	if err := context.Cause(r.ctx); err != errLimit {
		return err
	}
	return nil
}

func (r *run) runWorker(newReader func(*worker) (unitReader, error)) error {
	w := &worker{run: r, outcomes: r.cluster.newOutcomes(r.ctx), held: int(r.cluster.options.Memory) / 8 / r.workers}
	// Only a row larger than writeSize moves the text to the collected heap.
	arena, err := aio.NewArena(w.held + 2*writeSize)
	if err != nil {
		return err
	}
	defer arena.Close()
	w.text = arena.Bytes()[:0]
	u, err := newReader(w)
	if err != nil {
		return err
	}
	defer func() {
		reads := u.close()
		w.closeToasters(0)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.result.Table.Add(reads)
		r.result.Table.Add(w.chainReads)
		r.result.Toast.Add(w.toastReads)
	}()
	return w.loop(u)
}

func (w *worker) loop(u unitReader) error {
	for {
		w.taking.Lock()
		more := w.ctx.Err() == nil && u.take()
		w.ticket = w.tickets
		w.tickets++
		w.taking.Unlock()
		if !more {
			return nil
		}
		// The rows before a failure are written, and the first failure in the
		// output's order is the one that is reported.
		failure := u.work()
		if err := w.flush(); err != nil {
			return err
		} else if failure != nil {
			return failure
		}
		w.turn.Add(1)
		w.wake()
	}
}

func (r *run) wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.turned.Broadcast()
}

// flush waits for the worker's turn, and hands over all that it has gathered.
func (w *worker) flush() error {
	w.mu.Lock()
	for w.turn.Load() != w.ticket && w.ctx.Err() == nil {
		w.turned.Wait()
	}
	w.mu.Unlock()
	if err := context.Cause(w.ctx); err != nil {
		return err
	}
	if len(w.text) > 0 {
		if _, err := w.out.Write(w.text); err != nil {
			w.cancel(err)
			return err
		}
	}
	for _, d := range w.damage {
		w.report(d)
	}
	w.result.Rows += w.rows
	w.result.FromIndex += w.fromIndex
	if w.done += w.progress; w.request.Progress != nil {
		w.request.Progress(w.done*page.Size, w.total*page.Size)
	}
	w.text, w.damage, w.rows, w.fromIndex, w.progress = w.text[:0], w.damage[:0], 0, 0, 0
	return nil
}

// report counts damage that was skipped. An index may lead to a page many times.
func (r *run) report(d *DamageError) {
	switch name := (pageName{d.File, d.Block}); {
	case d.Slot != 0:
		r.result.SkippedRows++
	case r.skipped[name]:
		return
	default:
		r.skipped[name] = true
		r.result.SkippedPages++
	}
	r.request.Skip(d)
}

// maxHeldDamage is how many reports a worker keeps before it waits for its turn.
const maxHeldDamage = 1024

// check returns err, unless it is damage that is to be skipped.
func (w *worker) check(err error) error {
	d, ok := err.(*DamageError)
	if !ok || w.request.Skip == nil {
		return err
	}
	if w.damage = append(w.damage, d); len(w.damage) >= maxHeldDamage {
		return w.flush()
	}
	return nil
}

// rowDone counts a row, and writes the output if it is time.
func (w *worker) rowDone() error {
	w.rows++
	if w.request.Limit != nil {
		if w.limit--; w.limit == 0 {
			return errLimit
		}
	}
	if len(w.text) >= writeSize && (len(w.text) >= w.held || w.turn.Load() == w.ticket) {
		return w.flush()
	}
	return nil
}
