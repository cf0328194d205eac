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
	settled := special                   // the items from here up stay where they are
	upper := special                     // where the latest item goes
	runStart, runEnd := special, special // neighbours that have yet to be copied to upper
	endRun := func() {
		if runEnd == settled && runStart == upper {
			settled = upper
		} else {
			copy(scratch[upper:], p[runStart:runEnd])
		}
	}
	for lines := p[page.HeaderSize:p.Lower()]; ; lines = lines[page.LineSize:] {
		passed, size := extendRun(lines, runStart, upper)
		lines, runStart, upper = lines[passed:], runStart-size, upper-size
		if min(runStart, upper) < floor {
			return false, ErrLine
		}
		if len(lines) < page.LineSize {
			break
		}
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
		if start < floor || start+size > special || upper-size < floor {
			return false, ErrLine
		}
		if start+size != runStart {
			endRun()
			runEnd = start + size
		}
		runStart, upper = start, upper-size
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

// extendRun is pack's short cut through line pointers that are in use, and have
// either no item or one right below the last, the first below from. It moves
// those as from moves to to, and returns the bytes of pointers and of items passed.
//
// A page that is updated often is pruned nearly as often, and has hundreds of
// pointers, of both kinds at random. So this takes two at a time, one in each half
// of a word, and does not branch on their kind.
func extendRun(lines []byte, from, to int) (passed, size int) {
	const both = 1<<32 | 1
	passed, last := extendWide(lines, from, to)
	below, shift := uint64(last), uint64(to-from)
	for ; passed+8 <= len(lines); passed += 8 {
		b := lines[passed : passed+8]
		pair := binary.LittleEndian.Uint64(b)
		lengths := (pair>>17&(0x7fff*both) + 7*both) & (0xfff8 * both)
		hasItem := (lengths + 0xffff*both) >> 16 & both
		sums := lengths + lengths<<32
		misplaced := ((pair&(0x7fff*both) + sums) ^ below*both) & (hasItem * 0xfffff)
		unused := ^(pair | pair>>1) & (1 << 15 * both)
		if misplaced|unused != 0 {
			break
		}
		binary.LittleEndian.PutUint64(b, pair+hasItem*shift)
		below -= sums >> 32
	}
	return passed, from - int(below)
}
