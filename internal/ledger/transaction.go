package ledger

import (
	"context"

	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

func (l *Ledger) applyTransaction(ctx context.Context, rec *wal.Record) error {
	switch xact.Type(rec) {
	case xact.Assignment, xact.Invalidations:
		return nil // they matter only to a standby's queries
	case xact.Prepare:
		p, err := xact.DecodePrepared(rec.Data)
		if err != nil {
			return err
		}
		l.pass(p.XID)
		l.origins.advance(rec.Origin, p.OriginLSN, false)
		return l.prepared.add(ctx, p, rec)
	}
	o := &l.outcome
	if err := o.Decode(rec); err != nil {
		return err
	}
	if err := l.end(ctx, o.XID, rec.Origin); err != nil {
		return err
	}
	for _, xid := range o.SubXIDs {
		if err := l.end(ctx, xid, rec.Origin); err != nil {
			return err
		}
	}
	if o.HasOrigin {
		l.origins.advance(rec.Origin, o.OriginLSN, false)
	}
	if o.Prepared {
		l.prepared.finish(o.XID)
	}
	return nil
}

// end gives l.outcome to a transaction or to one of its subtransactions.
func (l *Ledger) end(ctx context.Context, xid wal.XID, origin uint16) error {
	l.pass(xid)
	if !l.outcome.Committed {
		return l.store.SetStatus(ctx, xid, slru.Aborted)
	}
	if l.parameters.TrackCommitTimestamp {
		if l.now.NewestCommitTsXID.Precedes(xid) {
			l.now.NewestCommitTsXID = xid
		}
		if err := l.store.SetStamp(ctx, xid, int64(l.outcome.Stamp), origin); err != nil {
			return err
		}
	}
	return l.store.SetStatus(ctx, xid, slru.Committed)
}

// isOpen reports whether a transaction had begun and not ended, as far as the
// starting checkpoint and pg_xact know.
func (l *Ledger) isOpen(ctx context.Context, xid wal.XID) (bool, error) {
	if !xid.Precedes(l.nextXID()) {
		return false, nil
	}
	status, err := l.store.Status(ctx, xid)
	return status != slru.Committed && status != slru.Aborted, err
}

// The records of pg_xact and of pg_commit_ts. Both begin with a page number.
const (
	zeroPage = 0x00
	truncate = 0x10 // page, oldest xid
)

// pageNumber consumes the number of a page in one of the slru arrays.
func pageNumber(f *redo.Fields, version wal.Version) uint64 {
	if version >= 17 {
		return f.U64()
	}
	return uint64(f.U32())
}

func (l *Ledger) applyCLOG(ctx context.Context, rec *wal.Record) error {
	f := redo.Read(rec.Data)
	number := pageNumber(&f, rec.Version)
	switch kind := rec.Info & 0xF0; {
	case f.Err() != nil:
		return f.Err()
	case kind == zeroPage:
		return l.store.ZeroStatuses(ctx, number)
	case kind == truncate:
		return l.store.TruncateStatuses(number)
	}
	return redo.ErrUnknownType
}

func (l *Ledger) applyCommitTs(ctx context.Context, rec *wal.Record) error {
	f := redo.Read(rec.Data)
	number := pageNumber(&f, rec.Version)
	switch kind := rec.Info & 0xF0; {
	case f.Err() != nil:
		return f.Err()
	case kind == zeroPage:
		return l.store.ZeroStamps(ctx, number)
	case kind != truncate:
		return redo.ErrUnknownType
	}
	oldest := wal.XID(f.U32())
	if f.Err() != nil {
		return f.Err()
	}
	if l.now.OldestCommitTsXID != 0 && l.now.OldestCommitTsXID.Precedes(oldest) {
		l.now.OldestCommitTsXID = oldest
	}
	return l.store.TruncateStamps(number)
}
