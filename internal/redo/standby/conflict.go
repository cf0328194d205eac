package standby

import (
	"encoding/binary"

	"github.com/pgahead/pgahead/wal"
)

// Removal is a record's notice that rows or index entries are gone, which
// transactions up to Horizon have deleted.
type Removal struct {
	Database wal.OID // 0 for a shared catalog
	Horizon  wal.XID
	// FullHorizon has the epoch too. It is 0 unless an index page is being used again.
	FullHorizon uint64
	// Catalog says that logical decoding may read the relation.
	Catalog bool
}

// removalLayout says where a record's main data has those fields.
type removalLayout struct {
	horizon, flags int
	catalog        byte
	reuse          bool // the data starts with the relation, and the horizon has 8 bytes
}

func layoutOfRemoval(rec *wal.Record) (removalLayout, bool) {
	const hasHorizon = 1 << 3
	switch kind, heapKind := rec.Info&0xF0, rec.Info&0x70; {
	case rec.Rmgr == wal.Heap2 && heapKind == 0x40: // VISIBLE
		return removalLayout{0, 4, 1 << 2, false}, true
	case rec.Rmgr == wal.Heap2 && rec.Version >= 17 && heapKind >= 0x10 && heapKind <= 0x30: // PRUNE_*
		flags := 1
		if rec.Version >= 19 {
			flags = 0
		}
		return removalLayout{2, flags, 1 << 1, false}, len(rec.Data) > flags && rec.Data[flags]&hasHorizon != 0
	case rec.Rmgr == wal.Heap2 && heapKind == 0x10, rec.Rmgr == wal.Btree && kind == 0x70: // PRUNE, DELETE
		return removalLayout{0, 8, 1, false}, true
	case rec.Rmgr == wal.Heap2 && heapKind == 0x30, rec.Rmgr == wal.Gist && kind == 0x10, rec.Rmgr == wal.Hash && kind == 0xC0: // FREEZE_PAGE, DELETE, VACUUM_ONE_PAGE
		return removalLayout{0, 6, 1, false}, true
	case rec.Rmgr == wal.SPGist && kind == 0x80: // VACUUM_REDIRECT
		return removalLayout{4, 8, 1, false}, true
	case rec.Rmgr == wal.Btree && kind == 0xD0, rec.Rmgr == wal.Gist && kind == 0x20: // REUSE_PAGE, PAGE_REUSE
		return removalLayout{16, 24, 1, true}, true
	}
	return removalLayout{}, false
}

// RemovalOf returns what a record of PostgreSQL 16 or later removes, if anything.
func RemovalOf(rec *wal.Record) (r Removal, ok bool) {
	l, ok := layoutOfRemoval(rec)
	if !ok || rec.Version < 16 || len(rec.Data) < max(l.flags+1, l.horizon+4) || !l.reuse && len(rec.Blocks) == 0 {
		return r, false
	}
	le := binary.LittleEndian
	r.Horizon, r.Catalog = wal.XID(le.Uint32(rec.Data[l.horizon:])), rec.Data[l.flags]&l.catalog != 0
	if l.reuse {
		r.Database, r.FullHorizon = wal.OID(le.Uint32(rec.Data[4:])), le.Uint64(rec.Data[l.horizon:])
	} else {
		r.Database = rec.Blocks[0].Relation.Database
	}
	return r, r.Horizon != 0
}
