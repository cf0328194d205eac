// Package slru reads and changes the arrays that PostgreSQL indexes by
// transaction or multixact id: pg_xact, pg_multixact and pg_commit_ts.
//
// Each array is a directory of segments of 32 pages, named by their number in
// hexadecimal. A page has no header and no checksum:
//
//	pg_xact               32768 statuses of 2 bits, lowest bits first
//	pg_commit_ts          819 entries: time 8, origin 2
//	pg_multixact/offsets  2048 offsets of 4 bytes, or 1024 of 8: where each multixact's members begin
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
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// Reader answers questions about transactions and multixacts. A page that is
// not on disk is an error that matches fs.ErrNotExist.
type Reader struct {
	xact, offsets, members array
	multis                 MultiLayout
}

// NewReader reads the arrays of a data directory. It holds no file open.
func NewReader(e *aio.Engine, dataDir string, version wal.Version) *Reader {
	r := newReader(&disk{fs: Disk{durable.New(e, 0, 0)}}, dataDir, version)
	return &r
}

func newReader(d *disk, dataDir string, version wal.Version) Reader {
	multis := MultiLayoutOf(version)
	r := Reader{
		multis:  multis,
		xact:    newArray(d, filepath.Join(dataDir, "pg_xact"), statusesPerPage),
		offsets: newArray(d, filepath.Join(dataDir, "pg_multixact", "offsets"), multis.OffsetsPerPage()),
		members: newArray(d, filepath.Join(dataDir, "pg_multixact", "members"), membersPerPage),
	}
	r.members.digits, r.members.lastPage = multis.MemberDigits(), multis.lastOffset()/membersPerPage
	return r
}

// Store changes the arrays as WAL replay does. Like the server in recovery,
// it reads a segment that is missing as zeros, since a truncation that is yet
// to be replayed may already have removed it.
type Store struct {
	Reader
	stamps array
	early  earlyPage
}

// NewStore opens the arrays for a replay that starts from a checkpoint. It
// calls beforeWrite ahead of every batch of changes on disk.
func NewStore(fs Files, dataDir string, version wal.Version, start control.Checkpoint, beforeWrite func(context.Context) error) *Store {
	d := &disk{fs: fs, beforeWrite: beforeWrite}
	s := &Store{Reader: newReader(d, dataDir, version), stamps: newArray(d, filepath.Join(dataDir, "pg_commit_ts"), stampsPerPage)}
	s.xact.newest = uint64(XID(start.NextXID)) / statusesPerPage
	s.offsets.newest = s.offsetsPage(Multi(start.NextMulti))
	s.members.newest = start.NextMultiOffset / membersPerPage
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
