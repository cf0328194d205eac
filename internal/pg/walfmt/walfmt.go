// Package walfmt knows how WAL is cut into pages, for the reader and for the
// few records that pgahead appends.
//
//	0       2      4          8         16          20    24          32        36          40
//	+-------+------+----------+---------+-----------+-----+-----------+---------+-----------+
//	| magic | info | timeline | address | remaining | pad | system id | segment | page size |
//	+-------+------+----------+---------+-----------+-----+-----------+---------+-----------+
//	                                                      '-- a segment's first page only --'
package walfmt

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/page"
)

// Sizes, in bytes.
const (
	PageSize         = 8192
	ShortHeaderSize  = 24
	LongHeaderSize   = 40
	RecordHeaderSize = 24

	crcOffset = 20 // in a record's header
)

// The bits of a page's info field.
const (
	Continues = 0x1 // the page opens with the rest of a record
	Long      = 0x2
	removable = 0x4 // before PostgreSQL 19, which has no such flag
)

const magic19 = 0xD122

// overwritesFlag is a version's highest flag. It says that the rest of a record
// was lost in a crash, and that this page took its place.
func overwritesFlag(magic uint16) uint16 {
	if magic >= magic19 {
		return 0x4
	}
	return 0x8
}

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	magics     = map[uint8]uint16{15: 0xD110, 16: 0xD113, 17: 0xD116, 18: 0xD118, 19: magic19}
)

// Magic returns the number that opens each WAL page of a major version.
func Magic(version uint8) uint16 { return magics[version] }

// VersionOf is the reverse of Magic. It returns 0 for an unknown number.
func VersionOf(magic uint16) uint8 {
	for version, m := range magics {
		if m == magic {
			return version
		}
	}
	return 0
}

// SpellLSN writes a position as a major version does in its files.
func SpellLSN(version uint8, lsn page.LSN) string {
	if version >= 19 {
		return fmt.Sprintf("%X/%08X", uint32(lsn>>32), uint32(lsn))
	}
	return lsn.String()
}

// Header is a view of the start of a page, at least ShortHeaderSize long.
type Header []byte

// Magic identifies the major version.
func (h Header) Magic() uint16 { return le.Uint16(h) }

// Info holds the flags.
func (h Header) Info() uint16 { return le.Uint16(h[2:]) }

// FlagsKnown reports whether Info holds only flags that the page's version has.
func (h Header) FlagsKnown() bool { return h.Info() < 2*overwritesFlag(h.Magic()) }

// Overwrites reports whether the page took the place of the rest of a record.
func (h Header) Overwrites() bool { return h.Info()&overwritesFlag(h.Magic()) != 0 }

// Timeline is the one on which the page was begun.
func (h Header) Timeline() uint32 { return le.Uint32(h[4:]) }

// Address is the page's own position, which exposes a recycled file.
func (h Header) Address() page.LSN { return page.LSN(le.Uint64(h[8:])) }

// Remaining is how much of a continued record is still to come.
func (h Header) Remaining() uint32 { return le.Uint32(h[16:]) }

// Cluster returns the fields of a long header.
func (h Header) Cluster() (systemID uint64, segmentSize, pageSize uint32) {
	return le.Uint64(h[24:]), le.Uint32(h[32:]), le.Uint32(h[36:])
}

// HeaderSize is the length of the header of the page at lsn.
func HeaderSize(lsn page.LSN, segmentSize uint32) int {
	if uint32(lsn)&(segmentSize-1) < PageSize {
		return LongHeaderSize
	}
	return ShortHeaderSize
}

// PageStart returns the position of the page that holds lsn.
func PageStart(lsn page.LSN) page.LSN { return lsn &^ (PageSize - 1) }

// Align rounds a record's length up to where the next record may start.
func Align(n int) int { return (n + 7) &^ 7 }

// CRC computes the checksum of a whole record: its body, then its header up
// to the field that holds the result.
func CRC(record []byte) uint32 { return checksum.Record(record) }

// CRCMatches reports whether a whole record carries its own checksum.
func CRCMatches(record []byte) bool { return CRC(record) == le.Uint32(record[crcOffset:]) }

// Pieces checks a record that is given to it a piece at a time.
type Pieces struct {
	header [RecordHeaderSize]byte
	filled int
	crc    uint32
}

// Add takes the next piece.
func (p *Pieces) Add(piece []byte) {
	n := copy(p.header[p.filled:], piece)
	p.filled, p.crc = p.filled+n, crc32.Update(p.crc, castagnoli, piece[n:])
}

// Header returns the record's header.
func (p *Pieces) Header() []byte { return p.header[:] }

// CRCMatches is the package's function of that name, once all pieces have been added.
func (p *Pieces) CRCMatches() bool {
	return crc32.Update(p.crc, castagnoli, p.header[:crcOffset]) == le.Uint32(p.header[crcOffset:])
}

// SoundRecord reports whether data starts with a whole record that carries its own
// checksum, and returns its length and the position that it links back to.
func SoundRecord(data []byte) (length int, prev page.LSN, ok bool) {
	if len(data) < RecordHeaderSize {
		return 0, 0, false
	}
	length, prev = int(le.Uint32(data)), page.LSN(le.Uint64(data[8:]))
	return length, prev, length >= RecordHeaderSize && length <= len(data) && CRCMatches(data[:length])
}
