package wal

import (
	"context"
	"fmt"
	"io"
	"strconv"
)

// SegmentSize is the length of a cluster's WAL files: a power of two from
// 1 MB to 1 GB, which pg_controldata shows. Its other methods need Valid to hold.
type SegmentSize uint32

// Valid reports whether PostgreSQL allows s.
func (s SegmentSize) Valid() bool { return s >= 1<<20 && s <= 1<<30 && s&(s-1) == 0 }

// Start returns the first position of the segment that holds lsn.
func (s SegmentSize) Start(lsn LSN) LSN { return lsn &^ LSN(s-1) }

// Name returns the file name of the segment that holds lsn on a timeline.
func (s SegmentSize) Name(tli Timeline, lsn LSN) string {
	return fmt.Sprintf("%08X%08X%08X", uint32(tli), uint32(lsn>>32), uint32(lsn)/uint32(s))
}

// ParseName is the reverse of Name. It reports false for any other file name.
func (s SegmentSize) ParseName(name string) (tli Timeline, start LSN, ok bool) {
	if len(name) != 24 {
		return 0, 0, false
	}
	t, _ := strconv.ParseUint(name[:8], 16, 32)
	high, _ := strconv.ParseUint(name[8:16], 16, 32)
	low, _ := strconv.ParseUint(name[16:], 16, 32)
	tli, start = Timeline(t), LSN(high<<32+low*uint64(s))
	return tli, start, s.Name(tli, start) == name
}

// Source finds segments for a Reader, which calls it from one goroutine.
type Source interface {
	// Open returns the segment of a timeline that begins at start, or an
	// error that matches fs.ErrNotExist if the source does not have it.
	Open(ctx context.Context, tli Timeline, start LSN) (Segment, error)
	// Later returns the starts of the segments that the source is known to
	// have on a timeline after the one at start, in order. The Reader uses
	// it to tell a gap from the end.
	Later(ctx context.Context, tli Timeline, start LSN) ([]LSN, error)
}

// Segment is one WAL file that a Source has found.
type Segment struct {
	// Path names the file. The Reader reads it unless Content is set.
	Path string
	// Content, if set, yields the segment's bytes from its start, as for a
	// compressed file. The Reader closes it.
	Content io.ReadCloser
	// Partial says that the segment was still being written, so it may be short.
	Partial bool
}
