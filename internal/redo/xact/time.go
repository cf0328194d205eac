package xact

import (
	"encoding/binary"
	"time"

	"github.com/pgahead/pgahead/wal"
)

// EndTime returns Outcome.Time without decoding the rest of the record. It
// reports false unless rec ends a transaction.
func EndTime(rec *wal.Record) (time.Time, bool) {
	if !Ends(rec) || len(rec.Data) < 8 {
		return time.Time{}, false
	}
	return Timestamp(binary.LittleEndian.Uint64(rec.Data)).Time(), true
}
