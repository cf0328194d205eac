package restore

import (
	"context"
	"io"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// strategy reads a compressed stream twice only if that saves many writes. The pages
// that the WAL changes take about as many bytes as the WAL, at most.
func (a *attempt) strategy(ctx context.Context) basefiles.Strategy {
	if a.backup == nil || a.backup.Seekable() || a.req.RestoreCommand != "" {
		return basefiles.WALFirst
	}
	names, head := a.archived(ctx)
	if len(names) == 0 {
		return basefiles.BackupFirst
	} else if head == nil {
		return basefiles.WALFirst
	}
	_, bytes, _ := head.Cluster()
	size := wal.SegmentSize(bytes)
	later := slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		_, start, ok := size.ParseName(name)
		return !ok || start < a.info.Start
	})
	if size.Valid() && int64(len(later))*int64(size) <= max(a.info.Bytes, a.info.StoredBytes)/4 {
		return basefiles.BackupFirst
	}
	return basefiles.WALFirst
}

// archived lists the archive, and returns the header of its last file if that is a
// segment. An error is left for replay to meet.
func (a *attempt) archived(ctx context.Context) (names []string, head walfmt.Header) {
	if a.req.Archive != "" {
		files, _ := walsource.List(a.req.Archive)
		for _, f := range files {
			names = append(names, f.Name)
		}
		if len(files) > 0 {
			head = walsource.FirstHeader(ctx, a.req.Engine, files[len(files)-1].Path)
		}
		return names, head
	}
	var files []repo.WALFile
	if a.archive != nil {
		files, _ = a.archive.List(ctx, "")
	}
	for _, f := range files {
		names = append(names, f.Name)
	}
	if len(files) == 0 {
		return nil, nil
	}
	content, err := a.archive.Open(ctx, files[len(files)-1])
	if err != nil {
		return names, nil
	}
	defer content.Close()
	head = make(walfmt.Header, walfmt.LongHeaderSize)
	if _, err := io.ReadFull(content, head); err != nil {
		return names, nil
	}
	return names, head
}
