package slru

import (
	"context"
	"fmt"
	"math"

	"github.com/pgahead/pgahead/page"
)

// Multi is a multixact id. Ids wrap around, and 0 is not one.
type Multi uint32

// Precedes reports whether m is older than n, allowing for wraparound.
func (m Multi) Precedes(n Multi) bool { return int32(m-n) < 0 }

// Next returns the id after m.
func (m Multi) Next() Multi { return max(m+1, 1) }

// Mode is what a member of a multixact did to the row.
type Mode uint8

// The modes. The first four only lock.
const (
	ForKeyShare Mode = iota
	ForShare
	ForNoKeyUpdate
	ForUpdate
	NoKeyUpdate
	Update
)

// Member is one transaction of a multixact.
type Member struct {
	XID  XID
	Mode Mode
}

// Updates reports whether the member changed or deleted the row.
func (m Member) Updates() bool { return m.Mode > ForUpdate }

const (
	groupSize      = 4 + 4*4
	membersPerPage = page.Size / groupSize * 4

	// maxMembers is more than a server has processes and subtransactions to
	// hold locks on one row with.
	maxMembers = 1 << 20
)

// Members appends the members of m to list. The newest multixact ends where
// the next will begin, so Members needs those two counters from pg_control.
func (r *Reader) Members(ctx context.Context, list []Member, m, nextMulti Multi, nextOffset uint64) ([]Member, error) {
	from, err := r.offset(ctx, m)
	to := nextOffset
	if err == nil && m.Next() != max(nextMulti, 1) {
		to, err = r.offset(ctx, m.Next())
	}
	if err != nil {
		return list, err
	}
	if count := (to - from) & r.multis.lastOffset(); from == 0 || count == 0 || count > maxMembers {
		return list, fmt.Errorf("%s is damaged: it gives multixact %d the members %d to %d", r.offsets.dir, m, from, to)
	}
	for offset := from; offset != to; offset = r.multis.Advance(offset, 1) {
		b, err := r.members.get(ctx, offset/membersPerPage)
		if err != nil {
			return list, err
		}
		mode, xid := memberAt(b, offset)
		if id := XID(le.Uint32(xid)); id != 0 { // offset 0 is passed over at wraparound
			list = append(list, Member{id, Mode(*mode)})
		}
	}
	return list, nil
}

func (r *Reader) offset(ctx context.Context, m Multi) (uint64, error) {
	b, err := r.offsets.get(ctx, r.offsetsPage(m))
	if err != nil {
		return 0, err
	}
	return r.multis.Offset(b.data[:], m), nil
}

func (r *Reader) offsetsPage(m Multi) uint64 { return uint64(m) / r.offsets.perPage }

func memberAt(b *buffer, offset uint64) (mode *byte, xid []byte) {
	group := b.data[offset%membersPerPage/4*groupSize:]
	return &group[offset%4], group[4+offset%4*4:]
}

// earlyPage deals with WAL from the minor releases before late 2025. Those
// start a page of offsets when its first multixact is made. Later ones store
// each multixact's end in the next one's entry, so replay needs the page one
// multixact sooner, and must then not wipe it at the record that starts it.
type earlyPage struct {
	started bool // some page of offsets has been zeroed, so array.newest is exact
	pending bool // the newest page was zeroed early, and its record has yet to come
}

// AddMulti records a multixact whose members begin at offset.
func (s *Store) AddMulti(ctx context.Context, m Multi, offset uint64, members []Member) error {
	s.early.pending = false
	if here, next := s.offsetsPage(m), s.offsetsPage(m.Next()); here != next && !s.multis.wide {
		if err := s.startEarly(ctx, here, next); err != nil {
			return err
		}
	}
	if err := s.setOffset(ctx, m, offset); err != nil {
		return err
	}
	if err := s.setOffset(ctx, m.Next(), max(s.multis.Advance(offset, len(members)), 1)); err != nil {
		return err
	}
	for _, member := range members {
		b, err := s.members.get(ctx, offset/membersPerPage)
		if err != nil {
			return err
		}
		mode, xid := memberAt(b, offset)
		*mode, b.dirty = byte(member.Mode), true
		le.PutUint32(xid, uint32(member.XID))
		offset = s.multis.Advance(offset, 1)
	}
	return nil
}

func (s *Store) startEarly(ctx context.Context, here, next uint64) error {
	have := s.offsets.newest != here
	if !s.early.started {
		// The checkpoint's counter does not say: it may have been taken
		// between the start of the page and the first use of it.
		onDisk, err := s.offsets.onDisk(next)
		if err != nil {
			return err
		}
		have = onDisk || s.offsets.grows(next)
	}
	if have {
		return nil
	}
	s.early = earlyPage{started: true, pending: true}
	return s.offsets.zero(ctx, uint64(next))
}

func (s *Store) setOffset(ctx context.Context, m Multi, offset uint64) error {
	b, err := s.offsets.get(ctx, s.offsetsPage(m))
	if err != nil {
		return err
	}
	s.multis.SetOffset(b.data[:], m, offset)
	b.dirty = true
	return nil
}

// ZeroOffsets starts a page of pg_multixact/offsets, unless AddMulti just has.
func (s *Store) ZeroOffsets(ctx context.Context, number uint64) error {
	done := s.early.pending && number == s.offsets.newest
	s.early = earlyPage{started: true}
	if done {
		return nil
	}
	return s.offsets.zero(ctx, number)
}

// ZeroMembers starts a page of pg_multixact/members.
func (s *Store) ZeroMembers(ctx context.Context, number uint64) error {
	return s.members.zero(ctx, number)
}

// TruncateMultis removes the segments that only multixacts before oldest
// need. Their members run from one offset up to the other. Where offsets do not
// wrap, all that lies before the second goes.
func (s *Store) TruncateMultis(oldest Multi, fromOffset, toOffset uint64) error {
	const perSegment = membersPerPage * segmentPages
	from, to := fromOffset/perSegment, toOffset/perSegment
	if s.multis.wide {
		if from = 0; s.members.newest < toOffset/membersPerPage {
			to = 0 // the server too leaves a cut past the newest page undone
		}
	}
	err := s.members.remove(func(segment uint64) bool {
		if from <= to {
			return from <= segment && segment < to
		}
		return from <= segment && segment <= math.MaxUint32/perSegment || segment < to
	})
	if err != nil {
		return err
	}
	// The page of oldest itself may not have been started yet.
	before := oldest - 1
	if before == 0 {
		before = math.MaxUint32
	}
	return s.offsets.truncate(s.offsetsPage(before), multiShift)
}
