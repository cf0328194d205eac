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

// A kept record is a copy of a record as it was logged. Three fields of its
// header have served their purpose by then, and hold what the log leaves implicit:
//
//	| length | xid | LSN (for the link back) | info | rmgr | reference (for padding) | End - LSN (for the CRC) |
const (
	keptLSN       = 8
	keptReference = 18 // used in backlogs only
	keptSpan      = 20
)

// keep copies rec to the front of b.
func keep(b []byte, rec *wal.Record) {
	copy(b, rec.Raw)
	le.PutUint64(b[keptLSN:], uint64(rec.LSN))
	le.PutUint32(b[keptSpan:], uint32(rec.End-rec.LSN))
}

// A player applies records to pages. Each goroutine has its own.
type player struct {
	env    redo.Env
	record wal.Record
}

func newPlayer(cfg *Config) *player {
	return &player{env: redo.Env{HintsLogged: cfg.HintsLogged}, record: wal.Record{Version: cfg.Dir.Control.Version}}
}

// checkConsistency marks a record that was logged with wal_consistency_checking.
const checkConsistency = 0x02

// apply replays one reference, and checks the result if the record allows.
func (pl *player) apply(rec *wal.Record, blk *wal.Block, p *page.Page) (changed bool, err error) {
	changed, err = rmgr.Apply(&pl.env, rec, blk, p)
	if changed && err == nil && rec.Info&checkConsistency != 0 {
		err = rmgr.Compare(rec, blk, p)
	}
	return changed, err
}

// applyKept replays one reference of the kept record at the front of b. If p was
// never initialised and the record expects otherwise, it returns the record's position.
func (pl *player) applyKept(b []byte, reference uint8, p *page.Page) (missing wal.LSN, err error) {
	rec := &pl.record
	rec.LSN = wal.LSN(le.Uint64(b[keptLSN:]))
	rec.End = rec.LSN + wal.LSN(le.Uint32(b[keptSpan:]))
	if err := rec.Decode(b[:le.Uint32(b)]); err != nil {
		return 0, err
	}
	if _, err = pl.apply(rec, &rec.Blocks[reference], p); errors.Is(err, rmgr.ErrNewPage) {
		return rec.LSN, nil
	}
	return 0, err
}
