package pagestore

import (
	"cmp"
	"errors"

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

	// framesPerShare gives each huge page of the arena to one track, so
	// that only one core waits for the kernel to supply it.
	framesPerShare = 256
	tracksPerJob   = 2
)

// task is one reference of a batch's record, and the frame that it changes.
type task struct {
	frame   frame
	record  int32
	backlog uint16 // to apply first
	block   uint8
	whole   bool // the page's old content does not matter
}

// batch is the changes to frames in a short stretch of WAL. The records point
// into the reader's buffers.
type batch struct {
	start   wal.LSN
	records []wal.Record
	blocks  []wal.Block
	shares  []share // one a track
	left    int     // shares yet to run
}

type share struct {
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

// workers gather changes to frames in batches, for a crew to apply.
type workers struct {
	ring     [batches]batch
	current  uint32 // the number of the batch being filled
	finished uint32 // every batch before this one is done
	crew     crew
	missing  []missingPage
}

// startWorkers counts the caller's goroutine, which uses pl, as one of the jobs.
func startWorkers(cfg *Config, pl *player, a *arena) *workers {
	w, tracks := &workers{}, tracksPerJob*cfg.Jobs
	for i := range w.ring {
		w.ring[i].shares = make([]share, tracks)
	}
	w.crew = crew{ring: &w.ring, arena: a, player: pl, tracks: make([]track, tracks)}
	w.crew.start(cfg)
	return w
}

func (s *share) run(pl *player, a *arena, records []wal.Record) {
	for i, t := range s.tasks {
		if i%touchAhead == 0 {
			s.touched = touch(a, s.tasks[i:min(i+touchAhead, len(s.tasks))])
		}
		rec, p := &records[t.record], a.page(t.frame)
		blk := &rec.Blocks[t.block]
		missing, err := pl.catchUp(a.backlog(t.frame)[:t.backlog], p)
		if err == nil {
			_, err = pl.apply(rec, blk, p)
		}
		switch {
		case err == nil:
		case errors.Is(err, rmgr.ErrNewPage):
			s.missing = append(s.missing, missingPage{forkKey{blk.Relation, blk.Fork}, blk.Number, cmp.Or(missing, rec.LSN)})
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
func touch(a *arena, tasks []task) (sum byte) {
	for _, t := range tasks {
		if p := a.page(t.frame); !t.whole {
			sum += p[0] + p[64] + p[128] + p[192]
		}
	}
	return sum
}

// queue adds a task for rec to the current batch, whose number it returns.
// queued remembers the record's place for its other references.
func (w *workers) queue(rec *wal.Record, t task, queued *int32) uint32 {
	b := &w.ring[w.current%batches]
	if *queued < 0 {
		*queued = int32(len(b.records))
		b.records, b.blocks = appendRecord(b.records, b.blocks, rec)
	}
	t.record = *queued
	s := &b.shares[uint32(t.frame)/framesPerShare%uint32(len(b.shares))]
	s.tasks = append(s.tasks, t)
	return w.current
}

// done reports whether the batch with that number has been applied.
func (w *workers) done(batch uint32) bool { return batch-w.finished > w.current-w.finished }

// due reports whether the current batch is full, with WAL read up to end.
func (w *workers) due(end wal.LSN) bool {
	b := &w.ring[w.current%batches]
	return end-b.start >= batchBytes || len(b.records) >= batchRecords
}

// dispatch hands the current batch out, and waits for those whose records
// could expire before the next one is due.
func (w *workers) dispatch(end wal.LSN) error {
	b := &w.ring[w.current%batches]
	b.left = len(b.shares)
	w.crew.handOut()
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
	w.crew.await(b)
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

func (w *workers) stop() { w.crew.stop() }
