package waltool

import (
	"context"
	"sort"
	"time"

	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

// SystemID identifies the cluster that wrote the WAL.
func (l *Log) SystemID() uint64 { return l.systemID }

// Find returns where reading starts, and where it may start so as to miss nothing that
// ends at a time or later. The zero time is before all others.
func (l *Log) Find(ctx context.Context, since time.Time) (first, start wal.LSN, err error) {
	h, first, err := l.route(ctx)
	if err != nil || since.IsZero() {
		return first, first, err
	}
	return first, l.segmentBefore(ctx, h, first, since), ctx.Err()
}

// Read calls visit with each record from start on, until it returns an error.
func (l *Log) Read(ctx context.Context, start wal.LSN, visit func(*wal.Record) error) error {
	h, _, err := l.route(ctx)
	if err != nil {
		return err
	}
	return l.each(ctx, h, start, nil, visit)
}

// quietly returns the same log, to be read without waiting and without a report of progress.
func (l *Log) quietly() *Log {
	quiet := *l
	quiet.opt.Follow, quiet.opt.Progress = false, nil
	return &quiet
}

// segmentBefore bisects the segments for a late one whose first transaction ends before
// a time. One that cannot be read counts as later, so that the real reading meets the fault.
func (l *Log) segmentBefore(ctx context.Context, h wal.History, first wal.LSN, at time.Time) wal.LSN {
	_, end := l.span(h, first)
	base, step := l.size.Start(first), wal.LSN(l.size)
	before := sort.Search(int((max(end, base+step)-base)/step)-1, func(i int) bool {
		later := true
		_ = l.quietly().each(ctx, h, base+wal.LSN(i+1)*step, nil, func(rec *wal.Record) error {
			if ended, ok := xact.EndTime(rec); ok {
				later = !ended.Before(at)
				return errEnough
			}
			return nil
		})
		return later
	})
	return max(first, base+wal.LSN(before)*step)
}

// seekTime returns the position after the last transaction that ends before a time.
func (l *Log) seekTime(ctx context.Context, h wal.History, first wal.LSN, at time.Time) (wal.LSN, error) {
	start := l.segmentBefore(ctx, h, first, at)
	err := l.quietly().each(ctx, h, start, nil, func(rec *wal.Record) error {
		if ended, ok := xact.EndTime(rec); ok && !ended.Before(at) {
			return errEnough
		} else if ok {
			start = rec.End
		}
		return nil
	})
	if IsDamage(err) {
		err = nil // the real reading meets it, after the records that come before
	}
	return start, err
}
