package clusterstate

import (
	"context"

	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

// The MultiXact records. Every field but a page number has four bytes,
// except that from PostgreSQL 19 on an offset has eight and is aligned.
const (
	zeroOffsets    = 0x00 // page
	zeroMembers    = 0x10 // page
	createMulti    = 0x20 // multixact, offset, count, then an xid and a mode for each member
	truncateMultis = 0x30 // database, from and to as multixacts, from and to as offsets; from 19 on without the "from"s
)

func (s *State) applyMultiXact(ctx context.Context, rec *wal.Record) error {
	f := redo.Read(rec.Data)
	switch kind := rec.Info & 0xF0; kind {
	case createMulti:
		return s.createMulti(ctx, rec.Version, &f)
	case truncateMultis:
		return s.truncateMultis(rec.Version, &f)
	case zeroOffsets, zeroMembers:
		number := pageNumber(&f, rec.Version)
		if f.Err() != nil {
			return f.Err()
		}
		if kind == zeroOffsets {
			return s.store.ZeroOffsets(ctx, number)
		}
		return s.store.ZeroMembers(ctx, number)
	}
	return redo.ErrUnknownType
}

func (s *State) truncateMultis(version wal.Version, f *redo.Fields) error {
	var oldest uint32
	var from, to uint64
	database := wal.OID(f.U32())
	if version >= 19 {
		oldest, to = f.U32(), f.U64()
	} else {
		_, oldest, from, to = f.U32(), f.U32(), uint64(f.U32()), uint64(f.U32())
	}
	if f.Err() != nil {
		return f.Err()
	}
	s.now.OldestMulti, s.now.OldestMultiDatabase = oldest, database
	return s.store.TruncateMultis(slru.Multi(oldest), from, to)
}

func (s *State) createMulti(ctx context.Context, version wal.Version, f *redo.Fields) error {
	multi, offset := slru.Multi(f.U32()), uint64(f.U32())
	next := multi + 1 // older servers pass over 0 only when they come to use it
	if version >= 19 {
		offset, next = f.U64(), multi.Next()
	}
	count := f.U32()
	list := redo.Read(f.Bytes(8 * int(count)))
	if f.Err() != nil {
		return f.Err()
	}
	s.members = s.members[:0]
	for range count {
		xid, mode := wal.XID(list.U32()), list.U32()
		if mode > uint32(slru.Update) {
			return errInvalid
		}
		s.pass(xid)
		s.members = append(s.members, slru.Member{XID: xid, Mode: slru.Mode(mode)})
	}
	s.raiseMulti(next, s.multis.Advance(offset, int(count)))
	return s.store.AddMulti(ctx, multi, offset, s.members)
}
