package page

// Slot numbers a page's line pointers from 1. PostgreSQL calls it an offset
// number.
type Slot uint16

const (
	// LineSize is the length of a line pointer.
	LineSize = 4
	// MaxSlot is the highest slot that fits on a page.
	MaxSlot Slot = (Size - HeaderSize) / LineSize
)

// LineState says what a line pointer stands for.
type LineState uint8

// The states of a line pointer.
const (
	Unused   LineState = iota // free for reuse
	Normal                    // points at an item
	Redirect                  // its offset is the slot where a HOT chain goes on
	Dead                      // dead, with or without storage
)

// Line is a line pointer: 15 bits of offset, 2 of state and 15 of length.
type Line uint32

// MakeLine packs a line pointer.
func MakeLine(state LineState, offset, length int) Line {
	return Line(offset&0x7fff) | Line(state&3)<<15 | Line(length&0x7fff)<<17
}

// Offset is where the item starts on the page.
func (l Line) Offset() int { return int(l & 0x7fff) }

// State says what the line pointer stands for.
func (l Line) State() LineState { return LineState(l >> 15 & 3) }

// Len is the item's length, or 0 if it has no storage.
func (l Line) Len() int { return int(l >> 17) }

// LastSlot is the number of line pointers on p.
func (p *Page) LastSlot() Slot {
	return Slot((min(max(p.Lower(), HeaderSize), Size) - HeaderSize) / LineSize)
}

// Line returns the line pointer in slot s, which may lie past LastSlot. A slot
// that no page can have reads as unused.
func (p *Page) Line(s Slot) Line {
	if s-1 >= MaxSlot {
		return 0
	}
	return Line(le.Uint32(p[HeaderSize+int(s-1)*LineSize:]))
}

// SetLine stores the line pointer in slot s, if a page can have that slot.
func (p *Page) SetLine(s Slot, l Line) {
	if s-1 < MaxSlot {
		le.PutUint32(p[HeaderSize+int(s-1)*LineSize:], uint32(l))
	}
}

// Item returns the bytes of the item in slot s, in place. It returns nil if
// the slot is past the last one, has no storage or points outside the page.
func (p *Page) Item(s Slot) []byte {
	if s-1 >= p.LastSlot() {
		return nil
	}
	l := p.Line(s)
	start, end := l.Offset(), l.Offset()+l.Len()
	if start == end || start < HeaderSize || end > Size {
		return nil
	}
	return p[start:end:end]
}
