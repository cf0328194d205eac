package wal

import (
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/sys/cpucache"
)

// An index lists consecutive records of one chunk that have passed all of the Reader's
// checks and have been closed up. Chunks can be indexed on any core and in any order.
//
// The first record that begins in a chunk is left alone, and so is all before it. The
// Reader reads those itself, and turns to the index if it then stands where the index
// begins. Whatever is unusual ends an index, so that only the Reader explains anything.
type index struct {
	prev, next LSN // where the record before the first of rest starts and ends
	rest       []indexed
	all        []indexed

	digest  digest    // nil unless the source asks for them
	record  Record    // for the digest
	left    []indexed // the records that it has not taken
	fetched int       // of those, into the Reader's cache
}

// indexed places a record within its chunk.
type indexed struct {
	start, end uint32 // as in the log
	at, length uint32 // of its bytes
}

// build indexes data, the pages from start on.
func (x *index) build(data []byte, start LSN, size SegmentSize) {
	w := walker{data: data, start: start, at: walfmt.HeaderSize(start, uint32(size))}
	if len(data) < w.at {
		return
	}
	w.first = walfmt.Header(data)
	x.record.Version = Version(walfmt.VersionOf(w.first.Magic()))
	if w.first.Info()&walfmt.Continues != 0 && !w.pass(int(w.first.Remaining())) {
		return
	}
	prev, length := w.nextRecord()
	if length == 0 || !w.pass(length) {
		return
	}
	x.prev, x.next = start+LSN(prev), start+LSN(walfmt.Align(w.at))
	for {
		at, length := w.nextRecord()
		if length == 0 {
			break
		}
		raw := w.take(length, start+LSN(prev))
		if raw == nil {
			break
		}
		e := indexed{uint32(at), uint32(walfmt.Align(w.at)), uint32(cap(data) - cap(raw)), uint32(length)}
		if x.all = append(x.all, e); !x.offer(raw, start+LSN(e.start), start+LSN(e.end)) {
			x.left = append(x.left, e)
		}
		prev = at
	}
	x.rest = x.all
}

func (x *index) reset() {
	x.rest, x.all, x.left, x.fetched = nil, x.all[:0], x.left[:0], 0
	if x.digest != nil {
		x.digest.Reset()
	}
}

// offer reports whether the digest takes a record. One that cannot be decoded is shown as empty.
func (x *index) offer(raw []byte, start, end LSN) bool {
	if x.digest == nil {
		return false
	}
	rec := &x.record
	if rec.LSN, rec.End = start, end; rec.Decode(raw) != nil {
		rec.Blocks, rec.Data = rec.Blocks[:0], nil
	}
	return x.digest.Take(rec)
}

// A walker moves through the records of a chunk, over the page headers between them.
type walker struct {
	data   []byte
	start  LSN
	at     int
	first  walfmt.Header // which the Reader checks, and the others must resemble
	pieces walfmt.Pieces
}

// enterPage steps over a page's header, if that is an ordinary one with so many bytes of
// a record still to come.
func (w *walker) enterPage(remaining int) bool {
	if len(w.data)-w.at < walfmt.ShortHeaderSize {
		return false
	}
	fetchPage(w.data, w.at+walfmt.PageSize)
	h := walfmt.Header(w.data[w.at:])
	ordinary := h.Address() == w.start+LSN(w.at) && h.Magic() == w.first.Magic() && h.Timeline() == w.first.Timeline() &&
		h.FlagsKnown() && !h.Overwrites() && h.Info()&walfmt.Long == 0
	continues := h.Info()&walfmt.Continues != 0
	w.at += walfmt.ShortHeaderSize
	return ordinary && continues == (remaining > 0) && (!continues || int(h.Remaining()) == remaining)
}

// fetchPage asks for the page at an offset, if there is one. A device leaves it in memory,
// from where CRC, which reads three places at once, would fetch it slowly.
func fetchPage(data []byte, at int) {
	if at < len(data) {
		cpucache.FetchAll(data[at:min(len(data), at+walfmt.PageSize)])
	}
}

// nextRecord moves to the start of the next record. Its length is 0 if there is none.
func (w *walker) nextRecord() (at, length int) {
	if w.at = walfmt.Align(w.at); w.at%walfmt.PageSize == 0 && !w.enterPage(0) || len(w.data)-w.at < walfmt.RecordHeaderSize {
		return 0, 0
	}
	if length = int(le.Uint32(w.data[w.at:])); length < walfmt.RecordHeaderSize {
		return 0, 0
	}
	return w.at, length
}

// pass moves over the last n bytes of a record, and adds them to w.pieces.
func (w *walker) pass(n int) bool {
	for n > 0 {
		if w.at%walfmt.PageSize == 0 && !w.enterPage(n) {
			return false
		}
		end := w.at + min(n, walfmt.PageSize-w.at%walfmt.PageSize)
		if end > len(w.data) {
			return false
		}
		w.pieces.Add(w.data[w.at:end])
		w.at, n = end, n-(end-w.at)
	}
	return true
}

// take moves over the record that starts here, and returns it if it is sound and ordinary.
// Otherwise it changes no byte.
func (w *walker) take(length int, prev LSN) []byte {
	rest, first := w.data[w.at:], walfmt.PageSize-w.at%walfmt.PageSize
	if length <= min(first, len(rest)) {
		if w.at += length; !follows(rest, prev) || !walfmt.CRCMatches(rest[:length]) {
			return nil
		}
		return rest[:length]
	}
	if w.pieces = (walfmt.Pieces{}); !w.pass(length) || !follows(w.pieces.Header(), prev) || !w.pieces.CRCMatches() {
		return nil
	}
	return closeUp(rest, first, length)
}

// follows reports whether a record's header passes Reader.checkHeader, and is no switch's.
func follows(h []byte, prev LSN) bool {
	rmgr := Rmgr(h[17])
	return LSN(le.Uint64(h[8:])) == prev && rmgr.possible() && (rmgr != XLOG || h[16]&0xf0 != infoSwitch)
}

// indexAtHand returns the current chunk's index if the next record is in it.
func (r *Reader) indexAtHand() *index {
	if c := r.chunk; c != nil && c.index != nil && len(c.index.rest) > 0 && c.index.next == r.next && c.index.prev == r.prev {
		return c.index
	}
	return nil
}

// readIndexed is read for the next record of an index.
func (r *Reader) readIndexed(x *index) error {
	const ahead = 6
	data := r.chunk.data
	if x.fetched++; x.fetched+ahead < len(x.left) {
		later := x.left[x.fetched+ahead]
		cpucache.FetchAll(data[later.at:][:min(later.length, 128)])
	}
	e := r.pass(x, 1)
	return r.accept(data[e.at:e.at+e.length], x.prev, x.next, 0)
}

// pass moves over n records of an index, and returns the last.
func (r *Reader) pass(x *index, n int) indexed {
	c, e := r.chunk, x.rest[n-1]
	cpucache.Fetch(&x.rest[min(n+32, len(x.rest)-1)])
	x.rest, x.prev, x.next = x.rest[n:], c.start+LSN(e.start), c.start+LSN(e.end)
	r.broken, r.at = x.prev, walfmt.PageStart(x.next-1)
	if len(x.rest) == 0 {
		rest := c.data[r.at-c.start:]
		r.page = rest[:min(len(rest), walfmt.PageSize)]
	}
	return e
}
