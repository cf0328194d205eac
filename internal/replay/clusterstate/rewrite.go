package clusterstate

import (
	"context"
	"fmt"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

func isRewrite(heap2 *wal.Record) bool { return heap2.Info&0x70 == 0 }

// applyRewrite adds to a file in pg_logical/mappings, which tells logical
// decoding where VACUUM FULL or CLUSTER has moved a catalog's rows.
//
//	0 xid   4 database   8 relation   16 offset in the file
//	24 count   32 LSN of the rewrite's start   40 mappings, 36 bytes each
func (f *files) applyRewrite(ctx context.Context, rec *wal.Record) error {
	const mappingSize = 36
	r := redo.Read(rec.Data)
	xid, database, relation, _ := r.U32(), r.U32(), r.U32(), r.U32()
	offset, count, _, start := int64(r.U64()), r.U32(), r.U32(), r.U64()
	mappings := r.Bytes(int(count) * mappingSize)
	if r.Err() != nil {
		return r.Err()
	}
	// Each mapping before these has been in WAL since the rewrite began.
	if offset < 0 || start > uint64(rec.LSN) || uint64(offset) > uint64(rec.LSN)-start {
		return errInvalid
	}
	if err := f.beforeWrite(ctx); err != nil {
		return err
	}
	name := fmt.Sprintf("map-%x-%x-%X_%X-%x-%x", database, relation, uint32(start>>32), uint32(start), xid, uint32(rec.XID))
	return f.fs.Patch(ctx, f.dir.Join("pg_logical", "mappings", name), offset, offset, mappings)
}
