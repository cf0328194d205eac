package walsource

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/wal"
)

// Inventory is what an archive holds, by its listing alone.
type Inventory struct {
	// Names are those of the segments and history files, in order.
	Names []string
	// SegmentSize and SystemID are from one of the last segments, or 0 if none can be read.
	SegmentSize wal.SegmentSize
	SystemID    uint64
}

// TakeInventory lists a folder, or if that is "" a repository's archive, which may be nil.
func TakeInventory(ctx context.Context, e *aio.Engine, folder string, archive repo.Archive) (inv Inventory, err error) {
	var heads []func() walfmt.Header
	if folder != "" {
		var files []File
		files, err = List(folder)
		for _, f := range files {
			inv.Names, heads = append(inv.Names, f.Name), append(heads, func() walfmt.Header { return FirstHeader(ctx, e, f.Path) })
		}
	} else if archive != nil {
		var files []repo.WALFile
		files, err = archive.List(ctx, "")
		for _, f := range files {
			inv.Names, heads = append(inv.Names, f.Name), append(heads, func() walfmt.Header { return headerIn(ctx, archive, f) })
		}
	}
	const tries = 8
	for i := len(heads) - 1; i >= max(0, len(heads)-tries) && inv.SegmentSize == 0; i-- {
		if head := heads[i](); head != nil && len(inv.Names[i]) == segmentLength {
			if id, size, _ := head.Cluster(); wal.SegmentSize(size).Valid() {
				inv.SystemID, inv.SegmentSize = id, wal.SegmentSize(size)
			}
		}
	}
	inv.Names = slices.Compact(inv.Names)
	return inv, errors.Join(err, context.Cause(ctx))
}

func headerIn(ctx context.Context, archive repo.Archive, f repo.WALFile) walfmt.Header {
	content, err := archive.Open(ctx, f)
	if err != nil {
		return nil
	}
	defer content.Close()
	head := make(walfmt.Header, walfmt.LongHeaderSize)
	if _, err := io.ReadFull(content, head); err != nil {
		return nil
	}
	return head
}

// Has reports whether the segment of a history that holds a position is there.
func (inv Inventory) Has(h wal.History, lsn wal.LSN) bool {
	size := inv.SegmentSize
	_, found := slices.BinarySearch(inv.Names, size.Name(h.At(size.Start(lsn)+wal.LSN(size)-1), lsn))
	return found
}

// BytesFrom is how much WAL there is from a position on, on all timelines.
func (inv Inventory) BytesFrom(lsn wal.LSN) (bytes int64) {
	for _, name := range inv.Names {
		if _, start, ok := inv.SegmentSize.ParseName(name); ok && start >= lsn {
			bytes += int64(inv.SegmentSize)
		}
	}
	return bytes
}
