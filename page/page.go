// Package page reads and checks PostgreSQL's 8 kB data pages.
//
// Every relation fork is an array of pages with one layout, which has been
// the same from PostgreSQL 15 to 19. Numbers are little-endian.
//
//	0      8          10      12      14      16        18        20          24
//	+------+----------+-------+-------+-------+---------+---------+-----------+
//	| LSN  | checksum | flags | lower | upper | special | version | prune xid |
//	+------+----------+-------+-------+-------+---------+---------+-----------+
//	| line pointers -> | lower    free    upper | <- items | special space    |
//	+------------------+------------------------+----------+------------------+
//
// A Page is a view, not a copy: convert a buffer with (*page.Page)(buf).
// No method panics, whatever the bytes are. Only Init and the methods named Set
// change a page, and after them its checksum needs [Page.SetChecksum].
package page

import "encoding/binary"

const (
	// Size is the length of a page, and the only block size supported.
	Size = 8192
	// HeaderSize is the length of the header, up to the first line pointer.
	HeaderSize = 24

	layoutVersion = 4
)

var le = binary.LittleEndian

// Number is a page's place in its fork, counted across segment files.
type Number uint32

// Page is one block of a relation.
type Page [Size]byte

// Flags are the bits of a page header's flag word.
type Flags uint16

// The flags that PostgreSQL defines.
const (
	HasFreeLines Flags = 1 << iota // some line pointer may be unused
	Full                           // an update found no room here
	AllVisible                     // every tuple is visible to everyone
)

// Init makes p an empty page with at least special bytes of special space.
func (p *Page) Init(special int) {
	clear(p[:])
	start := Size - (special+7)&^7
	p.SetLower(HeaderSize)
	p.SetUpper(start)
	le.PutUint16(p[16:], uint16(start))
	le.PutUint16(p[18:], Size|layoutVersion)
}

// IsNew reports whether the header says that p was never initialised.
func (p *Page) IsNew() bool { return p.Upper() == 0 }

// LSN is the end of the last WAL record that changed p.
func (p *Page) LSN() LSN { return LSN(le.Uint32(p[0:]))<<32 | LSN(le.Uint32(p[4:])) }

// SetLSN stores the page's LSN.
func (p *Page) SetLSN(lsn LSN) {
	le.PutUint32(p[0:], uint32(lsn>>32))
	le.PutUint32(p[4:], uint32(lsn))
}

// Flags returns the header's flag word.
func (p *Page) Flags() Flags { return Flags(le.Uint16(p[10:])) }

// SetFlags replaces the header's flag word.
func (p *Page) SetFlags(f Flags) { le.PutUint16(p[10:], uint16(f)) }

// Lower is the offset at which free space starts.
func (p *Page) Lower() int { return int(le.Uint16(p[12:])) }

// SetLower moves the start of free space.
func (p *Page) SetLower(offset int) { le.PutUint16(p[12:], uint16(offset)) }

// Upper is the offset at which free space ends.
func (p *Page) Upper() int { return int(le.Uint16(p[14:])) }

// SetUpper moves the end of free space.
func (p *Page) SetUpper(offset int) { le.PutUint16(p[14:], uint16(offset)) }

// Special is the offset of the space that belongs to the access method.
func (p *Page) Special() int { return int(le.Uint16(p[16:])) }

// PruneXID is the oldest transaction whose end may make pruning worthwhile.
func (p *Page) PruneXID() XID { return XID(le.Uint32(p[20:])) }

// SetPruneXID stores the pruning hint.
func (p *Page) SetPruneXID(xid XID) { le.PutUint32(p[20:], uint32(xid)) }
