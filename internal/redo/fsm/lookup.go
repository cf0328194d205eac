package fsm

import "github.com/pgahead/pgahead/page"

// Empty is the category of a page with nothing on it, initialised or not.
const Empty = 255

// PageOf returns the page of the map that covers heapBlock.
func PageOf(heapBlock page.Number) page.Number { return bottomPage(heapBlock / slotsPerPage) }

// Recorded returns heapBlock's category from p, the page that covers it. It is 0
// both for a full page and for one that the map was never told of.
func Recorded(p *page.Page, heapBlock page.Number) uint8 { return slots(p)[heapBlock%slotsPerPage] }
