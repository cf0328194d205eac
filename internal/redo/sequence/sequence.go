// Package sequence replays Sequence records.
//
// A sequence is one page with one tuple, and a magic number in its special
// space. Each record holds the whole tuple, so redo builds the page anew:
//
//	main data: tablespace u32, database u32, file u32, tuple
package sequence

import (
	"encoding/binary"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const (
	magic        = 0x1717
	magicSize    = 4
	relationSize = 12
)

// Apply is the redo.Routine of Sequence records.
func Apply(_ *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	switch {
	case rec.Info&0xf0 != 0:
		return redo.ErrUnknownType
	case blk.ID != 0:
		return redo.ErrUnknownBlock
	case len(rec.Data) <= relationSize:
		return redo.ErrShort
	}
	p.Init(magicSize)
	binary.LittleEndian.PutUint32(p[p.Special():], magic)
	p.SetLSN(rec.End)
	return items.Append(p, rec.Data[relationSize:])
}

// Mask clears what may differ between a page on the server that wrote a record
// and the same page after redo.
func Mask(p *page.Page, _ page.Number) {
	items.MaskLSN(p)
	items.MaskUnused(p)
}
