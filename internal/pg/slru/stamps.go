package slru

import (
	"context"

	"github.com/pgahead/pgahead/page"
)

const (
	stampSize     = 10
	stampsPerPage = page.Size / stampSize
)

// SetStamp records when a transaction committed, in microseconds since 2000
// began, and the replication origin that it came from.
func (s *Store) SetStamp(ctx context.Context, xid XID, time int64, origin uint16) error {
	b, err := s.stamps.get(ctx, uint64(xid)/stampsPerPage)
	if err != nil {
		return err
	}
	entry := b.data[xid%stampsPerPage*stampSize:]
	le.PutUint64(entry, uint64(time))
	le.PutUint16(entry[8:], origin)
	b.dirty = true
	return nil
}

// ZeroStamps starts a page of pg_commit_ts.
func (s *Store) ZeroStamps(ctx context.Context, number uint64) error {
	return s.stamps.zero(ctx, number)
}

// StartStamps makes sure that pg_commit_ts has the page for the next
// transaction, which no record will start.
func (s *Store) StartStamps(ctx context.Context, next XID) error {
	number := uint64(next) / stampsPerPage
	if ok, err := s.stamps.onDisk(number); ok || err != nil {
		return err
	}
	return s.stamps.zero(ctx, number)
}

// TruncateStamps removes the segments of pg_commit_ts before a page.
func (s *Store) TruncateStamps(cutoff uint64) error {
	s.stamps.newest = cutoff // the server trusts the record here
	return s.stamps.truncate(cutoff, xidShift)
}

// RemoveStamps removes the files of pg_commit_ts. As in the server, changed
// pages that are still cached will be written again. Nothing reads them, and
// which ones they are depends on the size of the cache.
func (s *Store) RemoveStamps() error {
	// The server's crash recovery flushes nothing on the way, and pgahead's may.
	for _, b := range s.stamps.cache {
		b.dirty = b.dirty || b.written
	}
	return s.stamps.doom(func(uint64) bool { return true })
}
