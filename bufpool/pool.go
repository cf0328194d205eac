// Package bufpool caches pages of read-only files in a fixed amount of memory.
//
// A [Pool] opens a [File], which may be a series of segments, and hands out its
// pages as pinned [Buffer] values:
//
//   - A pinned page stays where it is. Every pin needs one Release.
//   - A block that several readers want at once is read once. Any of them can
//     finish the read, so nobody depends on the goroutine that started it.
//   - A page is verified once for each time that it is read, before anyone sees it.
//   - Pages that are used again are protected from a scan of any size.
//
// Pools, files and buffers are safe for concurrent use. [File.Get] reads one
// page at a time; package readstream reads ahead.
package bufpool

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/pgahead/pgahead/aio"
)

// ErrExhausted means that a page was needed while every buffer was pinned.
var ErrExhausted = errors.New("every buffer of the pool is pinned: release some, or give it more memory")

// Block is a page's number in its file, counted from 0 across all segments.
type Block int64

// Config describes a Pool.
type Config struct {
	Size     int // bytes of page memory, taken as it is used; the default is 64 MB
	PageSize int // from 512 bytes to the engine's combine limit; the default is 8 kB
}

// Stats counts what a pool has done.
type Stats struct {
	Hits      int64 // pins of a page that was there or on its way
	PagesRead int64 // pages asked of the engine
	IOs       int64 // operations in which they were asked for
	Evictions int64
	Pinned    int // buffers pinned now
}

// A Pool is a fixed set of buffers.
type Pool struct {
	engine   *aio.Engine
	arena    *aio.Arena
	pageSize int
	slack    int // buffers kept free, so that a read finds adjacent memory
	pages    int
	reads    sync.Pool    // of *combinedRead, for single pages
	readers  atomic.Int64 // that look ahead
	segments segments

	mu      sync.Mutex
	buffers [][]Buffer // those made so far
	buckets []*Buffer  // a chained hash table of the buffers that belong to a block
	idle    replacer
	memory  memory
	files   uint64 // opened so far
	closed  bool
	stats   Stats
}

// New makes a pool that reads through e. Closing the pool leaves e open.
func New(e *aio.Engine, c Config) (*Pool, error) {
	size, pageSize := cmp.Or(c.Size, 64<<20), cmp.Or(c.PageSize, 8<<10)
	if pageSize < 512 || pageSize > e.CombineLimit() {
		return nil, fmt.Errorf("a page size of %d is out of range: use 512 to the combine limit, %d", pageSize, e.CombineLimit())
	}
	n := size / pageSize
	if n < 1 {
		return nil, fmt.Errorf("a pool of %d bytes cannot hold a page of %d", size, pageSize)
	}
	arena, err := aio.NewArena(n * pageSize)
	if err != nil {
		return nil, err
	}
	p := &Pool{engine: e, arena: arena, pageSize: pageSize, pages: n, buckets: make([]*Buffer, 1<<bits.Len(uint(n)))}
	p.segments.limit, p.segments.open = segmentLimit(), map[segmentName]*segment{}
	p.reads.New = func() any { return new(combinedRead) }
	p.memory, p.slack = newMemory(arena.Bytes(), pageSize), min(4*e.CombineLimit()/pageSize, n/16)
	p.idle.init(n)
	return p, nil
}

// Engine returns the engine that the pool reads through.
func (p *Pool) Engine() *aio.Engine { return p.engine }

// PageSize returns the size of a page in bytes.
func (p *Pool) PageSize() int { return p.pageSize }

// Pages returns the number of buffers.
func (p *Pool) Pages() int { return p.pages }

// Stats returns the counters since New.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.stats
	s.Pinned = p.pages - p.idle.len()
	return s
}

// Close frees the pool's memory. If a buffer is still pinned it frees nothing
// and returns an error. Files must still be closed, before or afterwards.
func (p *Pool) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pinned := p.pages - p.idle.len(); pinned > 0 {
		return fmt.Errorf("bufpool: closed with %d buffers pinned", pinned)
	}
	p.closed = true
	return p.arena.Close()
}

// The methods below need p.mu.

func (p *Pool) bucket(f *File, block Block) **Buffer {
	const golden = 0x9E3779B97F4A7C15
	hash := (uint64(block) + f.id<<40) * golden
	return &p.buckets[hash>>bits.LeadingZeros64(uint64(len(p.buckets)-1))]
}

func (p *Pool) find(f *File, block Block) *Buffer {
	b := *p.bucket(f, block)
	for b != nil && (b.block != block || b.file != f) {
		b = b.chain
	}
	return b
}

// assign takes an idle buffer for a block that has none, and pins it. It returns
// nil if there is none, or if ahead is set and few are left: reading ahead must
// not starve those who need a page now.
func (p *Pool) assign(f *File, block Block, ahead bool) *Buffer {
	if p.idle.len() == 0 || ahead && p.scarce() {
		return nil
	}
	for victim := p.idle.victim(p.slack); victim != nil; victim = p.idle.victim(p.slack) {
		p.stats.Evictions++
		p.drop(victim)
	}
	if p.idle.free.len == 0 {
		p.grow()
	}
	b := p.idle.takeFree()
	bucket := p.bucket(f, block)
	b.file, b.block, b.pins, b.chain, *bucket = f, block, 1, *bucket, b
	return b
}

// grow makes as many buffers again as there are, so that a pool costs little until it is used.
func (p *Pool) grow() {
	more := make([]Buffer, min(max(p.pages-p.idle.unmade, 64), p.idle.unmade))
	for i := range more {
		more[i].pool = p
		p.idle.discard(&more[i])
	}
	p.buffers, p.idle.unmade = append(p.buffers, more), p.idle.unmade-len(more)
}

func (p *Pool) scarce() bool { return p.idle.len() <= (p.pages+3)/4 }

// drop parts an unpinned buffer from its block and frees it.
func (p *Pool) drop(b *Buffer) {
	link := p.bucket(b.file, b.block)
	for *link != b {
		link = &(*link).chain
	}
	*link = b.chain
	b.file, b.chain, b.err = nil, nil, nil
	b.setState(empty)
	p.memory.takeBack(b)
	p.idle.discard(b)
}

func (p *Pool) unpin(b *Buffer) {
	if b.pins == 0 {
		panic("bufpool: Release of a buffer that is not pinned")
	}
	if b.pins--; b.pins > 0 {
		return
	}
	if s := b.getState(); (s == valid || s == unverified) && !b.file.closed.Load() {
		p.idle.keep(b)
		return
	}
	p.drop(b)
}
