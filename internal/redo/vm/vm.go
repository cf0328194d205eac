// Package vm reads and changes the pages of a visibility map.
//
// After the page header come two bits for each heap block, the first block in
// the lowest bits of the first byte. A page that was never initialised has
// every bit clear.
//
//	        7     6     5     4     3     2     1     0
//	header | block 3   | block 2   | block 1   | block 0   | blocks 4 to 7 | ...
//	                                           frozen visible
package vm

import (
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// The bits that the map holds for a heap block.
const (
	AllVisible uint8 = 1 << iota // every tuple is visible to everyone
	AllFrozen                    // every tuple is frozen as well

	AllBits = AllVisible | AllFrozen
)

// BlocksPerPage is the number of heap blocks that one page of the map covers.
const BlocksPerPage = (page.Size - page.HeaderSize) * 4

// PageOf returns the page of the map that covers heapBlock.
func PageOf(heapBlock page.Number) page.Number { return heapBlock / BlocksPerPage }

// locate finds heapBlock's bits on the page that covers it.
func locate(heapBlock page.Number) (offset int, shift uint) {
	n := heapBlock % BlocksPerPage
	return page.HeaderSize + int(n/4), uint(n % 4 * 2)
}

// Bits returns heapBlock's bits from p, the page that covers it.
func Bits(p *page.Page, heapBlock page.Number) uint8 {
	offset, shift := locate(heapBlock)
	return p[offset] >> shift & AllBits
}

// Set adds bits to those of heapBlock on p, which it initialises if need be.
// It reports whether bits differ from what was stored, which is when
// PostgreSQL counts the page as changed, even if no bit was added.
func Set(p *page.Page, heapBlock page.Number, bits uint8) (changed bool) {
	if p.IsNew() {
		p.Init(0)
	}
	bits &= AllBits
	changed = Bits(p, heapBlock) != bits
	offset, shift := locate(heapBlock)
	p[offset] |= bits << shift
	return changed
}

// Clear is the clearing of some of one heap block's bits.
type Clear struct {
	Relation wal.Relation
	Block    page.Number // of the heap
	Bits     uint8
}

// Apply clears the bits on p, the page that covers c.Block, and leaves its LSN
// alone. An all-zero page stays so: PostgreSQL initialises it only in memory.
func (c Clear) Apply(p *page.Page) (changed bool) {
	offset, shift := locate(c.Block)
	mask := c.Bits & AllBits << shift
	changed = p[offset]&mask != 0
	p[offset] &^= mask
	return changed
}

// Cut returns how many pages of the map a heap of heapBlocks blocks keeps, and
// whether the last of them also covers blocks past the end. If so, and if that
// page exists, truncation must call ClearFrom on it.
func Cut(heapBlocks page.Number) (keepPages page.Number, partial bool) {
	if heapBlocks%BlocksPerPage == 0 {
		return PageOf(heapBlocks), false
	}
	return PageOf(heapBlocks) + 1, true
}

// ClearFrom clears the bits of block heapBlocks and of all later ones on p, the
// page that covers it. It initialises p if need be and leaves its LSN alone.
func ClearFrom(p *page.Page, heapBlocks page.Number) {
	if p.IsNew() {
		p.Init(0)
	}
	offset, shift := locate(heapBlocks)
	p[offset] &= 1<<shift - 1
	clear(p[offset+1:])
}
