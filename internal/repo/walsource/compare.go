package walsource

import (
	"bytes"
	"io"
	"os"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

// continues reports whether the segment in the file long holds all the WAL that
// short does, and more.
func continues(long, short string, start wal.LSN) bool {
	if sameFile(long, short) || writtenToTheEnd(short, start) {
		return false
	}
	more, err := Extent(wal.Segment{Path: long}, start)
	if err != nil || more == 0 {
		return false
	}
	less, err := Extent(wal.Segment{Path: short}, start)
	return err == nil && more > less && samePrefix(long, short, less)
}

// writtenToTheEnd is a quick test that most whole segments pass.
func writtenToTheEnd(path string, start wal.LSN) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	offset, err := f.Seek(-walfmt.PageSize, io.SeekEnd)
	if err != nil {
		return false
	}
	page := make([]byte, walfmt.PageSize)
	_, err = io.ReadFull(f, page)
	return err == nil && writtenFor(page, start+wal.LSN(offset)) && len(bytes.TrimRight(page, "\x00")) > len(page)-8
}

func sameFile(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}

// samePrefix reports whether two files both begin with the same n bytes.
func samePrefix(a, b string, n int64) bool {
	x, err := os.Open(a)
	if err != nil {
		return false
	}
	defer x.Close()
	y, err := os.Open(b)
	if err != nil {
		return false
	}
	defer y.Close()
	const step = 256 << 10
	p, q := make([]byte, step), make([]byte, step)
	for ; n > 0; n -= step {
		p, q = p[:min(n, step)], q[:min(n, step)]
		_, errX := io.ReadFull(x, p)
		_, errY := io.ReadFull(y, q)
		if errX != nil || errY != nil || !bytes.Equal(p, q) {
			return false
		}
	}
	return true
}

// fileSize is 0 for a file that is not there.
func fileSize(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}
