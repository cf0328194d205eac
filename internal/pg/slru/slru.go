// Package slru reads and changes the arrays that PostgreSQL indexes by
// transaction or multixact id: pg_xact, pg_multixact and pg_commit_ts.
//
// Each array is a directory of segments of 32 pages, named by their number in
// hexadecimal. A page has no header and no checksum:
//
//	pg_xact               32768 statuses of 2 bits, lowest bits first
//	pg_commit_ts          819 entries: time 8, origin 2
//	pg_multixact/offsets  2048 offsets of 4 bytes: where each multixact's members begin
//	pg_multixact/members  409 groups: four lock modes of 1 byte, then four xids
//
// A Reader only reads. A Store changes pages in a bounded cache and writes
// them when it is full or flushed. Neither is safe for concurrent use.
package slru

import (
	"context"
	"encoding/binary"
	"errors"
	"path/filepath"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/durable"
)

var le = binary.LittleEndian

// Reader answers questions about transactions and multixacts. A page that is
// not on disk is an error that matches fs.ErrNotExist.
type Reader struct {
	xact, offsets, members array
}

// NewReader reads the arrays of a data directory. It holds no file open.
func NewReader(e *aio.Engine, dataDir string) *Reader {
	r := newReader(&disk{fs: Disk{durable.New(e, 0, 0)}}, dataDir)
	return &r
}

func newReader(d *disk, dataDir string) Reader {
	return Reader{
		xact:    newArray(d, filepath.Join(dataDir, "pg_xact"), statusesPerPage),
		offsets: newArray(d, filepath.Join(dataDir, "pg_multixact", "offsets"), offsetsPerPage),
		members: newArray(d, filepath.Join(dataDir, "pg_multixact", "members"), membersPerPage),
	}
}

// Store changes the arrays as WAL replay does. Like the server in recovery,
// it reads a segment that is missing as zeros, since a truncation that is yet
// to be replayed may already have removed it.
type Store struct {
	Reader
	stamps array
	early  earlyPage
}

// NewStore opens the arrays for a replay that starts with these counters. It
// calls beforeWrite ahead of every batch of changes on disk.
func NewStore(fs Files, dataDir string, nextXID XID, nextMulti Multi, beforeWrite func(context.Context) error) *Store {
	d := &disk{fs: fs, beforeWrite: beforeWrite}
	s := &Store{Reader: newReader(d, dataDir), stamps: newArray(d, filepath.Join(dataDir, "pg_commit_ts"), stampsPerPage)}
	s.xact.newest = uint32(nextXID) / statusesPerPage
	s.offsets.newest = uint32(nextMulti) / offsetsPerPage
	return s
}

// Flush writes every change. They are durable after the next Sync of the FS.
func (s *Store) Flush(ctx context.Context) error {
	for _, a := range []*array{&s.xact, &s.stamps, &s.offsets, &s.members} {
		if err := a.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

var errPageRange = errors.New("the record names a page beyond the last id")
