package items

import "github.com/pgahead/pgahead/page"

// The masks clear what may rightly differ between a page on the server that
// wrote a record and the same page after redo.

// MaskLSN clears the LSN and the checksum.
func MaskLSN(p *page.Page) { clear(p[:10]) }

// MaskHints clears the pruning hint and the header's flags.
func MaskHints(p *page.Page) {
	p.SetPruneXID(0)
	p.SetFlags(p.Flags() &^ (page.HasFreeLines | page.Full | page.AllVisible))
}

// MaskUnused clears the free space, if the header is sound.
func MaskUnused(p *page.Page) {
	if Check(p) == nil {
		clear(p[p.Lower():p.Upper()])
	}
}

// MaskLineStates marks every line pointer unused and keeps its offset and length.
func MaskLineStates(p *page.Page) {
	for s := p.LastSlot(); s > 0; s-- {
		l := p.Line(s)
		p.SetLine(s, page.MakeLine(page.Unused, l.Offset(), l.Len()))
	}
}

// MaskContent clears everything after the header, and the bounds of the free space.
func MaskContent(p *page.Page) {
	clear(p[page.HeaderSize:])
	p.SetLower(0)
	p.SetUpper(0)
}
