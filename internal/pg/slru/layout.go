package slru

import (
	"math"

	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// MultiLayout is how a version stores multixacts. The offset of a member has 32
// bits and wraps around, until PostgreSQL 19 gives it 64.
type MultiLayout struct{ wide bool }

// MultiLayoutOf returns a version's layout.
func MultiLayoutOf(version wal.Version) MultiLayout { return MultiLayout{wide: version >= 19} }

// OffsetSize is the length of an entry of pg_multixact/offsets.
func (l MultiLayout) OffsetSize() int {
	if l.wide {
		return 8
	}
	return 4
}

// OffsetsPerPage is the number of entries on a page of pg_multixact/offsets.
func (l MultiLayout) OffsetsPerPage() uint64 { return uint64(page.Size / l.OffsetSize()) }

// MemberDigits is the least length of a name in pg_multixact/members.
func (l MultiLayout) MemberDigits() int {
	if l.wide {
		return 15
	}
	return 4
}

func (l MultiLayout) lastOffset() uint64 { return math.MaxUint64 >> (64 - 8*l.OffsetSize()) }

// Advance returns the offset that lies count members after another.
func (l MultiLayout) Advance(offset uint64, count int) uint64 {
	return (offset + uint64(count)) & l.lastOffset()
}

// OffsetPrecedes reports whether offset a was given out before b.
func (l MultiLayout) OffsetPrecedes(a, b uint64) bool {
	if l.wide {
		return a < b
	}
	return int32(a-b) < 0
}

// Entry returns the page of offsets p from m's entry on.
func (l MultiLayout) Entry(p []byte, m Multi) []byte {
	return p[int(uint64(m)%l.OffsetsPerPage())*l.OffsetSize():]
}

// Offset reads where m's members begin from p, the page that holds its entry.
func (l MultiLayout) Offset(p []byte, m Multi) uint64 {
	if l.wide {
		return le.Uint64(l.Entry(p, m))
	}
	return uint64(le.Uint32(l.Entry(p, m)))
}

// SetOffset is the reverse of Offset.
func (l MultiLayout) SetOffset(p []byte, m Multi, offset uint64) {
	if l.wide {
		le.PutUint64(l.Entry(p, m), offset)
	} else {
		le.PutUint32(l.Entry(p, m), uint32(offset))
	}
}
