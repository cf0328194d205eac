package wal

import (
	"context"
	"os"
	"path/filepath"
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
