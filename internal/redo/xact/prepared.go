package xact

import (
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

const preparedMagic = 0x57F94534

var errNotPrepared = errors.New("it is not the state of a prepared transaction")

// Prepared is what replay needs from the state of a prepared transaction.
type Prepared struct {
	XID       wal.XID
	Newest    wal.XID // the latest of XID and its subtransactions
	OriginLSN wal.LSN
}

// DecodePrepared reads the main data of a Prepare record. The same bytes and
// their CRC make a file in pg_twophase.
//
//	0  magic        24 owner            54 length of the name
//	4  file length  28 subtransactions  56 origin LSN
//	8  xid          32 other counts     64 origin time
//	12 database                         72 name, padded to 8; subtransactions; the rest
//	16 time
func DecodePrepared(state []byte) (Prepared, error) {
	f := redo.Read(state)
	magic, fileSize, xid := f.U32(), f.U32(), wal.XID(f.U32())
	f.Bytes(16)
	subXIDs := int(f.U32())
	f.Bytes(22)
	nameSize := int(f.U16())
	p := Prepared{XID: xid, Newest: xid, OriginLSN: wal.LSN(f.U64())}
	f.Bytes(8 + (nameSize+7)&^7)
	for b := f.Bytes(4 * subXIDs); len(b) > 0; b = b[4:] {
		if sub := wal.XID(le.Uint32(b)); p.Newest.Precedes(sub) {
			p.Newest = sub
		}
	}
	switch {
	case f.Err() != nil:
		return Prepared{}, f.Err()
	case magic != preparedMagic || int(fileSize) != len(state)+4:
		return Prepared{}, errNotPrepared
	case !xid.IsNormal():
		return Prepared{}, errNoXID
	}
	return p, nil
}
