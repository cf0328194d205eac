package waltool

import (
	"cmp"
	"context"
	"sync"

	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// Tally counts records and their bytes.
type Tally struct {
	Records    int64 `json:"records"`
	Bytes      int64 `json:"bytes"`       // of whole records, without page headers and padding
	ImageBytes int64 `json:"image_bytes"` // the part of Bytes that is page images
}

// TypeStats is the tally of one type of record.
type TypeStats struct {
	Rmgr string `json:"rmgr"`
	Type string `json:"type"`
	Tally
}

// RelationStats is the tally of one relation. The bytes that a record spends on
// no particular page go to the first that it refers to.
type RelationStats struct {
	Relation string `json:"relation"`
	Tally
	SkippedBytes int64 `json:"skipped_bytes"`
}

// Stats is what a stretch of WAL is made of.
type Stats struct {
	Start wal.LSN `json:"start_lsn"`
	End   wal.LSN `json:"end_lsn"`
	Tally
	References int64 `json:"block_references"`
	Pages      int64 `json:"pages"` // that the references name
	// A reference is skipped if a later one replaces the whole page.
	SkippedReferences int64   `json:"skipped_references"`
	SkippedBytes      int64   `json:"skipped_bytes"`
	SkippedShare      float64 `json:"skipped_share"` // of Bytes, from 0 to 1

	// Both lists have the most bytes first.
	Types     []TypeStats     `json:"types"`
	Relations []RelationStats `json:"relations"`
}

// Stats reads the WAL and sums it up. With an error for which IsDamage holds,
// it returns the sums up to the damage.
func (l *Log) Stats(ctx context.Context, filter Filter) (Stats, error) {
	h, start, err := l.route(ctx)
	if err != nil {
		return Stats{}, err
	}
	sum := &totals{relations: map[wal.Relation]*relationTotals{}, budget: cmp.Or(l.opt.Memory, 1<<30) / 2}
	for at := start; at != 0 && err == nil; {
		if at, err = l.countInParallel(ctx, h, start, at, &filter, sum); err == nil {
			at, err = l.countAlone(ctx, h, at, &filter, sum)
		}
	}
	return sum.result(), err
}

// countAlone counts what a piece could not, and returns where pieces can take
// over again, or 0 at the end.
func (l *Log) countAlone(ctx context.Context, h wal.History, start wal.LSN, filter *Filter, sum *totals) (next wal.LSN, err error) {
	b, parallel := newBatch(filter), l.parallelJobs() > 0
	err = l.each(ctx, h, start, nil, func(rec *wal.Record) error {
		if parallel && rec.LSN >= start+2*pieceSize {
			next = rec.LSN
			return errEnough
		}
		if b.add(rec); len(b.references) >= batchReferences {
			sum.merge(b)
		}
		return nil
	})
	sum.merge(b)
	return next, err
}

const (
	batchReferences = 1 << 16
	pieceSize       = 16 << 20       // of the WAL that one CPU takes at a time
	pieceReach      = 20 << 20       // past its last record; a longer one is left to countAlone, so that only one is held
	pieceReferences = pieceSize / 64 // as many as small records make; untouched room costs nothing
	maxPieces       = 16             // being counted at once; merging is serial, so more would wait
)

// piece is a stretch of WAL that is counted apart from the rest.
type piece struct {
	*batch
	first, next wal.LSN // the first records from its start and from its end on; 0 if reading failed
	done        chan struct{}
}

// parallelJobs is how many pieces are counted at once, or 0.
func (l *Log) parallelJobs() int {
	jobs := int(min(int64(l.opt.Jobs), l.opt.Memory/(2*pieceSize), maxPieces))
	if jobs < 2 || l.opt.Follow || l.single || l.compressed {
		return 0 // decompressing takes the other CPUs
	}
	return jobs
}

// countInParallel counts as many pieces from start as it can join up, and returns
// where counting goes on. The end of the WAL and all errors are left to that.
// Progress counts from origin.
func (l *Log) countInParallel(ctx context.Context, h wal.History, origin, start wal.LSN, filter *Filter, sum *totals) (wal.LSN, error) {
	jobs := l.parallelJobs()
	if jobs == 0 {
		return start, nil
	}
	_, end := l.span(h, start)
	if l.opt.End != 0 {
		end = min(end, l.opt.End)
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	work, cancel := context.WithCancel(ctx)
	defer cancel()

	turns := make(chan struct{}, jobs)
	var queue []*piece
	var spare *batch
	for from, at := start, start; ; queue = queue[1:] {
		// One waits its turn, so that no CPU idles while the oldest is awaited.
		for ; len(queue) <= jobs && from+pieceSize < end; from += pieceSize {
			p, from := &piece{batch: spare, done: make(chan struct{})}, from
			if spare = nil; p.batch == nil {
				p.batch = newBatch(filter)
				p.references = make([]reference, 0, pieceReferences)
			}
			queue = append(queue, p)
			workers.Go(func() {
				turns <- struct{}{}
				l.countPiece(work, h, from, p)
				<-turns
			})
		}
		if len(queue) == 0 {
			return at, ctx.Err()
		}
		p := queue[0]
		if <-p.done; p.next == 0 || at != start && p.first != at {
			return at, ctx.Err()
		}
		sum.merge(p.batch)
		if at, spare = p.next, p.batch; l.opt.Progress != nil {
			l.opt.Progress(int64(at-origin), int64(end-origin))
		}
	}
}

func (l *Log) countPiece(ctx context.Context, h wal.History, from wal.LSN, p *piece) {
	defer close(p.done)
	source, err := walsource.OpenDir(l.opt.Engine, l.dir, l.size, walsource.Options{Memory: 1})
	if err != nil {
		return
	}
	defer source.Close()
	at := from
	r, err := l.newReader(source, h, from, func() wal.LSN { return at + pieceReach })
	if err != nil {
		return
	}
	defer r.Close()
	for {
		rec, err := r.Next(ctx)
		if err != nil {
			return
		}
		if at = rec.End; p.first == 0 {
			p.first = rec.LSN
		}
		if rec.LSN >= from+pieceSize {
			p.next = rec.LSN
			return
		}
		p.add(rec)
	}
}
