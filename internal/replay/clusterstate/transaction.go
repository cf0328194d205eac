package clusterstate

import (
	"context"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

func (s *State) applyTransaction(ctx context.Context, rec *wal.Record, o *xact.Outcome) error {
	switch xact.Type(rec) {
	case xact.Assignment, xact.Invalidations:
		return nil // they matter only to a standby's queries
	case xact.Prepare:
		p, err := xact.DecodePrepared(rec.Data)
		if err != nil {
			return err
		}
		s.pass(p.XID)
		s.origins.advance(rec.Origin, p.OriginLSN, false)
		return s.prepared.add(ctx, p, rec)
	}
	if o == nil || !xact.Ends(rec) {
		o = new(xact.Outcome)
		if err := o.Decode(rec); err != nil {
			return err
		}
	}
	if err := s.end(ctx, xact.Plain{Time: o.Stamp, XID: o.XID, Committed: o.Committed}, rec.Origin); err != nil {
		return err
	}
	for _, xid := range o.SubXIDs {
		if err := s.end(ctx, xact.Plain{Time: o.Stamp, XID: xid, Committed: o.Committed}, rec.Origin); err != nil {
			return err
		}
	}
	if o.HasOrigin {
		s.origins.advance(rec.Origin, o.OriginLSN, false)
	}
	if o.Prepared {
		s.prepared.finish(o.XID)
	}
	return nil
}

// end gives an outcome to a transaction or to one of its subtransactions.
func (s *State) end(ctx context.Context, o xact.Plain, origin uint16) error {
	xid := o.XID
	s.pass(xid)
	if !o.Committed {
		return s.store.SetStatus(ctx, xid, slru.Aborted)
	}
	if s.parameters.TrackCommitTimestamp {
		if s.now.NewestCommitTsXID.Precedes(xid) {
			s.now.NewestCommitTsXID = xid
		}
		if err := s.store.SetStamp(ctx, xid, int64(o.Time), origin); err != nil {
			return err
		}
	}
	return s.store.SetStatus(ctx, xid, slru.Committed)
}

// isOpen reports whether a transaction had begun and not ended, as far as the
// starting checkpoint and pg_xact know.
func (s *State) isOpen(ctx context.Context, xid wal.XID) (bool, error) {
	if !xid.Precedes(s.nextXID()) {
		return false, nil
	}
	status, err := s.store.Status(ctx, xid)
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

func (s *State) applyCLOG(ctx context.Context, rec *wal.Record) error {
	f := redo.Read(rec.Data)
	number := pageNumber(&f, rec.Version)
	switch kind := rec.Info & 0xF0; {
	case f.Err() != nil:
		return f.Err()
	case kind == zeroPage:
		return s.store.ZeroStatuses(ctx, number)
	case kind == truncate:
		return s.store.TruncateStatuses(number)
	}
	return redo.ErrUnknownType
}

// CutsAllStatuses reports whether rec removes every file of pg_xact that has a
// transaction from before a checkpoint.
func CutsAllStatuses(rec *wal.Record, checkpoint control.Checkpoint) bool {
	if rec.Rmgr != wal.CLOG || rec.Info&0xF0 != truncate {
		return false
	}
	f := redo.Read(rec.Data)
	first := slru.FirstInSegment(slru.SegmentOf(pageNumber(&f, rec.Version)))
	return f.Err() == nil && !first.Precedes(slru.XID(checkpoint.NextXID))
}

func (s *State) applyCommitTs(ctx context.Context, rec *wal.Record) error {
	f := redo.Read(rec.Data)
	number := pageNumber(&f, rec.Version)
	switch kind := rec.Info & 0xF0; {
	case f.Err() != nil:
		return f.Err()
	case kind == zeroPage:
		return s.store.ZeroStamps(ctx, number)
	case kind != truncate:
		return redo.ErrUnknownType
	}
	oldest := wal.XID(f.U32())
	if f.Err() != nil {
		return f.Err()
	}
	if s.now.OldestCommitTsXID != 0 && s.now.OldestCommitTsXID.Precedes(oldest) {
		s.now.OldestCommitTsXID = oldest
	}
	return s.store.TruncateStamps(number)
}
