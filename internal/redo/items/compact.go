package items

import (
	"encoding/binary"

	"github.com/pgahead/pgahead/page"
)

// RepairFragmentation closes the gaps between the tuples of a heap page and
// drops the unused line pointers at the end. It overwrites scratch.
func RepairFragmentation(p, scratch *page.Page) error {
	if err := Check(p); err != nil {
		return err
	}
	last := p.LastSlot()
	for ; last > 0 && p.Line(last).State() == page.Unused; last-- {
		p.SetLine(last, 0)
	}
	p.SetLower(lineAt(last + 1))
	anyUnused, err := pack(p, scratch, true)
	setHasFreeLines(p, anyUnused)
	return err
}

// TruncateLines drops the unused line pointers at the end of a heap page, but
// never the first one.
func TruncateLines(p *page.Page) error {
	if err := Check(p); err != nil {
		return err
	}
	last := p.LastSlot()
	for last > 1 && p.Line(last).State() == page.Unused {
		last--
	}
	p.SetLower(lineAt(last + 1))
	setHasFreeLines(p, hasUnused(p, last))
	return nil
}

// pack lays the items out in slot order, from the special space downwards.
// It gathers them in scratch, neighbours in one copy, and leaves out the
// leading ones that are in place already. The header must have been checked.
// With clearUnused it zeroes the unused line pointers and reports if it met any.
func pack(p, scratch *page.Page, clearUnused bool) (anyUnused bool, err error) {
	floor, special := p.Upper(), p.Special()
	settled := special       // the items from here up stay where they are
	upper := special         // where the latest item goes
	runStart, runEnd := 0, 0 // neighbours that have yet to be copied to upper
	for lines := p[page.HeaderSize:p.Lower()]; len(lines) >= page.LineSize; lines = lines[page.LineSize:] {
		l := page.Line(binary.LittleEndian.Uint32(lines))
		if l.State() == page.Unused && clearUnused {
			binary.LittleEndian.PutUint32(lines, 0)
			anyUnused = true
			continue
		}
		if l.Len() == 0 {
			continue
		}
		start, size := l.Offset(), Align(l.Len())
		end := start + size
		if start < floor || end > special || upper-size < floor {
			return false, ErrLine
		}
		if end == settled && upper == settled {
			settled, upper = start, start
			continue
		}
		if end != runStart {
			copy(scratch[upper:], p[runStart:runEnd])
			runEnd = end
		}
		runStart = start
		upper -= size
		binary.LittleEndian.PutUint32(lines, uint32(moved(l, upper)))
	}
	if runEnd-runStart == settled-upper {
		copy(p[upper:], p[runStart:runEnd]) // a single run needs no detour
	} else {
		copy(scratch[upper:], p[runStart:runEnd])
		copy(p[upper:settled], scratch[upper:])
	}
	p.SetUpper(upper)
	return anyUnused, nil
}
