// Package xact decodes the records that end or prepare a transaction.
//
// A commit or an abort is a time followed by optional parts. A word of flags
// says which are present, and is itself there only if the info byte says so:
//
//	time    8
//	flags   4
//	  database        8
//	  subtransactions 4 + 4n
//	  dropped files   4 + 12n
//	  dropped stats   4 + 12n, or 4 + 16n from PostgreSQL 18
//	  invalidations   4 + 16n, in commits only
//	  prepared xid    4, perhaps with a name that ends in a zero byte
//	  origin          8 (LSN) + 8 (time)
package xact

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

// Kind is the type of a Transaction record.
type Kind uint8

// The types of Transaction records.
const (
	Commit Kind = iota << 4
	Prepare
	Abort
	CommitPrepared
	AbortPrepared
	Assignment
	Invalidations
)

const (
	kindMask     = 0x70
	infoHasFlags = 0x80
)

const (
	hasDatabase = 1 << iota
	hasSubXIDs
	hasDropped
	hasInvalidations
	hasPreparedXID
	hasOrigin
	_ // the transaction held exclusive locks
	hasName
	hasStats
)

var errNoXID = errors.New("the record names no transaction")

// Type returns the type of a Transaction record.
func Type(rec *wal.Record) Kind { return Kind(rec.Info & kindMask) }

// Ends reports whether rec commits or aborts a transaction, prepared or not.
func Ends(rec *wal.Record) bool {
	return rec.Rmgr == wal.Transaction && Type(rec) != Prepare && Type(rec) <= AbortPrepared
}

// Timestamp is PostgreSQL's time: microseconds since 2000 began, in UTC.
type Timestamp int64

// Time converts t.
func (t Timestamp) Time() time.Time {
	const unixAt2000 = 946684800
	return time.Unix(int64(t/1e6)+unixAt2000, int64(t%1e6)*1000).UTC()
}

// Outcome is how a transaction ended.
type Outcome struct {
	Committed bool
	Prepared  bool      // it ended with COMMIT PREPARED or ROLLBACK PREPARED
	XID       wal.XID   // of the transaction that ended, which for a prepared one is not the record's
	Time      time.Time // on the server that wrote the record
	SubXIDs   []wal.XID
	Dropped   []wal.Relation // whose files go with this record

	HasOrigin bool      // it was replicated from the record's origin
	OriginLSN wal.LSN   // where it ended there
	Stamp     Timestamp // what pg_commit_ts keeps: the origin's time if there is one, else Time
}

// Decode fills o from a record for which Ends holds. It reuses o's slices,
// and keeps no reference to the record.
func (o *Outcome) Decode(rec *wal.Record) error {
	if !Ends(rec) {
		return redo.ErrUnknownType
	}
	kind := Type(rec)
	o.Committed = kind == Commit || kind == CommitPrepared
	o.Prepared = kind >= CommitPrepared
	o.SubXIDs, o.Dropped = o.SubXIDs[:0], o.Dropped[:0]
	o.XID, o.HasOrigin, o.OriginLSN = rec.XID, false, 0
	if o.Prepared {
		o.XID = 0
	}

	f := redo.Read(rec.Data)
	o.Stamp = Timestamp(f.U64())
	o.Time = o.Stamp.Time()
	if rec.Info&infoHasFlags != 0 {
		o.decodeParts(&f, rec.Version)
	}
	if err := f.Err(); err != nil {
		return err
	}
	if !o.XID.IsNormal() {
		return errNoXID
	}
	return nil
}

// Plain is all that there is to the outcome of most transactions.
type Plain struct {
	Time      Timestamp
	XID       wal.XID
	Committed bool
}

// Plain returns the outcome of rec in short, unless that would leave something out.
func (o *Outcome) Plain(rec *wal.Record) (Plain, bool) {
	return Plain{o.Stamp, o.XID, o.Committed}, !o.Prepared && !o.HasOrigin && rec.Origin == 0 && len(o.SubXIDs)+len(o.Dropped) == 0
}

func (o *Outcome) decodeParts(f *redo.Fields, version wal.Version) {
	flags := f.U32()
	if flags&hasDatabase != 0 {
		f.Bytes(8)
	}
	if flags&hasSubXIDs != 0 {
		b := array(f, 4)
		for o.SubXIDs = slices.Grow(o.SubXIDs, len(b)/4); len(b) > 0; b = b[4:] {
			o.SubXIDs = append(o.SubXIDs, wal.XID(le.Uint32(b)))
		}
	}
	if flags&hasDropped != 0 {
		b := array(f, 12)
		for o.Dropped = slices.Grow(o.Dropped, len(b)/12); len(b) > 0; b = b[12:] {
			o.Dropped = append(o.Dropped, wal.Relation{
				Tablespace: wal.OID(le.Uint32(b)), Database: wal.OID(le.Uint32(b[4:])), File: wal.OID(le.Uint32(b[8:])),
			})
		}
	}
	if flags&hasStats != 0 {
		array(f, statsItemSize(version))
	}
	if flags&hasInvalidations != 0 && o.Committed {
		array(f, 16)
	}
	if flags&hasPreparedXID != 0 {
		if xid := wal.XID(f.U32()); o.Prepared {
			o.XID = xid
		}
		if flags&hasName != 0 {
			name, _, _ := bytes.Cut(f.Rest(), []byte{0})
			f.Bytes(len(name) + 1)
		}
	}
	if flags&hasOrigin != 0 {
		o.HasOrigin, o.OriginLSN, o.Stamp = true, wal.LSN(f.U64()), Timestamp(f.U64())
	}
}

var le = binary.LittleEndian

// array consumes a count and that many items, and returns the items.
func array(f *redo.Fields, itemSize int) []byte { return f.Bytes(int(f.U32()) * itemSize) }

func statsItemSize(version wal.Version) int {
	if version >= 18 {
		return 16
	}
	return 12
}
