package wal

import (
	"context"
	"errors"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// lookBeyond measures the valid WAL after the page at which reading failed. It
// reads every page of that segment, the next one and the last valid one, and
// judges the others by their first page.
func (r *Reader) lookBeyond(ctx context.Context) (*DamageError, error) {
	size, failedAt := r.opt.SegmentSize, r.at
	found := &DamageError{}
	defer r.feed.withoutIndexes()()
	if start := r.recordInPage(); start != 0 {
		found.add(start, failedAt+walfmt.PageSize)
	}
	if r.chunk.segment != nil {
		r.rewind(true)
		if err := r.countPages(ctx, found, failedAt+walfmt.PageSize, size.Start(failedAt)); err != nil {
			return nil, err
		}
	}
	later, err := r.laterSegments(ctx, size.Start(failedAt))
	if err != nil {
		return nil, err
	}
	if len(later) > 0 && later[0] == size.Start(failedAt)+LSN(size) {
		if err := r.countPages(ctx, found, later[0], later[0]); err != nil {
			return nil, err
		}
		later = later[1:]
	}
	// Recycled segments wait under future names, so trim those from both ends.
	for _, fromFront := range []bool{true, false} {
		for len(later) > 0 {
			i, rest := len(later)-1, later[:len(later)-1]
			if fromFront {
				i, rest = 0, later[1:]
			}
			if valid, err := r.opensValidly(ctx, later[i]); err != nil {
				return nil, err
			} else if valid {
				break
			}
			later = rest
		}
	}
	for i, start := range later {
		if i == len(later)-1 {
			return found, r.countPages(ctx, found, start, start)
		}
		found.add(start, start+LSN(size))
	}
	return found, nil
}

func (e *DamageError) add(start, end LSN) {
	if e.Beyond == 0 {
		e.Next = start
	}
	e.Beyond, e.Last = e.Beyond+int64(end-start), end
}

// laterSegments lists the segments of the history after the one at start.
func (r *Reader) laterSegments(ctx context.Context, start LSN) ([]LSN, error) {
	var all []LSN
	h, size := r.opt.History, r.opt.SegmentSize
	for i := h.index(start); i < len(h); i++ {
		later, err := r.feed.source.Later(ctx, h[i].Timeline, max(size.Start(h[i].Start), start+LSN(size))-LSN(size))
		if err != nil {
			return nil, err
		}
		for _, s := range later {
			if i == len(h)-1 || s < h[i+1].Start {
				all = append(all, s)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// countPages adds the valid pages from lsn to the end of a segment.
func (r *Reader) countPages(ctx context.Context, found *DamageError, lsn, segment LSN) error {
	for ; lsn < segment+LSN(r.opt.SegmentSize); lsn += walfmt.PageSize {
		if err := r.loadPage(ctx, lsn); err != nil {
			return unlessInvalid(err)
		}
		if r.ownsPage(r.page, lsn) {
			found.add(lsn, lsn+walfmt.PageSize)
		}
	}
	return nil
}

func (r *Reader) opensValidly(ctx context.Context, segment LSN) (bool, error) {
	r.leaveChunk()
	c := r.feed.peek(ctx, segment)
	defer r.feed.recycle(c)
	return len(c.data) >= walfmt.LongHeaderSize && r.ownsPage(c.data, segment), unlessInvalid(c.stop)
}

// ownsPage reports whether h was written for the position lsn of this history.
// After a promotion the old timeline's later segments are recycled under the new
// one's names, where they may carry the right address.
func (r *Reader) ownsPage(h walfmt.Header, lsn LSN) bool {
	return h.Address() == lsn && walfmt.VersionOf(h.Magic()) != 0 && Timeline(h.Timeline()) == r.opt.History.At(lsn)
}

func unlessInvalid(err error) error {
	if failed := (*invalid)(nil); errors.As(err, &failed) {
		return nil
	}
	return err
}

// recordInPage returns the first valid record that follows the failure within
// its own page, or 0.
//
// A server writes whole pages while other backends are still copying records
// into them. The last page of a crashed server can therefore hold a run of
// zeros with finished but unflushed records behind it, and that is no damage.
func (r *Reader) recordInPage() LSN {
	from := walfmt.ShortHeaderSize
	if r.next > r.at {
		from = int(r.next-r.at) + 8
	}
	for offset := from; offset+walfmt.RecordHeaderSize <= len(r.page); offset += 8 {
		at := r.at + LSN(offset)
		if _, prev, ok := walfmt.SoundRecord(r.page[offset:]); !ok || prev < r.prev || prev >= at || r.prev == 0 {
			continue
		}
		if le.Uint64(r.page[offset-16:]) == 0 && le.Uint64(r.page[offset-8:]) == 0 {
			break
		}
		return at
	}
	return 0
}
