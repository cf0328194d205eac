package clusterstate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/internal/checksum"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/wal"
)

// applyRelMap replaces a pg_filenode.map, which says where the catalogs are
// that pg_class cannot. The record holds the whole file:
//
//	database 4 | tablespace 4 | length 4 | the file
func (f *files) applyRelMap(ctx context.Context, rec *wal.Record) error {
	if rec.Info&0xF0 != 0 {
		return redo.ErrUnknownType
	}
	r := redo.Read(rec.Data)
	database, tablespace := wal.OID(r.U32()), wal.OID(r.U32())
	content := r.Bytes(int(r.U32()))
	if r.Err() != nil {
		return r.Err()
	}
	size, sealed := 524, 524
	if rec.Version == 15 {
		size, sealed = 512, 508 // padding follows the CRC
	}
	if len(content) != size {
		return errInvalid
	}
	if _, ok := checksum.Unseal(content[:sealed]); !ok {
		return errInvalid
	}
	if err := f.beforeWrite(ctx); err != nil {
		return err
	}
	// The directory is missing if an earlier replay has dropped the database.
	dir := f.dir.Join(f.dir.DatabasePath(tablespace, database))
	if err := f.fs.MkdirAll(dir); err != nil {
		return err
	}
	return f.fs.WriteFile(ctx, filepath.Join(dir, "pg_filenode.map"), content)
}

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
	path := f.dir.Join("pg_logical", "mappings", name)
	file, err := f.fs.Open(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer f.fs.Touch(path)
	if err = file.Truncate(offset); err == nil {
		_, err = file.WriteAt(ctx, mappings, offset)
	}
	return errors.Join(err, file.Close())
}
