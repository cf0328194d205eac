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
	storedReference = 18 // in deferred records only
	storedSpan      = 20
)

// store copies rec to the front of b.
func store(b []byte, rec *wal.Record) {
	copy(b, rec.Raw)
	le.PutUint64(b[storedLSN:], uint64(rec.LSN))
	le.PutUint32(b[storedSpan:], uint32(rec.End-rec.LSN))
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

// applyStored replays one reference of the stored record at the front of b. If p was
// never initialised and the record expects otherwise, it returns the record's position.
func (ap *applier) applyStored(b []byte, reference uint8, p *page.Page) (missing wal.LSN, err error) {
	rec := &ap.record
	rec.LSN = wal.LSN(le.Uint64(b[storedLSN:]))
	rec.End = rec.LSN + wal.LSN(le.Uint32(b[storedSpan:]))
	if err := rec.Decode(b[:le.Uint32(b)]); err != nil {
		return 0, err
	}
	if _, err = ap.apply(rec, &rec.Blocks[reference], p); errors.Is(err, rmgr.ErrNewPage) {
		return rec.LSN, nil
	}
	return 0, err
}

// A frame that has not been changed lately has left the processor's caches, and
// fetching it costs more than applying a small record. So such records are deferred:
// they wait beside the frame, back to back. They are applied together when that space is
// full, or at the flush, while the cores would wait for the disk. An image throws them away.
const deferredSize = 768

// deferRecord adds one reference of rec to the deferred records of e, which has a frame,
// and reports whether it did.
func (s *Store) deferRecord(e *entry, rec *wal.Record, reference int) bool {
	if int(e.deferred)+len(rec.Raw) > deferredSize || !s.workers.done(e.round) || rec.Info&checkConsistency != 0 {
		return false
	}
	b := s.arena.deferred(e.frame)[e.deferred:]
	store(b, rec)
	b[storedReference] = uint8(reference)
	e.deferred += uint16(len(rec.Raw))
	return true
}

// catchUp applies deferred records to p, and returns what applyStored does.
func (ap *applier) catchUp(deferred []byte, p *page.Page) (missing wal.LSN, err error) {
	for ; len(deferred) > 0 && missing == 0 && err == nil; deferred = deferred[le.Uint32(deferred):] {
		missing, err = ap.applyStored(deferred, deferred[storedReference], p)
	}
	return missing, err
}
