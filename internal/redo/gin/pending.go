package gin

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

func initMeta(p *page.Page, meta []byte) {
	initPage(p, metaPage)
	copy(p[page.HeaderSize:], meta)
	p.SetLower(page.HeaderSize + metaSize)
}

// updateMeta rewrites the metapage. The list's last page may gain a row or a
// successor with it.
func updateMeta(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	const metaBlock, tail = 0, 1
	main.Bytes(16) // the relation, padded
	meta := main.Bytes(metaSize)
	main.Bytes(4) // the tail's number
	successor, tuples := main.U32(), int32(main.U32())
	switch {
	case blk.ID == metaBlock:
		initMeta(p, meta)
	case blk.ID != tail:
		return redo.ErrUnknownBlock
	case tuples > 0:
		setCount(p, count(p)+1)
		return items.AppendTuples(p, blk.Data)
	default:
		le.PutUint32(p[rightLinkAt:], successor)
	}
	return nil
}

// insertPending makes one page of a row's entries. The row ends on the page
// that has no successor.
func insertPending(p *page.Page, blk *wal.Block, main *redo.Fields) error {
	initPage(p, pendingPage)
	if successor := main.U32(); page.Number(successor) != redo.NoPage {
		le.PutUint32(p[rightLinkAt:], successor)
	} else {
		setFlags(p, pendingPage|endsRow)
		setCount(p, 1)
	}
	return items.AppendTuples(p, blk.Data)
}

// deletePending frees pages at the head of the list.
func deletePending(p *page.Page, blk *wal.Block, main *redo.Fields) {
	if blk.ID == 0 {
		initMeta(p, main.Bytes(metaSize))
	} else {
		initPage(p, deletedPage)
	}
}
