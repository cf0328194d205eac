package slru

import (
	"context"

	"github.com/pgahead/pgahead/page"
)

// XID is a 32-bit transaction id.
type XID = page.XID

// Status is what pg_xact says of a transaction.
type Status uint8

// The statuses. After a crash, InProgress means aborted unless the
// transaction is prepared, and so does SubCommitted.
const (
	InProgress Status = iota
	Committed
	Aborted
	SubCommitted
)

const statusesPerPage = page.Size * 4

// Status looks up a normal transaction id.
func (r *Reader) Status(ctx context.Context, xid XID) (Status, error) {
	b, err := r.xact.get(ctx, uint64(xid)/statusesPerPage)
	if err != nil {
		return 0, err
	}
	return Status(b.data[xid/4%page.Size] >> (xid % 4 * 2) & 3), nil
}

// SetStatus records how a transaction ended.
func (s *Store) SetStatus(ctx context.Context, xid XID, status Status) error {
	b, err := s.xact.get(ctx, uint64(xid)/statusesPerPage)
	if err != nil {
		return err
	}
	cell, shift := &b.data[xid/4%page.Size], xid%4*2
	*cell, b.dirty = *cell&^(3<<shift)|byte(status)<<shift, true
	return nil
}

// ZeroStatuses starts a page of pg_xact.
func (s *Store) ZeroStatuses(ctx context.Context, number uint64) error {
	return s.xact.zero(ctx, number)
}

// TruncateStatuses removes the segments of pg_xact before a page.
func (s *Store) TruncateStatuses(cutoff uint64) error { return s.xact.truncate(cutoff, xidShift) }

// StatusesPerSegment is how many transactions one file of pg_xact covers.
const StatusesPerSegment = statusesPerPage * segmentPages

// SegmentOf returns the number of the file that holds a page.
func SegmentOf(page uint64) uint32 { return uint32(page / segmentPages) }

// FirstInSegment returns the first normal transaction id in a file of pg_xact.
func FirstInSegment(segment uint32) XID { return XID(max(segment*StatusesPerSegment, 3)) }

// OldestStatus returns oldest or, if TruncateStatuses has removed its file, the
// first transaction whose status is left.
func (s *Store) OldestStatus(oldest XID) XID {
	if first := FirstInSegment(uint32(s.xact.first)); s.xact.truncated && oldest.Precedes(first) {
		return first
	}
	return oldest
}
