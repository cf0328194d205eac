// Package generic replays Generic records, with which extensions such as bloom
// log changes to pages of the standard layout.
//
// Each block's data is a list of byte ranges to overwrite:
//
//	offset u16, length u16, bytes | offset u16, length u16, bytes | ...
//
// The ranges say nothing of the page's free space, which is zero afterwards.
package generic

import (
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var errRange = errors.New("the record changes bytes past the end of the page")

// Apply is the redo.Routine of Generic records.
func Apply(_ *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	for f := redo.Read(blk.Data); len(f.Rest()) > 0; {
		offset := int(f.U16())
		bytes := f.Bytes(int(f.U16()))
		if err := f.Err(); err != nil {
			return err
		}
		if offset+len(bytes) > page.Size {
			return errRange
		}
		copy(p[offset:], bytes)
	}
	if p.Lower() > p.Upper() || p.Upper() > page.Size {
		return items.ErrHeader
	}
	clear(p[p.Lower():p.Upper()])
	p.SetLSN(rec.End)
	return nil
}

// Mask clears what may differ between a page on the server that wrote a record
// and the same page after redo.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskUnused(p)
}
