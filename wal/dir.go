package wal

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// Dir returns a Source for a directory of plain segments, such as pg_wal.
func Dir(path string, size SegmentSize) Source { return dir{path, size} }

type dir struct {
	path string
	size SegmentSize
}

func (d dir) Open(_ context.Context, tli Timeline, start LSN) (Segment, error) {
	path := filepath.Join(d.path, d.size.Name(tli, start))
	_, err := os.Stat(path)
	return Segment{Path: path}, err
}

func (d dir) Later(_ context.Context, tli Timeline, start LSN) ([]LSN, error) {
	entries, err := os.ReadDir(d.path)
	var later []LSN
	for _, e := range entries {
		if t, s, ok := d.size.ParseName(e.Name()); ok && t == tli && s > start {
			later = append(later, s)
		}
	}
	return later, err
}

// checkSize is for a Reader that has not found its first segment, as it will not under
// the names of another size. The first file with a segment's header settles that.
func (d dir) checkSize() error {
	entries, _ := os.ReadDir(d.path) // checkTimeline reports a failure
	for _, e := range entries {
		if _, _, ok := SegmentSize(1 << 20).ParseName(e.Name()); !ok || !e.Type().IsRegular() {
			continue
		}
		header := make(walfmt.Header, walfmt.LongHeaderSize)
		if f, err := os.Open(filepath.Join(d.path, e.Name())); err == nil {
			_, _ = io.ReadFull(f, header) // zeros say nothing
			f.Close()
		}
		if _, size, _ := header.Cluster(); walfmt.VersionOf(header.Magic()) != 0 && size == uint32(d.size) {
			break
		} else if walfmt.VersionOf(header.Magic()) != 0 {
			return fmt.Errorf("the segments in %s have %d MB, not %d: take the size from pg_control", d.path, size>>20, d.size>>20)
		}
	}
	return nil
}

// checkTimeline is for a Reader that has found no record at all. That is the end of
// the log, unless the segment is on a later timeline, or is only on another one and
// the history has nothing just before it either.
func (d dir) checkTimeline(h History, start LSN, missing bool) error {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return err
	}
	var other Timeline
	segment, ours := d.size.Start(start), h[len(h)-1].Timeline
	for _, e := range entries {
		tli, at, ok := d.size.ParseName(e.Name())
		listed := slices.ContainsFunc(h, func(b Branch) bool { return b.Timeline == tli })
		switch {
		case ok && !listed && at == segment:
			other = max(other, tli)
		case ok && listed && at+LSN(d.size) == segment:
			missing = false
		}
	}
	if other > ours || other != 0 && missing {
		return fmt.Errorf("%w: %s has no record at %s on timeline %d, but has that segment on timeline %d", ErrTimeline, d.path, start, ours, other)
	}
	return nil
}
