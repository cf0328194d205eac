package walsource

import (
	"bufio"
	"io"
	"os"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

// writtenFor reports whether head starts a page that was written for lsn.
func writtenFor(head []byte, lsn wal.LSN) bool {
	return len(head) >= walfmt.ShortHeaderSize && walfmt.Header(head).Address() == lsn
}

// Extent says how many bytes of a partial segment hold WAL, and closes it. Its
// size does not tell, since the rest may be zeros or a recycled file's bytes.
func Extent(s wal.Segment, start wal.LSN) (int64, error) {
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
	page, last := make([]byte, walfmt.PageSize), make([]byte, 0, walfmt.PageSize)
	var offset int64
	for ; ; offset += walfmt.PageSize {
		n, err := io.ReadFull(in, page[:walfmt.PageSize])
		if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
			return 0, err
		}
		if !writtenFor(page[:n], start+wal.LSN(offset)) {
			break
		}
		page, last = last, page[:n]
	}
	if offset == 0 {
		return 0, nil
	}
	offset -= walfmt.PageSize
	header := walfmt.ShortHeaderSize
	if offset == 0 {
		header = walfmt.LongHeaderSize
	}
	return offset + int64(pageExtent(last, start+wal.LSN(offset), header)), nil
}

// pageExtent returns where the last sound record on a page ends. With none, it
// counts the bytes of the record that continues from the page before.
func pageExtent(page []byte, address wal.LSN, at int) int {
	end := min(at+int(walfmt.Header(page).Remaining()), len(page))
	at = walfmt.Align(end)
	for end > 0 && page[end-1] == 0 {
		end--
	}
	for before := wal.LSN(0); at+walfmt.RecordHeaderSize <= len(page); at = walfmt.Align(end) {
		length, previous, ok := walfmt.SoundRecord(page[at:])
		// A recycled file's records have good checksums, but point far back.
		if !ok || before != 0 && previous != before {
			break
		}
		before, end = address+wal.LSN(at), at+length
	}
	return end
}
