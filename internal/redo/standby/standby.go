// Package standby decodes what a hot standby learns from the WAL: which transactions
// are running, and which rows are gone. It changes no file. RUNNING_XACTS has:
//
//	0 count   4 count of subtransactions   8 overflowed   12 next xid   16 oldest running xid
package standby

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

// Running is a list of the primary's open transactions, without the list.
type Running struct {
	// Overflowed says that a transaction had too many subtransactions to list.
	Overflowed   bool
	Next, Oldest wal.XID
}

// ListsRunning reports whether rec is a RUNNING_XACTS record.
func ListsRunning(rec *wal.Record) bool { return rec.Rmgr == wal.Standby && rec.Info&0xF0 == 0x10 }

// DecodeRunning reads a RUNNING_XACTS record.
func DecodeRunning(rec *wal.Record) (Running, error) {
	f := redo.Read(rec.Data)
	f.U64()
	overflowed := f.U8() != 0
	f.Bytes(3)
	return Running{overflowed, wal.XID(f.U32()), wal.XID(f.U32())}, f.Err()
}
