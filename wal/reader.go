package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// Options say which WAL a Reader reads.
type Options struct {
	// Start is where the first record starts, or where the one before ends.
	Start LSN
	// Seek lets Start be any position: reading begins at the first record
	// that starts there or later. The start of a segment needs it, since a
	// record usually runs on from the one before.
	Seek bool
	// History chooses the timeline of each segment. It must not be empty.
	History     History
	SegmentSize SegmentSize
	// SystemID is the cluster's identifier. If it is 0, the first segment decides.
	SystemID uint64
	// Flushed, if set, tells how far the log is known to be written. The
	// Reader calls it before each read and never reads past it.
	Flushed func() LSN
	// Follow suits a caller that polls at the end of a growing log: the
	// search for WAL beyond the end runs only once the end has stood still.
	Follow bool
	// Retain, in bytes of WAL, keeps what a record's slices point to valid after
	// the next call of Next: until Next is called again after it has returned a
	// record that ends more than Retain bytes later.
	Retain int
	// RetainOnlyBlocks limits Retain to the records that refer to blocks. The
	// others can be huge, and are then held one at a time.
	RetainOnlyBlocks bool
	// CheckAhead lets other goroutines read, find and verify records ahead of
	// Next, which is faster if there is a core to spare.
	CheckAhead bool
}

// Reader returns the records of a log in order. It is for one goroutine.
type Reader struct {
	opt  Options
	feed *feed

	next    LSN // where the last record ended
	prev    LSN // where it started, or 0
	seeking bool
	record  Record

	chunk *chunk // holds the current page
	page  []byte // the valid bytes of the current page
	at    LSN    // the current page's position

	held    []*chunk // left behind, with records that are still valid
	maxHeld int
	long    []longRecord
	spare   []byte
	magic   uint16

	timeline     Timeline // of the last page of the last record
	pageTimeline Timeline // of the last page that checked out

	tail   Tail
	broken LSN       // where the record being read starts
	stood  time.Time // since when the end has stood still
}

// NewReader returns a Reader that reads through e, a combine limit at a time.
// It opens nothing until Next, and must be closed.
func NewReader(e *aio.Engine, source Source, opt Options) (*Reader, error) {
	switch {
	case !opt.SegmentSize.Valid():
		return nil, fmt.Errorf("%d is not a WAL segment size: it must be a power of two from 1MB to 1GB", opt.SegmentSize)
	case len(opt.History) == 0:
		return nil, errors.New("reading WAL needs a timeline history")
	case opt.Retain < 0:
		return nil, fmt.Errorf("cannot retain %d bytes of WAL", opt.Retain)
	}
	offset := int(opt.Start % walfmt.PageSize)
	if !opt.Seek && (offset%8 != 0 || offset > 0 && offset < walfmt.HeaderSize(opt.Start, uint32(opt.SegmentSize))) {
		return nil, fmt.Errorf("no WAL record can start at %s", opt.Start)
	}
	chunkSize := max(e.CombineLimit()&^(walfmt.PageSize-1), walfmt.PageSize)
	r := &Reader{opt: opt, next: opt.Start, seeking: opt.Seek, maxHeld: opt.Retain/chunkSize + 2}
	if opt.Seek {
		r.next = walfmt.PageStart(opt.Start)
	}
	var err error
	if r.feed, err = newFeed(e, source, &r.opt, chunkSize, r.maxHeld+1); err != nil {
		return nil, err
	}
	if d, ok := source.(digester); ok {
		d.Attach(r.upcoming, r.skip)
	}
	return r, nil
}

// Next returns the next record. The Record and its Blocks are overwritten by
// the next call, and so are the bytes that they point to unless
// Options.Retain keeps them.
//
// At the end of the log Next returns io.EOF, and if the log breaks off before
// its end a *DamageError. After any error it may be called again: it reads
// afresh from the end of the last record.
func (r *Reader) Next(ctx context.Context) (*Record, error) {
	for {
		err := r.read(ctx)
		if err != nil {
			err = r.explain(ctx, err)
		}
		if err == io.EOF {
			err = r.explainNothing()
		}
		if err != nil {
			r.rewind(false)
			return nil, err
		}
		if r.record.LSN >= r.opt.Start {
			return &r.record, nil
		}
	}
}

// Tail says where and why the last call of Next found no record.
func (r *Reader) Tail() Tail { return r.tail }

// Close releases the Reader's files and memory, and with it every record.
func (r *Reader) Close() error {
	r.leaveChunk()
	for _, c := range r.held {
		r.feed.recycle(c)
	}
	for _, l := range r.long {
		l.discard()
	}
	r.held, r.long = nil, nil
	return r.feed.close()
}

// followPatience is how long the end of a followed log stands still before
// each search for WAL beyond it.
const followPatience = 2 * time.Second

// explain decides what a failed read means. It returns nil if the bytes were
// merely stale, and a second look has found the record.
func (r *Reader) explain(ctx context.Context, err error) error {
	var failed *invalid
	if !errors.As(err, &failed) {
		r.noteTail(&invalid{cause: CauseError, reason: err.Error()})
		return err
	}
	if r.seeking && r.next != r.opt.SegmentSize.Start(r.next) && r.at == r.next && failed != errUnflushed {
		// The page may lie in the unused rest of a switched segment.
		r.next = r.opt.SegmentSize.Start(r.next)
		r.rewind(false)
		if err = r.read(ctx); !errors.As(err, &failed) {
			return err
		}
	}
	if s := r.chunk.segment; failed == errUnflushed || s != nil && s.file != nil {
		r.rewind(true)
		if err = r.read(ctx); !errors.As(err, &failed) {
			return err
		}
	}
	moved := r.tail.End != r.next
	r.noteTail(failed)
	if moved {
		r.stood = time.Now()
	}
	if failed == errUnflushed || r.opt.Follow && time.Since(r.stood) < followPatience {
		return io.EOF
	}
	r.stood = time.Now()

	damage, err := r.lookBeyond(ctx)
	if err != nil {
		return err
	}
	if damage.Beyond == 0 && !failed.truncated {
		return io.EOF
	}
	// WAL is written in order, so if the log is growing the record is there by now.
	r.rewind(false)
	if err = r.read(ctx); !errors.As(err, &failed) {
		return err
	}
	r.noteTail(failed)
	damage.Tail = r.tail
	return damage
}

