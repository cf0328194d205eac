// Package fsm keeps a heap's free space map valid and useful.
//
// The map holds one byte, a category, for each heap block. Each of its pages
// is a binary tree in an array, in which a node is the greater of its children:
//
//	0        24          28                 4123             8192
//	+--------+-----------+------------------+----------------+
//	| header | next slot | 4095 inner nodes | 4069 slots     |
//	+--------+-----------+------------------+----------------+
//
// The pages form a tree of three levels too, stored depth first. A bottom
// page's slots stand for heap blocks, and the others' for the top node of a
// page one level down:
//
//	root | middle 0 | bottom 0 ... bottom 4068 | middle 1 | bottom 4069 ...
//
// PostgreSQL does not log the map, and its recovery updates only the bottom
// level. This package updates all three, so that searches find the space at
// once.
package fsm

import (
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
)

const (
	nodesOffset  = page.HeaderSize + 4
	innerNodes   = page.Size/2 - 1
	slotsPerPage = page.Size - nodesOffset - innerNodes

	categoryBytes = page.Size / 256
	rootPage      = 0
)

// Entry is the free space of one heap block.
type Entry struct {
	Block    page.Number
	Category uint8
}

// Category measures the free space of the heap page p, in units of 32 bytes.
func Category(p *page.Page) uint8 { return uint8(min(items.HeapFreeSpace(p)/categoryBytes, 255)) }

// Record stores entries, which are sorted by block, and corrects the levels
// above them. get returns an initialised page of the map by its number in the
// fork. Record changes it in place and is done with it by the next call.
func Record(get func(page.Number) (*page.Page, error), entries []Entry) error {
	for len(entries) > 0 {
		bottom := entries[0].Block / slotsPerPage
		p, err := get(bottomPage(bottom))
		if err != nil {
			return err
		}
		for ; len(entries) > 0 && entries[0].Block/slotsPerPage == bottom; entries = entries[1:] {
			slots(p)[entries[0].Block%slotsPerPage] = entries[0].Category
		}
		if err := raise(get, bottom, rebuild(p), false); err != nil {
			return err
		}
	}
	return nil
}

// Cut returns how many pages of the map a heap of heapBlocks blocks keeps, and
// whether the last of them also covers blocks past the end.
func Cut(heapBlocks page.Number) (keepPages page.Number, partial bool) {
	keepPages = bottomPage(heapBlocks / slotsPerPage)
	if heapBlocks%slotsPerPage == 0 {
		return keepPages, false
	}
	return keepPages + 1, true
}

// ClearFrom forgets block heapBlocks and all later ones, at every level. get is
// as for Record, and is asked only for pages that Cut keeps.
func ClearFrom(get func(page.Number) (*page.Page, error), heapBlocks page.Number) error {
	bottom, slot := heapBlocks/slotsPerPage, heapBlocks%slotsPerPage
	var top uint8
	if slot > 0 {
		p, err := get(bottomPage(bottom))
		if err != nil {
			return err
		}
		clear(slots(p)[slot:])
		top = rebuild(p)
	}
	return raise(get, bottom, top, true)
}

// raise carries the top node of a bottom page up to the root. If that page is
// the last, it clears the slots of the pages after it.
func raise(get func(page.Number) (*page.Page, error), bottom page.Number, top uint8, last bool) error {
	middle := bottom / slotsPerPage
	for _, step := range [...]struct{ page, slot page.Number }{
		{middlePage(middle), bottom % slotsPerPage},
		{rootPage, middle},
	} {
		p, err := get(step.page)
		if err != nil {
			return err
		}
		if last {
			clear(slots(p)[step.slot:])
		}
		slots(p)[step.slot] = top
		top = rebuild(p)
	}
	return nil
}

func middlePage(n page.Number) page.Number { return 1 + n*(slotsPerPage+1) }

func bottomPage(n page.Number) page.Number { return middlePage(n/slotsPerPage) + 1 + n%slotsPerPage }

func slots(p *page.Page) []byte { return p[nodesOffset+innerNodes:] }

// rebuild derives every inner node of p from its slots, which also mends a
// page that a crash tore, and returns the top node.
func rebuild(p *page.Page) uint8 {
	nodes := p[nodesOffset:]
	// The array ends before the tree does: one node has a single child, and
	// those after it have none.
	const lone = (page.Size - nodesOffset - 2) / 2
	clear(nodes[lone+1 : innerNodes])
	nodes[lone] = nodes[2*lone+1]
	for i := lone - 1; i >= 0; i-- {
		nodes[i] = max(nodes[2*i+1], nodes[2*i+2])
	}
	return nodes[0]
}
