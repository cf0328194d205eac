package pagestore

import (
	"math"
	"sync/atomic"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// frame numbers the pages at the front of the arena.
type frame int32

const noFrame frame = -1

// place is a distance from the arena's end, in units of 8 bytes. 0 is nowhere.
type place uint32

// pending is the records that wait for a page to be read, as a list.
//
//	| the next one's place | unused | stored record |
type pending struct {
	first, last place
	bytes       uint32
}

const linkSize = 8

// arena is the memory of frames, and of pending and deferred records. The store hands out
// the frames. Each shard takes space for records itself, a piece at a time.
type arena struct {
	memory    *aio.Arena
	bytes     []byte
	deferrals []byte // space for each frame
	spanSize  frame
	piece     place
	_         [64]byte // the shards read the fields above, and the store writes those below

	frames   frame // how many have been given to spans
	free     []frame
	promised int // bytes that the shards may yet take
	_        [64]byte

	stored atomic.Uint32 // how far the pending records reach
	_      [64]byte
}

// A span is frames that are kept for one shard, so that two cores do not both wait for
// the kernel to supply the same huge page.
type span struct{ next, end frame }

// space is what is left of a shard's piece.
type space struct{ used, end place }

func newArena(size int) (*arena, error) {
	frames := min(size/(page.Size+deferredSize), math.MaxInt32)
	memory, err := aio.NewArena(frames * (page.Size + deferredSize))
	if err != nil {
		return nil, err
	}
	return &arena{memory: memory, bytes: memory.Bytes()[:frames*page.Size], deferrals: memory.Bytes()[frames*page.Size:]}, nil
}

// shareAmong sizes spans and pieces, so that what the shards hold unused is little of the whole.
func (a *arena) shareAmong(shards int) {
	const hugePage, largestPiece = 2 << 20, 64 << 10
	share := len(a.bytes) / 64 / shards
	a.spanSize, a.piece = frame(max(1, min(share, hugePage)/page.Size)), place(min(share, largestPiece)/8)
	a.promised = shards * int(a.piece) * 8
}

func (a *arena) close() error { return a.memory.Close() }

func (a *arena) reset() {
	a.frames, a.free = 0, a.free[:0]
	a.stored.Store(0)
}

// room is the bytes between the frames and the pending records that nobody has a claim on.
func (a *arena) room() int {
	return min(len(a.bytes)-int(a.frames)*page.Size, 8*math.MaxUint32) - int(a.stored.Load())*8 - a.promised
}

func (a *arena) fitsFrame(s *span) bool {
	return len(a.free) > 0 || s.next < s.end || len(a.bytes)-int(a.frames+a.spanSize)*page.Size >= int(a.stored.Load())*8+a.promised
}

func (a *arena) takeFrame(s *span) frame {
	if n := len(a.free); n > 0 {
		f := a.free[n-1]
		a.free = a.free[:n-1]
		return f
	}
	if s.next == s.end {
		s.next, s.end = a.frames, a.frames+a.spanSize
		a.frames = s.end
	}
	s.next++
	return s.next - 1
}

// detach empties e, and returns what it held.
func (a *arena) detach(e *entry) jobPage {
	p := jobPage{block: e.block, frame: e.frame, deferred: e.deferred, pending: e.pending, tracked: e.flags&tracksFreeSpace != 0}
	e.empty()
	return p
}

func (a *arena) page(f frame) *page.Page { return (*page.Page)(a.bytes[int(f)*page.Size:]) }

func (a *arena) deferred(f frame) []byte { return a.deferrals[int(f)*deferredSize:][:deferredSize] }

func (a *arena) at(p place) []byte { return a.bytes[len(a.bytes)-int(p)*8:] }

// mostFor is the most that a pending record of some length takes, with the rest of a
// piece that is too short for it.
func (a *arena) mostFor(length int) int {
	size := linkSize + walfmt.Align(length)
	return size + min(size, int(a.piece)*8/4)
}

func (a *arena) takeSpace(s *space, size place) place {
	if size > a.piece/4 {
		return place(a.stored.Add(uint32(size)))
	}
	if s.end-s.used < size {
		s.end = place(a.stored.Add(uint32(a.piece)))
		s.used = s.end - a.piece
	}
	s.used += size
	return s.used
}

// link appends a copy of t's record to c.
func (a *arena) link(s *space, c *pending, t *task) {
	at := a.takeSpace(s, place(linkSize+walfmt.Align(len(t.record)))/8)
	le.PutUint32(a.at(at), 0)
	store(a.at(at)[linkSize:], t)
	if c.first == 0 {
		c.first = at
	} else {
		le.PutUint32(a.at(c.last), uint32(at))
	}
	c.last, c.bytes = at, c.bytes+uint32(len(t.record))
}

// follow returns a pending record, and the place of the next.
func (a *arena) follow(at place) (record []byte, next place) {
	link := a.at(at)
	return link[linkSize:][:le.Uint32(link[linkSize:])], place(le.Uint32(link))
}

// replay applies c to p, and returns what applyStored does.
func (a *arena) replay(ap *applier, c pending, p *page.Page) (missing wal.LSN, err error) {
	for next := c.first; next != 0 && missing == 0 && err == nil; {
		var record []byte
		record, next = a.follow(next)
		missing, err = ap.applyStored(record, p)
	}
	return missing, err
}

// split lends an empty arena out as buffers.
func (a *arena) split(size, most int) chan []byte {
	free := make(chan []byte, min(most, len(a.bytes)/size))
	for i := range cap(free) {
		free <- a.bytes[i*size:][:size:size]
	}
	return free
}

func pageAt(pages []byte, i int) *page.Page { return (*page.Page)(pages[i*page.Size:]) }
