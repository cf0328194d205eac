package wal

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// maxReadAhead bounds the bytes in flight, whatever the engine's concurrency.
const maxReadAhead = 16 << 20

// chunk is one read: some pages of one segment.
type chunk struct {
	start   LSN    // at a page boundary
	data    []byte // the bytes that were valid when they were read
	stop    error  // why no bytes follow data, or nil if they may
	segment *segmentFile

	buffer   []byte
	vector   [1][]byte
	op       aio.Op
	inFlight bool

	helper helper
	index  *index // nil if there is none

	spill   []byte // a record that ends here and began in an earlier chunk
	lastEnd LSN    // of the last record handed out from this chunk, or 0
}

func (c *chunk) end() LSN { return c.start + LSN(len(c.data)) }

// feed keeps reads in flight ahead of the Reader.
type feed struct {
	engine *aio.Engine
	source Source
	opt    *Options
	arena  *aio.Arena

	free     []*chunk
	queue    []*chunk // issued, in order, without gaps
	next     LSN      // where the next read starts
	segment  *segmentFile
	stopped  bool // nothing can be read at next
	depth    int  // doubles with each chunk taken, so that a poll reads little
	maxDepth int
	size     int // of the next read; less than a chunk just after a segment that was mostly unused
	batch    []*aio.Op

	ahead   int      // how many chunks are indexed ahead of the Reader
	instant bool     // the last chunk needed no device, so reading far ahead would only spoil the cache
	indexes []*index // spare
	spills  [][]byte // spare
}

// newFeed makes a feed whose caller holds at most held chunks at a time.
func newFeed(e *aio.Engine, source Source, opt *Options, chunkSize, held int) (*feed, error) {
	f := &feed{engine: e, source: source, opt: opt, depth: 1, size: chunkSize}
	if opt.CheckAhead {
		f.ahead = indexedAhead(f.opt.Retain)
	}
	f.maxDepth = min(e.Concurrency(), maxReadAhead/chunkSize)
	chunks := make([]chunk, max(f.maxDepth, 1)+held)
	var err error
	if f.arena, err = aio.NewArena(len(chunks) * chunkSize); err != nil {
		return nil, err
	}
	for i := range chunks {
		c := &chunks[len(chunks)-1-i]
		c.buffer = f.arena.Bytes()[(len(chunks)-1-i)*chunkSize:][:chunkSize:chunkSize]
		f.free = append(f.free, c)
	}
	return f, nil
}

// take returns the chunk that starts at lsn. The caller gives it back with
// recycle.
func (f *feed) take(ctx context.Context, lsn LSN) *chunk {
	for len(f.queue) > 0 && f.queue[0].start < lsn {
		f.recycle(f.pop())
	}
	if len(f.queue) == 0 || f.queue[0].start != lsn {
		f.discard()
		f.next = lsn
		f.issue(ctx, 1, false)
	}
	f.indexNext()
	c, depth := f.pop(), min(f.depth-1, f.maxDepth)
	if f.instant {
		depth = min(depth, f.ahead)
	}
	f.issue(ctx, depth, f.ahead > 0)
	f.indexNext()
	f.depth = min(2*f.depth, f.maxDepth+1)
	helped := c.helper.running
	c.wait()
	f.instant = helped && c.helper.instant
	return c
}

// expectLittle follows a segment that was switched nearly empty, as archive_timeout
// leaves them one after the other.
func (f *feed) expectLittle() { f.depth, f.size = 1, 2*walfmt.PageSize }

func (f *feed) pop() *chunk {
	c := f.queue[0]
	f.queue = f.queue[:copy(f.queue, f.queue[1:])]
	return c
}

// issue starts reads until depth of them are queued. Only a chunk that the Reader
// will enter at its start may be helped.
func (f *feed) issue(ctx context.Context, depth int, helped bool) {
	for len(f.queue) < depth && !f.stopped {
		c := f.free[len(f.free)-1]
		f.free = f.free[:len(f.free)-1]
		f.prepare(ctx, c, min(f.size, len(c.buffer)))
		f.size = min(4*f.size, len(c.buffer))
		f.queue = append(f.queue, c)
		f.next, f.stopped = c.end(), c.stop != nil
		if helped && len(c.data) > 0 {
			f.startHelper(ctx, c)
		} else if c.inFlight {
			f.batch = append(f.batch, &c.op)
		}
	}
	f.submit(ctx)
}

