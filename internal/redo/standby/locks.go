package standby

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

// Lock is an ACCESS EXCLUSIVE lock on a relation.
type Lock struct {
	XID                wal.XID
	Database, Relation wal.OID
}

// TakenLock returns the lock that a transaction logs as it takes it. The lists of held
// locks that come with checkpoints do not count.
//
//	0 count   4 xid   8 database   12 relation
func TakenLock(rec *wal.Record) (Lock, bool) {
	f := redo.Read(rec.Data)
	count, lock := f.U32(), Lock{wal.XID(f.U32()), wal.OID(f.U32()), wal.OID(f.U32())}
	return lock, rec.Rmgr == wal.Standby && rec.Info&0xF0 == 0 && f.Err() == nil && count == 1 && lock.XID == rec.XID
}
