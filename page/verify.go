package page

import (
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/sys/checksum"
)

// The errors of Verify match one of these.
var (
	ErrChecksum = errors.New("checksum mismatch")
	ErrHeader   = errors.New("invalid page header")
)

var zeroPage Page

// IsZero reports whether every byte of p is zero, as in a page that a relation
// has been extended by and that was never written.
func (p *Page) IsZero() bool { return *p == zeroPage }

// Checksum computes the checksum that p should carry as block n of its fork.
// It only reads p, so the page may be shared.
func (p *Page) Checksum(n Number) uint16 { return checksum.Page((*[Size]byte)(p), uint32(n)) }

// StoredChecksum is the checksum that the header carries.
func (p *Page) StoredChecksum() uint16 { return le.Uint16(p[8:]) }

// SetChecksum stores the checksum for block n. Like the server, it leaves a
// page that was never initialised alone.
func (p *Page) SetChecksum(n Number) {
	if !p.IsNew() {
		le.PutUint16(p[8:], p.Checksum(n))
	}
}

// Verify returns nil exactly if the server would accept p as block n: it is
// all zeros, or its header is sound and, in a cluster with checksums, its
// checksum is right.
func (p *Page) Verify(n Number, checksums bool) error {
	if p.IsNew() {
		if p.IsZero() {
			return nil
		}
		return fmt.Errorf("%w: it marks the page as never used, but the page is not all zeros", ErrHeader)
	}
	if checksums {
		if sum := p.Checksum(n); sum != p.StoredChecksum() {
			return fmt.Errorf("%w: the page carries %04X and its content gives %04X", ErrChecksum, p.StoredChecksum(), sum)
		}
	}
	if p.Flags()&^(HasFreeLines|Full|AllVisible) != 0 {
		return fmt.Errorf("%w: unknown flags %#04x", ErrHeader, uint16(p.Flags()))
	}
	if p.Lower() > p.Upper() || p.Upper() > p.Special() || p.Special() > Size || p.Special()%8 != 0 {
		return fmt.Errorf("%w: impossible bounds (lower %d, upper %d, special %d)", ErrHeader, p.Lower(), p.Upper(), p.Special())
	}
	return nil
}

// VerifyLayout checks what Verify, like the server, does not: that a page in use
// states this size and layout version, and that its free space starts after the
// header. It matters most where there are no checksums.
func (p *Page) VerifyLayout() error {
	switch version := le.Uint16(p[18:]); {
	case p.IsNew():
	case version != Size|layoutVersion:
		return fmt.Errorf("%w: size and layout version %#04x in place of %#04x", ErrHeader, version, Size|layoutVersion)
	case p.Lower() < HeaderSize:
		return fmt.Errorf("%w: free space starts at byte %d, inside the header", ErrHeader, p.Lower())
	}
	return nil
}
