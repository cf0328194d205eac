package items

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
)

// Delete removes the item in slot s of an index page. Later items move down
// by one slot.
func Delete(p *page.Page, s page.Slot) error {
	l, err := stored(p, s)
	if err != nil {
		return err
	}
	copy(p[lineAt(s):], p[lineAt(s+1):p.Lower()])
	p.SetLower(p.Lower() - page.LineSize)
	slide(p, l.Offset(), Align(l.Len()))
	return nil
}

// DeleteNoCompact removes the item in slot s of an index page and leaves the
// other items their slots.
func DeleteNoCompact(p *page.Page, s page.Slot) error {
	l, err := stored(p, s)
	if err != nil {
		return err
	}
	if s == p.LastSlot() {
		p.SetLower(p.Lower() - page.LineSize)
	} else {
		p.SetLine(s, 0)
	}
	slide(p, l.Offset(), Align(l.Len()))
	return nil
}

// MultiDelete removes the items in slots, which must ascend, from an index
// page. It overwrites scratch.
func MultiDelete(p *page.Page, slots redo.Slots, scratch *page.Page) error {
	// PostgreSQL repacks the page only for three or more, and the two ways
	// leave the items in different places.
	if slots.Len() <= 2 {
		for i := slots.Len() - 1; i >= 0; i-- {
			if err := Delete(p, slots.At(i)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := Check(p); err != nil {
		return err
	}
	kept, deleted := page.Slot(0), 0
	for s, last := page.Slot(1), p.LastSlot(); s <= last; s++ {
		if deleted < slots.Len() && slots.At(deleted) == s {
			deleted++
			continue
		}
		kept++
		p.SetLine(kept, p.Line(s))
	}
	if deleted != slots.Len() {
		return ErrSlot
	}
	p.SetLower(lineAt(kept + 1))
	_, err := pack(p, scratch, false)
	return err
}

// stored returns the line pointer in slot s after checking it and the header.
func stored(p *page.Page, s page.Slot) (page.Line, error) {
	if err := Check(p); err != nil {
		return 0, err
	}
	if s == 0 || s > p.LastSlot() {
		return 0, ErrSlot
	}
	l := p.Line(s)
	if l.Offset() < p.Upper() || l.Offset()+l.Len() > p.Special() || l.Offset()%8 != 0 {
		return 0, ErrLine
	}
	return l, nil
}

// slide moves the items below offset by a distance that the caller has
// checked, and with them every line pointer up to that offset.
func slide(p *page.Page, offset, by int) {
	upper := p.Upper()
	copy(p[upper+by:], p[upper:offset])
	p.SetUpper(upper + by)
	for s, last := page.Slot(1), p.LastSlot(); s <= last; s++ {
		if l := p.Line(s); l.Len() != 0 && l.Offset() <= offset {
			p.SetLine(s, moved(l, l.Offset()+by))
		}
	}
}