// explainNothing returns io.EOF, unless no record has been found and the
// timeline or the segment size is the likely reason.
func (r *Reader) explainNothing() error {
	d, isDir := r.feed.source.(dir)
	if !isDir || r.prev != 0 && r.prev >= r.opt.Start || r.opt.Follow || r.tail.Cause == CauseUnflushed {
		return io.EOF
	}
	if r.tail.Cause == CauseMissing {
		if err := d.checkSize(); err != nil {
			return err
		}
	}
	return cmp.Or(d.checkTimeline(r.opt.History, r.opt.Start, r.tail.Cause == CauseMissing), io.EOF)
}

func (r *Reader) noteTail(failed *invalid) {
	r.tail = Tail{End: r.next, Resume: r.next, Cause: failed.cause, Reason: failed.reason}
	if r.broken != 0 && r.at > r.broken {
		r.tail.Resume, r.tail.Abandoned = r.at, r.broken
	} else if r.seeking && r.broken == 0 {
		r.tail.Resume = max(r.next, r.at) // within a record that began before Start
	}
	if s := r.chunk.segment; s != nil && failed != errMissing {
		r.tail.File = s.Path
	} else {
		size := r.opt.SegmentSize
		r.tail.File = size.Name(r.opt.History.At(size.Start(r.at)+LSN(size)-1), r.at)
	}
}

// rewind forgets every byte after the last record.
func (r *Reader) rewind(keepFile bool) {
	var keep *segmentFile
	if keepFile && r.chunk != nil {
		keep = r.chunk.segment
	}
	r.feed.rewind(keep)
	r.leaveChunk()
}

// leaveChunk gives up the current chunk, and those whose records have expired.
func (r *Reader) leaveChunk() {
	if r.chunk != nil {
		if r.chunk.lastEnd != 0 && r.opt.Retain > 0 {
			r.held = append(r.held, r.chunk)
		} else {
			r.feed.recycle(r.chunk)
		}
	}
	r.chunk, r.page = nil, nil
	expired := 0
	for ; expired < len(r.held) && r.next-r.held[expired].lastEnd > LSN(r.opt.Retain); expired++ {
		r.feed.recycle(r.held[expired])
	}
	r.held = slices.Delete(r.held, 0, expired)
	r.dropLong()
}

// loadPage makes the page at lsn the current one, without checking it.
func (r *Reader) loadPage(ctx context.Context, lsn LSN) error {
	r.at = lsn
	if c := r.chunk; c == nil || lsn < c.start || lsn >= c.end() {
		if c != nil && c.stop != nil && c.segment != nil && lsn >= c.end() && lsn < c.segment.start+LSN(r.opt.SegmentSize) {
			r.page = nil
			return c.stop
		}
		r.leaveChunk()
		r.chunk = r.feed.take(ctx, lsn)
	}
	rest := r.chunk.data[lsn-r.chunk.start:]
	r.page = rest[:min(len(rest), walfmt.PageSize)]
	if len(r.page) < walfmt.HeaderSize(lsn, uint32(r.opt.SegmentSize)) {
		return r.chunk.stop
	}
	return nil
}

// enterPage makes the page at lsn the current one and checks its header.
func (r *Reader) enterPage(ctx context.Context, lsn LSN) error {
	if err := r.loadPage(ctx, lsn); err != nil {
		return err
	}
	if r.chunk.index == nil {
		fetchPage(r.chunk.data, int(lsn-r.chunk.start)+walfmt.PageSize)
	}
	return r.checkPage(r.page, lsn, r.chunk.segment.Path)
}

func (r *Reader) checkPage(h walfmt.Header, lsn LSN, path string) error {
	if h.Address() != lsn {
		if h.Magic() == 0 {
			return zerosf("the page at %s is empty", lsn)
		}
		return invalidf("the page at %s carries the address %s", lsn, h.Address())
	}
	long := walfmt.HeaderSize(lsn, uint32(r.opt.SegmentSize)) == walfmt.LongHeaderSize
	if long {
		if err := r.opt.identify(h, path); err != nil {
			return err
		}
	}
	if r.magic == 0 {
		if r.record.Version = Version(walfmt.VersionOf(h.Magic())); r.record.Version != 0 {
			r.magic = h.Magic()
		}
	}
	tli := Timeline(h.Timeline())
	switch {
	case r.magic == 0 || h.Magic() != r.magic:
		return invalidf("the page at %s has the magic number %04X", lsn, h.Magic())
	case !h.FlagsKnown() || long != (h.Info()&walfmt.Long != 0):
		return invalidf("the page at %s has the flags %04X", lsn, h.Info())
	case tli != r.timeline && (tli < r.timeline || !r.opt.History.admits(tli)):
		return invalidf("the page at %s is of timeline %d", lsn, tli)
	}
	r.pageTimeline = tli
	return nil
}
