package bufpool

import "math/bits"

// memory hands out the arena's pages, in a sweep from low addresses to high.
//
// A buffer gets its memory only when its read starts, and not when it is pinned.
// The pages of one read then mostly lie side by side in whatever order their
// blocks were named, and the device gets one segment in place of dozens. Virtual
// disks move several times as much that way.
//
// The sweep covers only twice the most pages that have been in use at once, so a
// pool that holds little touches little, and stays in the processor's cache.
type memory struct {
	bytes    []byte
	pageSize int
	free     []uint64 // a bit a page
	cursor   int
	used     int // pages
	reach    int // words of free that the sweep covers
}

func newMemory(bytes []byte, pageSize int) memory {
	pages := len(bytes) / pageSize
	m := memory{bytes: bytes, pageSize: pageSize, free: make([]uint64, pages/64+1)}
	for i := range pages {
		m.free[i/64] |= 1 << (i % 64)
	}
	return m
}

// give gives b a page unless it has one. There are as many pages as buffers.
func (m *memory) give(b *Buffer) {
	if b.bytes != nil {
		return
	}
	m.used++
	m.reach = min(max(m.reach, 2*m.used/64+1), len(m.free))
	for m.free[m.cursor/64]>>(m.cursor%64) == 0 {
		m.cursor = (m.cursor/64 + 1) % m.reach * 64
	}
	m.cursor += bits.TrailingZeros64(m.free[m.cursor/64] >> (m.cursor % 64))
	m.free[m.cursor/64] &^= 1 << (m.cursor % 64)
	b.page, b.bytes = m.cursor, m.bytes[m.cursor*m.pageSize:][:m.pageSize:m.pageSize]
}

// takeBack takes b's page, if it has one.
func (m *memory) takeBack(b *Buffer) {
	if b.bytes != nil {
		m.free[b.page/64] |= 1 << (b.page % 64)
		b.bytes = nil
		m.used--
	}
}
