package walsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// Unread says why, if there are segments and none can be read.
	Unread error

	whole map[string]bool // by name; false for one that is only there as a partial file
}

// TakeInventory lists a folder, or if that is "" a repository's archive, which may be nil.
func TakeInventory(ctx context.Context, e *aio.Engine, folder string, archive repo.Archive) (inv Inventory, err error) {
	var heads []func() (walfmt.Header, error)
	inv.whole = map[string]bool{}
	add := func(name string, isPartial bool, head func() (walfmt.Header, error)) {
		inv.Names, inv.whole[name] = append(inv.Names, name), inv.whole[name] || !isPartial
		if len(name) == segmentLength {
			heads = append(heads, head)
		}
	}
	if folder != "" {
		var files []File
		files, err = List(folder)
		for _, f := range files {
			add(f.Name, f.kind == partial, func() (walfmt.Header, error) {
				if head := FirstHeader(ctx, e, f.Path); head != nil {
					return head, nil
				}
				return nil, fmt.Errorf("%s cannot be read", f.Path)
			})
		}
	} else if archive != nil {
		var files []repo.WALFile
		files, err = archive.List(ctx, "")
		for _, f := range files {
			if _, lost := errors.AsType[*repo.DamageError](f.Problem); !lost {
				add(f.Name, f.Partial, func() (walfmt.Header, error) { return headerIn(ctx, archive, f) })
			}
		}
	}
	const tries = 8
	for i := len(heads) - 1; i >= max(0, len(heads)-tries) && inv.SegmentSize == 0; i-- {
		head, unread := heads[i]()
		if unread != nil {
			inv.Unread = cmp.Or(inv.Unread, unread)
		} else if id, size, _ := head.Cluster(); wal.SegmentSize(size).Valid() {
			inv.SystemID, inv.SegmentSize, inv.Unread = id, wal.SegmentSize(size), nil
		}
	}
	if inv.SegmentSize == 0 && len(heads) > 0 {
		inv.Unread = cmp.Or(inv.Unread, errors.New("the last segments do not begin as WAL does"))
	}
	inv.Names = slices.Compact(inv.Names)
	return inv, errors.Join(err, context.Cause(ctx))
}

func headerIn(ctx context.Context, archive repo.Archive, f repo.WALFile) (walfmt.Header, error) {
	content, err := archive.Open(ctx, f)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	head := make(walfmt.Header, walfmt.LongHeaderSize)
	_, err = io.ReadFull(content, head)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return head, repo.Blame(f.Place, err)
}

// Has reports whether the segment of a history that holds a position is there, and whole.
func (inv Inventory) Has(h wal.History, lsn wal.LSN) (found, whole bool) {
	size := inv.SegmentSize
	whole, found = inv.whole[size.Name(h.At(size.Start(lsn)+wal.LSN(size)-1), lsn)]
	return found, whole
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
