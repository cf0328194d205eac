package walfmt

import (
	"slices"

	"github.com/pgahead/pgahead/page"
)

// Log identifies the WAL that a Writer adds to.
type Log struct {
	Version     uint8
	SystemID    uint64
	SegmentSize uint32
	Timeline    uint32
}

// Writer lays records out in pages, in memory.
type Writer struct {
	log   Log
	start page.LSN // of buf, at a page boundary
	buf   []byte
	prev  page.LSN
}

// NewWriter goes on after the record that starts at prev. It writes from the
// page at start, of which head is the part already in use.
func NewWriter(log Log, start page.LSN, head []byte, prev page.LSN) *Writer {
	return &Writer{log: log, start: start, buf: slices.Clone(head), prev: prev}
}

// Position is where the bytes written so far end.
func (w *Writer) Position() page.LSN { return w.start + page.LSN(len(w.buf)) }

// Next is where the next record will start.
func (w *Writer) Next() page.LSN {
	at := w.Position()
	if at%PageSize == 0 {
		at += page.LSN(HeaderSize(at, w.log.SegmentSize))
	}
	return at
}

// OpenPage begins a page with the given flags. The Writer must be at a page
// boundary.
func (w *Writer) OpenPage(flags uint16, remaining int) {
	at := w.Position()
	long := HeaderSize(at, w.log.SegmentSize) == LongHeaderSize
	if long {
		flags |= Long
	}
	if w.log.Version < 19 {
		flags |= removable
	}
	w.buf = le.AppendUint16(w.buf, Magic(w.log.Version))
	w.buf = le.AppendUint16(w.buf, flags)
	w.buf = le.AppendUint32(w.buf, w.log.Timeline)
	w.buf = le.AppendUint64(w.buf, uint64(at))
	w.buf = le.AppendUint64(w.buf, uint64(remaining))
	if long {
		w.buf = le.AppendUint64(w.buf, w.log.SystemID)
		w.buf = le.AppendUint32(w.buf, w.log.SegmentSize)
		w.buf = le.AppendUint32(w.buf, PageSize)
	}
}

// Overwrite begins a page in place of the lost rest of a record. The Writer
// must be at a page boundary.
func (w *Writer) Overwrite() { w.OpenPage(overwritesFlag(Magic(w.log.Version)), 0) }

// MainData returns the body of a record that has main data and no blocks.
func MainData(data []byte) []byte {
	if len(data) < 256 {
		return append([]byte{255, byte(len(data))}, data...)
	}
	return append(le.AppendUint32([]byte{254}, uint32(len(data))), data...)
}

// Append adds a record with the given body and returns where it starts.
func (w *Writer) Append(rmgr, info uint8, xid page.XID, body []byte) page.LSN {
	record := make([]byte, RecordHeaderSize, RecordHeaderSize+len(body))
	record = append(record, body...)
	le.PutUint32(record, uint32(len(record)))
	le.PutUint32(record[4:], uint32(xid))
	le.PutUint64(record[8:], uint64(w.prev))
	record[16], record[17] = info, rmgr
	le.PutUint32(record[20:], CRC(record))

	if len(w.buf)%PageSize == 0 {
		w.OpenPage(0, 0)
	}
	w.prev = w.Position()
	for {
		n := min(len(record), PageSize-len(w.buf)%PageSize)
		w.buf, record = append(w.buf, record[:n]...), record[n:]
		if len(record) == 0 {
			break
		}
		w.OpenPage(Continues, len(record))
	}
	w.Pad(8)
	return w.prev
}

// Pad writes zeros up to the next position that is a multiple of n.
func (w *Writer) Pad(n int) {
	w.buf = append(w.buf, make([]byte, -w.Position()&page.LSN(n-1))...)
}

// Bytes returns what has been written, and its position.
func (w *Writer) Bytes() (page.LSN, []byte) { return w.start, w.buf }

// Seal writes zeros up to the end of the page on which the next record would
// start, so that no old bytes read as one.
func (w *Writer) Seal() {
	w.buf = append(w.buf, make([]byte, PageSize-len(w.buf)%PageSize)...)
}
