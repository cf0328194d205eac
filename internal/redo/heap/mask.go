package heap

import (
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
)

// Mask clears what may differ between page n on the server that wrote a record
// and the same page after redo: hints, command ids, speculative tokens and
// padding. The whole of a visibility map's content counts as free space, so
// Mask hides it.
func Mask(p *page.Page, n page.Number) {
	items.MaskLSN(p)
	items.MaskHints(p)
	items.MaskUnused(p)
	for s := p.LastSlot(); s > 0; s-- {
		tuple, h, err := tupleAt(p, s)
		if err != nil {
			continue
		}
		if h.infomask()&xminFrozen == xminFrozen {
			h.setInfomask(h.infomask() &^ (xmaxCommitted | xmaxInvalid))
		} else {
			h.setInfomask(h.infomask() &^ transactionBits)
		}
		h.setCommand(0)
		if h.ctidSlot() == slotSpeculative {
			h.setCtid(n, s)
		}
		if l := p.Line(s); l.Offset()+items.Align(len(tuple)) <= page.Size {
			clear(p[l.Offset():][len(tuple):items.Align(len(tuple))])
		}
	}
}
