package target

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

// Parent reports whether rec ends or prepares a transaction that has the target
// xid among its subtransactions, and returns that transaction. The server never
// stops at such a target. Only a record that holds the xid's bytes is decoded.
func (t Target) Parent(rec *wal.Record) (wal.XID, bool) {
	if t.Kind != XID || rec == nil || rec.Rmgr != wal.Transaction {
		return 0, false
	}
	var xid [4]byte
	if binary.LittleEndian.PutUint32(xid[:], uint32(t.XID)); !bytes.Contains(rec.Data, xid[:]) {
		return 0, false
	}
	if xact.Type(rec) == xact.Prepare {
		return preparedParent(rec.Data, xid)
	}
	var outcome xact.Outcome
	if outcome.Decode(rec) != nil || !slices.Contains(outcome.SubXIDs, t.XID) {
		return 0, false
	}
	return outcome.XID, true
}

// preparedParent looks in the state that xact.DecodePrepared describes and checks.
func preparedParent(state []byte, xid [4]byte) (wal.XID, bool) {
	prepared, err := xact.DecodePrepared(state)
	if err != nil {
		return 0, false
	}
	count, nameSize := int(binary.LittleEndian.Uint32(state[28:])), int(binary.LittleEndian.Uint16(state[54:]))
	for subs := state[72+(nameSize+7)&^7:][:4*count]; len(subs) > 0; subs = subs[4:] {
		if [4]byte(subs) == xid {
			return prepared.XID, true
		}
	}
	return 0, false
}
