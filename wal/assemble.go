package wal

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// The two XLOG records that change how the log itself is read.
const (
	infoSwitch    = 0x40
	infoOverwrite = 0xD0
)

// read checks and decodes the record after the last one.
func (r *Reader) read(ctx context.Context) error {
	if x := r.indexAtHand(); x != nil {
		return r.readIndexed(x)
	}
	var abandoned LSN
	for from := r.next; ; from = r.at {
		r.broken = 0
		offset, err := r.findRecord(ctx, from)
		if err != nil {
			return err
		}
		start := r.at + LSN(offset)
		raw, end, err := r.gather(ctx, offset)
		if err != nil {
			return err
		}
		switch {
		case raw == nil:
			abandoned = start
		case !walfmt.CRCMatches(raw):
			return invalidf("the record at %s fails its checksum", start)
		default:
			return r.accept(raw, start, end, abandoned)
		}
	}
}

// findRecord enters the page of the record that starts at lsn, or just after
// the page header there, and returns the record's offset.
func (r *Reader) findRecord(ctx context.Context, lsn LSN) (int, error) {
	offset := int(lsn % walfmt.PageSize)
	if offset != 0 && r.page != nil {
		return offset, nil
	}
	for at := walfmt.PageStart(lsn); ; at += walfmt.PageSize {
		if err := r.enterPage(ctx, at); err != nil || offset != 0 {
			return offset, err
		}
		h, size := walfmt.Header(r.page), walfmt.HeaderSize(at, uint32(r.opt.SegmentSize))
		if h.Info()&walfmt.Continues == 0 {
			return size, nil
		}
		if !r.seeking {
			return 0, invalidf("the page at %s continues a record that has not begun", at)
		}
		if skip := size + walfmt.Align(int(h.Remaining())); skip < walfmt.PageSize {
			return skip, nil
		}
	}
}

// gather returns the record at an offset of the current page as one slice, and
// where it ends. It returns nil if a crash cut the record off and the server
// wrote over its rest, from the page that is then the current one.
func (r *Reader) gather(ctx context.Context, offset int) (raw []byte, end LSN, err error) {
	start := r.at + LSN(offset)
	if len(r.page) < min(offset+walfmt.RecordHeaderSize, walfmt.PageSize) {
		return nil, 0, r.chunk.stop
	}
	first := r.page[offset:]
	length := int(le.Uint32(first))
	switch {
	case length == 0:
		return nil, 0, zerosf("no record starts at %s", start)
	case length < walfmt.RecordHeaderSize || length > MaxRecordSize:
		return nil, 0, invalidf("the record at %s has the length %d", start, length)
	case len(first) >= walfmt.RecordHeaderSize:
		if err := r.checkHeader(first, start); err != nil {
			return nil, 0, err
		}
	}
	switch {
	case length <= len(first):
		return first[:length], start + LSN(walfmt.Align(length)), nil
	case len(r.page) < walfmt.PageSize:
		return nil, 0, r.chunk.stop
	}
	r.broken = start
	return r.gatherPages(ctx, first, length)
}

