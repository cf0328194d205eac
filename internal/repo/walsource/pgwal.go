package walsource

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/sys/stage"
	"github.com/pgahead/pgahead/wal"
)

type pgWAL struct {
	listing
	size wal.SegmentSize
}

// OpenWAL returns a source for a pg_wal directory. It sees only what the server
// would: plain files under their plain names.
//
// A file there has its full size from the start and may be a recycled one, so a
// segment counts as partial unless both it and the next have been begun.
func OpenWAL(path string, size wal.SegmentSize) Source { return &pgWAL{listing{path: path}, size} }

func (w *pgWAL) file(id segmentID) string {
	return filepath.Join(w.path, w.size.Name(id.timeline, id.start))
}

// begun reports whether the segment's first page was written under this name.
func (w *pgWAL) begun(id segmentID) bool {
	head, _, _ := readHead(w.file(id), walfmt.ShortHeaderSize)
	return writtenFor(head, id.start)
}

func (w *pgWAL) Open(_ context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	id := segmentID{tli, start}
	path := w.file(id)
	info, err := os.Stat(path)
	if err != nil {
		return wal.Segment{}, err
	}
	go stage.Read.Do(context.Background(), func() { w.begun(id.plus(2, w.size)) }) // so that the next call need not wait for the device
	followed := w.begun(id.plus(1, w.size))
	if info.Size() > int64(w.size) || info.Size() < int64(w.size) && followed {
		return wal.Segment{}, wrongSize(path, info.Size(), w.size)
	}
	return wal.Segment{Path: path, Partial: !followed || !w.begun(id)}, nil
}

func (w *pgWAL) Later(_ context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	starts, err := w.later(segmentID{tli, start}, w.size)
	return slices.DeleteFunc(starts, func(start wal.LSN) bool {
		_, err := os.Stat(w.file(segmentID{tli, start}))
		return isAbsent(err) // only under a name that the server ignores
	}), err
}

func (w *pgWAL) ReadFile(_ context.Context, name string) ([]byte, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	f, err := os.Open(filepath.Join(w.path, name))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readSmall(f.Name(), f)
}

func (*pgWAL) Close() error { return nil }
