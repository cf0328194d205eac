package archive

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"

	"github.com/pgahead/pgahead/wal"
)

// The little of a WAL page's layout that it takes to compare two copies.
const (
	pageSize         = 8192
	pageAddressEnd   = 16
	shortHeaderSize  = 24
	longHeaderSize   = 40 // on a segment's first page
	recordHeaderSize = 24
	recordCRCOffset  = 20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// pageAddress returns the position for which a page was written.
func pageAddress(page []byte) wal.LSN { return wal.LSN(le.Uint64(page[8:])) }

// extent says how many bytes of a partial segment hold WAL, and closes it. Its
// size does not tell, since the rest may be zeros or a recycled file's bytes.
func extent(s wal.Segment, start wal.LSN) (int64, error) {
	content := s.Content
	if content == nil {
		f, err := os.Open(s.Path)
		if err != nil {
			return 0, err
		}
		content = f
	}
	defer content.Close()
	in := bufio.NewReaderSize(content, 256<<10)
	page, last := make([]byte, pageSize), make([]byte, 0, pageSize)
	var offset int64
	for ; ; offset += pageSize {
		n, err := io.ReadFull(in, page[:pageSize])
		if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
			return 0, err
		}
		if n < longHeaderSize || pageAddress(page) != start+wal.LSN(offset) {
			break
		}
		page, last = last, page[:n]
	}
	if offset == 0 {
		return 0, nil
	}
	offset -= pageSize
	return offset + int64(pageExtent(last, start+wal.LSN(offset), offset == 0)), nil
}

// pageExtent returns where the last sound record that begins on a page ends.
// With none, it counts the bytes of the record that continues from before.
func pageExtent(page []byte, address wal.LSN, first bool) int {
	at := shortHeaderSize
	if first {
		at = longHeaderSize
	}
	end := min(at+int(le.Uint32(page[16:])), len(page))
	at = (end + 7) &^ 7
	for end > 0 && page[end-1] == 0 {
		end--
	}
	for before := wal.LSN(0); at+recordHeaderSize <= len(page); {
		record := page[at:]
		length, previous := int(le.Uint32(record)), wal.LSN(le.Uint64(record[8:]))
		// A recycled file's records have good checksums, but point far back.
		if length < recordHeaderSize || length > len(record) || before != 0 && previous != before {
			break
		}
		sum := crc32.Checksum(record[recordHeaderSize:length], castagnoli)
		if crc32.Update(sum, castagnoli, record[:recordCRCOffset]) != le.Uint32(record[recordCRCOffset:]) {
			break
		}
		before, end = address+wal.LSN(at), at+length
		at = (end + 7) &^ 7
	}
	return end
}
