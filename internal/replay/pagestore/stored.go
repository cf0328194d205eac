package pagestore

import (
	"encoding/binary"
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// A stored record is a copy of a record as it was logged. Three fields of its
// header have served their purpose by then, and hold what the log leaves implicit:
//
//	| length | xid | LSN (for the link back) | info | rmgr | reference (for padding) | End - LSN (for the CRC) |
const (
	storedLSN       = 8
	storedReference = 18
	storedSpan      = 20
)

// store copies t's record to the front of b, and returns its length.
func store(b []byte, t *task) int {
	n := copy(b, t.record)
	le.PutUint64(b[storedLSN:], uint64(t.lsn))
	b[storedReference] = t.reference
	le.PutUint32(b[storedSpan:], t.span)
	return n
}

// An applier applies records to pages. Each goroutine has its own.
type applier struct {
	env    redo.Env
	record wal.Record
}

func newApplier(cfg *Config) *applier {
	return &applier{env: redo.Env{HintsLogged: cfg.HintsLogged}, record: wal.Record{Version: cfg.Control.Version}}
}

// checkConsistency marks a record that was logged with wal_consistency_checking.
const checkConsistency = 0x02

// apply replays one reference, and checks the result if the record allows.
func (ap *applier) apply(rec *wal.Record, blk *wal.Block, p *page.Page) (changed bool, err error) {
	changed, err = rmgr.Apply(&ap.env, rec, blk, p)
	if changed && err == nil && rec.Info&checkConsistency != 0 {
		err = rmgr.Compare(rec, blk, p)
	}
	return changed, err
}

// applyRaw is apply for a record that has yet to be decoded.
func (ap *applier) applyRaw(raw []byte, lsn wal.LSN, span uint32, reference uint8, p *page.Page) error {
	rec := &ap.record
	rec.LSN, rec.End = lsn, lsn+wal.LSN(span)
	err := rec.Decode(raw)
	if err == nil {
		_, err = ap.apply(rec, &rec.Blocks[reference], p)
	}
	return err
}

// applyStored replays the stored record at the front of b. If p was never initialised
// and the record expects otherwise, it returns the record's position.
func (ap *applier) applyStored(b []byte, p *page.Page) (missing wal.LSN, err error) {
	lsn := wal.LSN(le.Uint64(b[storedLSN:]))
	if err = ap.applyRaw(b[:le.Uint32(b)], lsn, le.Uint32(b[storedSpan:]), b[storedReference], p); err != nil && errors.Is(err, rmgr.ErrNewPage) {
		return lsn, nil
	}
	return 0, err
}

// A frame that has not been changed lately has left the processor's caches, and
// fetching it costs more than applying a small record. So such records are deferred:
// they wait beside the frame, back to back. They are applied together when that space is
// full, or at the flush, while the cores would wait for the disk. An image throws them away.
const deferredSize = 768

// defers reports whether t's record is to wait beside e's frame.
func (e *entry) defers(t *task, round uint8) bool {
	const info = 16 // in a record's header
	return int(e.deferred)+len(t.record) <= deferredSize && !e.changedLately(round) && t.record[info]&checkConsistency == 0
}

// changedLately is now and then wrongly true, which costs only time.
func (e *entry) changedLately(round uint8) bool { return round-e.round < rounds }

// catchUp applies deferred records to p, and returns what applyStored does.
func (ap *applier) catchUp(deferred []byte, p *page.Page) (missing wal.LSN, err error) {
	for ; len(deferred) > 0 && missing == 0 && err == nil; deferred = deferred[le.Uint32(deferred):] {
		missing, err = ap.applyStored(deferred, p)
	}
	return missing, err
}
