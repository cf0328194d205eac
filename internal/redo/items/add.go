package items

import "github.com/pgahead/pgahead/page"

// Mode says how Add treats the slot that it is given.
type Mode uint8

// With no mode, the items from the given slot on move up by one slot.
const (
	// Reuse takes the slot itself, which must be free. It is PostgreSQL's
	// "overwrite" flag.
	Reuse Mode = 1 << iota
	// Heap refuses a slot past MaxHeapTuples.
	Heap
)

// AnySlot makes Add choose: the first free slot if the page's header says
// that there may be one, or else a new one at the end.
const AnySlot page.Slot = 0

// Add copies item to p and gives it slot s, which may be one past the last.
func Add(p *page.Page, item []byte, s page.Slot, mode Mode) error {
	room, err := Reserve(p, len(item), s, mode)
	copy(room, item)
	return err
}

// Append copies item to p and gives it a new slot at the end.
func Append(p *page.Page, item []byte) error { return Add(p, item, p.LastSlot()+1, 0) }

// Reserve is Add for an item that the caller builds in place. It returns the
// item's size bytes, which still hold whatever was in the free space.
func Reserve(p *page.Page, size int, s page.Slot, mode Mode) ([]byte, error) {
	if err := Check(p); err != nil {
		return nil, err
	}
	next := p.LastSlot() + 1
	if s == AnySlot {
		s, mode = freeSlot(p, next), mode|Reuse
	}
	if s > next || (mode&Heap != 0 && s > MaxHeapTuples) {
		return nil, ErrSlot
	}
	lower, upper := p.Lower(), p.Upper()-Align(size)
	if s == next || mode&Reuse == 0 {
		lower += page.LineSize
	} else if !isFree(p.Line(s)) {
		return nil, ErrOccupied
	}
	if size < 0 || lower > upper {
		return nil, ErrFull
	}
	if mode&Reuse == 0 {
		copy(p[lineAt(s+1):], p[lineAt(s):lineAt(next)])
	}
	p.SetLine(s, page.MakeLine(page.Normal, upper, size))
	p.SetLower(lower)
	p.SetUpper(upper)
	return p[upper : upper+size : upper+size], nil
}

func isFree(l page.Line) bool { return l.State() == page.Unused && l.Len() == 0 }

// freeSlot is the slot that AnySlot stands for. A search that finds none
// corrects the header.
func freeSlot(p *page.Page, next page.Slot) page.Slot {
	if p.Flags()&page.HasFreeLines == 0 {
		return next
	}
	for s := page.Slot(1); s < next; s++ {
		if isFree(p.Line(s)) {
			return s
		}
	}
	setHasFreeLines(p, false)
	return next
}

// Overwrite replaces the item in slot s, keeping the state of its line
// pointer. The item's end stays where it is, and the items below it move to
// make up for a change in size.
func Overwrite(p *page.Page, s page.Slot, item []byte) error {
	old, err := stored(p, s)
	if err != nil {
		return err
	}
	by := Align(old.Len()) - Align(len(item))
	if p.Upper()+by < p.Lower() {
		return ErrFull
	}
	if by != 0 {
		slide(p, old.Offset(), by)
	}
	p.SetLine(s, page.MakeLine(old.State(), old.Offset()+by, len(item)))
	copy(p[old.Offset()+by:], item)
	return nil
}
