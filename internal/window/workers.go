package window

import (
	"cmp"
	"errors"
	"sync"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const (
	// Retain is how far behind the newest record the workers may still be
	// using the bytes of another.
	Retain = batches * batchBytes

	batches      = 8
	batchBytes   = 512 << 10
	batchRecords = 4096

	// framesPerShare gives each huge page of the arena to one worker, so
	// that only one of them waits for the kernel to supply it.
	framesPerShare = 256
)

// task is one reference of a batch's record, and the frame that it changes.
type task struct {
	page   *page.Page
	record int32
	block  uint8
	whole  bool // the page's old content does not matter
}

// batch is the changes to frames in a short stretch of WAL. The records point
// into the reader's buffers.
type batch struct {
	start   wal.LSN
	records []wal.Record
	blocks  []wal.Block
	shares  []share // one a worker
	running sync.WaitGroup
}

type share struct {
	batch   *batch
	tasks   []task
	missing []missingPage
	err     error
	touched byte
	_       [64]byte // keeps the next share off these cache lines
}

type missingPage struct {
	key   forkKey
	block page.Number
	lsn   wal.LSN
}

// workers apply changes to frames. A frame always goes to the same worker,
// which keeps its changes in order.
type workers struct {
	ring     [batches]batch
	current  uint32 // the number of the batch being filled
	finished uint32 // every batch before this one is done
	inboxes  []chan *share
	running  sync.WaitGroup
	missing  []missingPage
}

func startWorkers(count int, hintsLogged bool) *workers {
	w := &workers{inboxes: make([]chan *share, count)}
	for i := range w.ring {
		w.ring[i].shares = make([]share, count)
	}
	for i := range w.inboxes {
		inbox := make(chan *share, batches)
		w.inboxes[i] = inbox
		w.running.Go(func() {
			env := &redo.Env{HintsLogged: hintsLogged}
			for s := range inbox {
				s.run(env)
				s.batch.running.Done()
			}
		})
	}
	return w
}

func (s *share) run(env *redo.Env) {
	tasks, records := s.tasks, s.batch.records
	for i, t := range tasks {
		if i%touchAhead == 0 {
			s.touched = touch(tasks[i:min(i+touchAhead, len(tasks))])
		}
		rec := &records[t.record]
		blk := &rec.Blocks[t.block]
		switch _, err := apply(env, rec, blk, t.page); {
		case err == nil:
		case errors.Is(err, rmgr.ErrNewPage):
			s.missing = append(s.missing, missingPage{forkKey{blk.Relation, blk.Fork}, blk.Number, rec.LSN})
		default:
			s.err = err
			return
		}
	}
}

const touchAhead = 8

// touch loads the header and line pointers of the next tasks' pages, so that
// the processor waits for them together and not in turn. The result only keeps
// the compiler from dropping the loads.
func touch(tasks []task) (sum byte) {
	for _, t := range tasks {
		if !t.whole {
			sum += t.page[0] + t.page[64] + t.page[128] + t.page[192]
		}
	}
	return sum
}

// queue adds one reference of rec to the current batch, whose number it
// returns. queued remembers the record's place for its other references.
func (w *workers) queue(rec *wal.Record, block int, queued *int32, f frame, p *page.Page) uint32 {
	b := &w.ring[w.current%batches]
	if *queued < 0 {
		*queued = int32(len(b.records))
		first := len(b.blocks)
		b.blocks = append(b.blocks, rec.Blocks...)
		b.records = append(b.records, *rec)
		b.records[*queued].Blocks = b.blocks[first:]
	}
	s := &b.shares[uint32(f)/framesPerShare%uint32(len(b.shares))]
	s.tasks = append(s.tasks, task{p, *queued, uint8(block), rec.Blocks[block].WillInit || rec.Blocks[block].Image.Applies()})
	return w.current
}

// due reports whether the current batch is full, with WAL read up to end.
func (w *workers) due(end wal.LSN) bool {
	b := &w.ring[w.current%batches]
	return end-b.start >= batchBytes || len(b.records) >= batchRecords
}

// dispatch hands the current batch out, and waits for those whose records
// could expire before the next one is due.
func (w *workers) dispatch(end wal.LSN) error {
	b := &w.ring[w.current%batches]
	for i := range b.shares {
		if s := &b.shares[i]; len(s.tasks) > 0 {
			s.batch = b
			b.running.Add(1)
			w.inboxes[i] <- s
		}
	}
	w.current++
	var err error
	for w.finished != w.current && (w.current-w.finished == batches || end-w.ring[w.finished%batches].start > Retain-batchBytes) {
		err = cmp.Or(err, w.finishOldest())
	}
	w.ring[w.current%batches].start = end
	return err
}

func (w *workers) finishOldest() (err error) {
	b := &w.ring[w.finished%batches]
	b.running.Wait()
	for i := range b.shares {
		s := &b.shares[i]
		err, w.missing = cmp.Or(err, s.err), append(w.missing, s.missing...)
		s.tasks, s.missing, s.err = s.tasks[:0], s.missing[:0], nil
	}
	b.records, b.blocks = b.records[:0], b.blocks[:0]
	w.finished++
	return err
}

func (w *workers) settle() error {
	var err error
	if b := &w.ring[w.current%batches]; len(b.records) > 0 {
		err = w.dispatch(b.records[len(b.records)-1].End)
	}
	for w.finished != w.current {
		err = cmp.Or(err, w.finishOldest())
	}
	return err
}

func (w *workers) takeMissing() []missingPage {
	missing := w.missing
	w.missing = nil
	return missing
}

func (w *workers) stop() {
	for _, inbox := range w.inboxes {
		close(inbox)
	}
	w.running.Wait()
}