func (f *feed) submit(ctx context.Context) {
	if len(f.batch) > 0 {
		f.engine.Submit(ctx, f.batch...)
		f.batch = f.batch[:0]
	}
}

var errUnflushed = &invalid{cause: CauseUnflushed, reason: "no more has been flushed"}

// prepare sets c up to read at most size bytes at f.next.
func (f *feed) prepare(ctx context.Context, c *chunk, size int) {
	c.start, c.data, c.stop = f.next, nil, nil
	end := c.start + LSN(size)
	if f.opt.Flushed != nil {
		if flushed := f.opt.Flushed(); flushed < end {
			end, c.stop = flushed, errUnflushed
		}
	}
	if end <= c.start {
		return
	}
	s := f.segment
	if s == nil || c.start < s.at || c.start >= s.end {
		f.submit(ctx) // opening may wait for a fetch
		f.closeSegment(nil)
		var err error
		if s, err = f.openSegment(ctx, c.start); err != nil {
			c.stop = err
			return
		}
		f.segment = s
	}
	if end >= s.end {
		end, c.stop = s.end, nil
		if end != s.start+LSN(f.opt.SegmentSize) {
			c.stop = errMissing // only an ancestor's file is there
		}
	}
	s.users++
	c.segment, c.data = s, c.buffer[:end-c.start]
	if s.file == nil {
		c.finish(s.readContent(c.data, c.start))
		return
	}
	c.vector[0] = c.data
	c.op.Kind, c.op.File, c.op.Offset, c.op.Buffers = aio.Read, s.file, int64(c.start-s.start), c.vector[:]
	c.op.Cache = f.opt.Follow
	c.inFlight = true
}

func (c *chunk) wait() {
	c.helper.wait()
	if c.inFlight {
		c.inFlight = false
		c.finish(c.op.Wait())
	}
}

// finish records the outcome of c's read.
func (c *chunk) finish(n int, err error) {
	c.data = c.data[:n]
	switch {
	case err == nil:
	case !errors.Is(err, io.EOF):
		c.stop = err
	case c.segment.Partial:
		c.stop = &invalid{cause: CauseShort, reason: "the partial segment ends here"}
	case n == 0 && c.start > c.segment.start:
		c.stop = &invalid{cause: CauseShort, reason: fmt.Sprintf("the file is cut short, at or before byte %d", c.start-c.segment.start), truncated: true}
	default:
		c.stop = &invalid{cause: CauseShort, reason: fmt.Sprintf("the file is cut short after %d bytes", c.end()-c.segment.start), truncated: true}
	}
}

// peek reads the one page at lsn, with no read-ahead.
func (f *feed) peek(ctx context.Context, lsn LSN) *chunk {
	f.discard()
	c := f.free[len(f.free)-1]
	f.free, f.next = f.free[:len(f.free)-1], lsn
	if f.prepare(ctx, c, walfmt.PageSize); c.inFlight {
		f.engine.Submit(ctx, &c.op)
	}
	c.wait()
	return c
}

// maxKeptSpill keeps one huge record from holding its memory for good.
// An index build logs records of 32 pages.
const maxKeptSpill = 320 << 10

func (f *feed) spareBytes() (b []byte) {
	if n := len(f.spills); n > 0 {
		b, f.spills = f.spills[n-1], f.spills[:n-1]
	}
	return b
}

func (f *feed) recycle(c *chunk) {
	c.wait()
	f.dropIndex(c)
	c.segment.release()
	c.segment, c.lastEnd = nil, 0
	if c.spill != nil && cap(c.spill) <= maxKeptSpill {
		f.spills = append(f.spills, c.spill)
	}
	c.spill = nil
	f.free = append(f.free, c)
}

// discard throws away what has been read ahead.
func (f *feed) discard() {
	for len(f.queue) > 0 {
		f.recycle(f.pop())
	}
	f.stopped = false
}

// rewind makes the next take read afresh, from the given segment if it is
// still open and otherwise from whatever the source has by then.
func (f *feed) rewind(keep *segmentFile) {
	if keep != nil {
		keep.users++
	}
	f.discard()
	f.closeSegment(keep)
	f.segment, f.depth = keep, 1
}

// closeSegment gives a source its memory back at once, since the chunks are copies.
func (f *feed) closeSegment(keep *segmentFile) {
	if f.segment != keep {
		f.segment.closeContent()
	}
	f.segment.release()
	f.segment = nil
}

func (f *feed) close() error {
	f.rewind(nil)
	return f.arena.Close()
}