// gatherPages is gather for a record of several pages, which begins with first.
// If they are all in one chunk it closes the record up over the page headers,
// which moves only its ends. Otherwise it copies the record.
func (r *Reader) gatherPages(ctx context.Context, first []byte, length int) (raw []byte, end LSN, err error) {
	const body = walfmt.PageSize - walfmt.ShortHeaderSize
	start, pages := r.broken, (length-len(first)+body-1)/body
	inPlace := start+LSN(length+pages*walfmt.ShortHeaderSize) <= r.chunk.end()
	copied := assembly{length: length}
	if !inPlace {
		r.spare = append(r.spare[:0], first...)
		copied.bytes = r.spare
	}
	defer copied.discard()
	for remaining := length - len(first); remaining > 0; {
		if err := r.enterPage(ctx, r.at+walfmt.PageSize); err != nil {
			return nil, 0, err
		}
		h, size := walfmt.Header(r.page), walfmt.HeaderSize(r.at, uint32(r.opt.SegmentSize))
		n := min(remaining, walfmt.PageSize-size)
		switch {
		case h.Overwrites():
			return nil, 0, nil
		case h.Info()&walfmt.Continues == 0 || int(h.Remaining()) != remaining:
			return nil, 0, invalidf("the page at %s does not continue the record at %s", r.at, start)
		case len(r.page) < size+n:
			return nil, 0, r.chunk.stop
		case !inPlace:
			copied.add(r.page[size : size+n])
		}
		remaining, end = remaining-n, r.at+LSN(walfmt.Align(size+n))
	}
	switch {
	case inPlace:
		raw = closeUp(r.chunk.data[start-r.chunk.start:], len(first), length)
	case copied.err != nil:
		return nil, 0, fmt.Errorf("the record at %s must be held whole, so raise the limit on memory (ulimit -v or -d): %w", start, copied.err)
	case copied.arena != nil:
		r.long = append(r.long, longRecord{copied, end})
		raw, copied.arena = copied.bytes, nil
	default:
		raw = copied.bytes
		r.spare, r.chunk.spill = r.feed.spareBytes(), raw
	}
	if len(first) < walfmt.RecordHeaderSize {
		err = r.checkHeader(raw, start)
	}
	return raw, end, err
}

// closeUp removes the page headers from a record of the given length that
// starts at data[0] and meets its first header after first bytes. One piece
// stays where it is, and the others move towards it.
func closeUp(data []byte, first, length int) []byte {
	const gap, body = walfmt.ShortHeaderSize, walfmt.PageSize - walfmt.ShortHeaderSize
	last := (length - first + body - 1) / body
	anchor := (last + 1) / 2
	if 2*first >= length {
		anchor = 0
	}
	move := func(piece int) {
		from, to := 0, first
		if piece > 0 {
			from, to = first+(piece-1)*body, min(first+piece*body, length)
		}
		copy(data[from+anchor*gap:], data[from+piece*gap:to+piece*gap])
	}
	for piece := anchor - 1; piece >= 0; piece-- {
		move(piece)
	}
	for piece := anchor + 1; piece <= last; piece++ {
		move(piece)
	}
	return data[anchor*gap:][:length]
}

func (r *Reader) checkHeader(h []byte, start LSN) error {
	prev, rmgr := LSN(le.Uint64(h[8:])), Rmgr(h[17])
	switch {
	case prev != r.prev && (r.prev != 0 || prev >= start):
		return invalidf("the record at %s links back to %s", start, prev)
	case !rmgr.possible():
		return invalidf("the record at %s names the resource manager %d", start, rmgr)
	}
	return nil
}

func (r Rmgr) possible() bool { return r <= LogicalMessage || r >= FirstCustomRmgr }

// accept makes raw, whose checksum is right, the current record if it can be decoded.
func (r *Reader) accept(raw []byte, start, end, abandoned LSN) error {
	// When rereads have used up the chunks that may be held, records are
	// retained as copies instead. A long one is a copy already.
	retainable := len(r.held) < r.maxHeld
	if !retainable && len(raw) <= maxHeapRecord {
		raw = slices.Clone(raw)
	}
	rec := &r.record
	if err := rec.Decode(raw); err != nil {
		return fmt.Errorf("%s: the record at %s has a valid checksum, but %w", r.chunk.segment.Path, start, err)
	}
	isXLOG := rec.Rmgr == XLOG
	if abandoned != 0 && (!isXLOG || rec.Info&0xf0 != infoOverwrite || len(rec.Data) < 8 || LSN(le.Uint64(rec.Data)) != abandoned) {
		return fmt.Errorf("%s: the record at %s should say that it overwrites the one at %s", r.chunk.segment.Path, start, abandoned)
	}
	if isXLOG && rec.Info&0xf0 == infoSwitch {
		next := r.opt.SegmentSize.Start(end + LSN(r.opt.SegmentSize) - 1)
		if next-end > LSN(r.opt.SegmentSize)/8*7 {
			r.feed.expectLittle()
		}
		end = next
	}
	rec.LSN, rec.End, rec.Timeline = start, end, r.opt.History.At(start)
	if retainable {
		r.chunk.lastEnd = end
	}
	r.next, r.prev, r.seeking, r.timeline = end, start, false, r.pageTimeline
	return nil
}
