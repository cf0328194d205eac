package scan

import (
	"context"
	"errors"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// worker is one lane's share of a table scan or an index scan.
type worker interface {
	// take claims the next unit, and reports whether there is one. Only one
	// worker takes at a time.
	take() bool
	// work reads the unit and gives its rows to the lane.
	work() error
	// close releases what the worker holds, and returns what it read of the table.
	close() readstream.Stats
}

// errLimit ends the work when enough rows have been written.
var errLimit = errors.New("the limit is reached")

// writeSize is how much output a lane gathers for one write, when it is its turn.
const writeSize = 128 << 10

// lane prints units and writes them in their turn.
type lane struct {
	*run
	printer
	outcomes *outcomes

	ticket   int64
	held     int // the most output to keep while it is another lane's turn
	text     []byte
	damage   []*DamageError
	progress int64 // blocks

	rows, fromIndex int64
}

func (r *run) runLanes(newWorker func(*lane) (worker, error)) error {
	defer context.AfterFunc(r.ctx, r.wake)()
	var group sync.WaitGroup
	for range r.lanes {
		group.Go(func() {
			if err := r.runLane(newWorker); err != nil {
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

func (r *run) runLane(newWorker func(*lane) (worker, error)) error {
	l := &lane{run: r, outcomes: r.cluster.newOutcomes(r.ctx), held: int(r.cluster.options.Memory) / 8 / r.lanes}
	// Only a row larger than writeSize moves the text to the collected heap.
	arena, err := aio.NewArena(l.held + 2*writeSize)
	if err != nil {
		return err
	}
	defer arena.Close()
	l.text = arena.Bytes()[:0]
	w, err := newWorker(l)
	if err != nil {
		return err
	}
	defer func() {
		reads := w.close()
		l.closeToasters(0)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.result.Table.Add(reads)
		r.result.Toast.Add(l.toastReads)
	}()
	return l.loop(w)
}

func (l *lane) loop(w worker) error {
	for {
		l.taking.Lock()
		more := l.ctx.Err() == nil && w.take()
		l.ticket = l.tickets
		l.tickets++
		l.taking.Unlock()
		if !more {
			return nil
		}
		// The rows before a failure are written, and the first failure in the
		// output's order is the one that is reported.
		failure := w.work()
		if err := l.flush(); err != nil {
			return err
		} else if failure != nil {
			return failure
		}
		l.turn.Add(1)
		l.wake()
	}
}

func (r *run) wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.turned.Broadcast()
}

// flush waits for the lane's turn, and hands over all that it has gathered.
func (l *lane) flush() error {
	l.mu.Lock()
	for l.turn.Load() != l.ticket && l.ctx.Err() == nil {
		l.turned.Wait()
	}
	l.mu.Unlock()
	if err := context.Cause(l.ctx); err != nil {
		return err
	}
	if len(l.text) > 0 {
		if _, err := l.out.Write(l.text); err != nil {
			l.cancel(err)
			return err
		}
	}
	for _, d := range l.damage {
		l.report(d)
	}
	l.result.Rows += l.rows
	l.result.FromIndex += l.fromIndex
	if l.done += l.progress; l.request.Progress != nil {
		l.request.Progress(l.done*page.Size, l.total*page.Size)
	}
	l.text, l.damage, l.rows, l.fromIndex, l.progress = l.text[:0], l.damage[:0], 0, 0, 0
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

// maxHeldDamage is how many reports a lane keeps before it waits for its turn.
const maxHeldDamage = 1024

// check returns err, unless it is damage that is to be skipped.
func (l *lane) check(err error) error {
	d, ok := err.(*DamageError)
	if !ok || l.request.Skip == nil {
		return err
	}
	if l.damage = append(l.damage, d); len(l.damage) >= maxHeldDamage {
		return l.flush()
	}
	return nil
}

// rowDone counts a row, and writes the output if it is time.
func (l *lane) rowDone() error {
	l.rows++
	if l.request.Limit != nil {
		if l.limit--; l.limit == 0 {
			return errLimit
		}
	}
	if len(l.text) >= writeSize && (len(l.text) >= l.held || l.turn.Load() == l.ticket) {
		return l.flush()
	}
	return nil
}
