package rmgr

import (
	"fmt"

	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Compare checks p, as Apply left it, against the image that
// wal_consistency_checking logged for blk. It disregards what may differ
// between a primary and its replay, such as hint bits and free space, and
// changes nothing. There is nothing to check, and the result is nil, if blk
// has no such image or p is already past rec.
func Compare(rec *wal.Record, blk *wal.Block, p *page.Page) error {
	if blk.Image.Len() == 0 || blk.Image.Applies() || p.LSN() > rec.End {
		return nil
	}
	replayed, logged := *p, page.Page{}
	if err := blk.Image.Restore(&logged); err != nil {
		return fmt.Errorf("%s: %w", locate(rec, blk), err)
	}
	if mask := managers[rec.Rmgr].mask; mask != nil {
		mask(&replayed, blk.Number)
		mask(&logged, blk.Number)
	}
	if replayed == logged {
		return nil
	}
	at := 0
	for replayed[at] == logged[at] {
		at++
	}
	return fmt.Errorf("%s: byte %d is %#02x after replay and %#02x in the logged image", locate(rec, blk), at, replayed[at], logged[at])
}
