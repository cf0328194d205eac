package pagestore

import (
	"math"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// frame numbers the pages at the front of the arena.
type frame int32

const noFrame frame = -1

// place is a distance from the arena's end, in units of 8 bytes. 0 is nowhere.
type place uint32

// pending is the records that wait for a page to be read: a list of links, each
// naming one reference of a stored record.
//
//	| next link | record | index of the reference |
type pending struct {
	first, last place
	bytes       uint32
}

const linkSize = 16

// arena is the memory of frames, and of pending and deferred records.
type arena struct {
	memory    *aio.Arena
	bytes     []byte
	deferrals []byte // space for each frame
	frames    frame  // how many have ever been taken
	free      []frame
	warmed    frame // the kernel has supplied the memory before this one
	stored    place // how far the pending records reach
}

func newArena(size int) (*arena, error) {
	frames := min(size/(page.Size+deferredSize), math.MaxInt32)
	memory, err := aio.NewArena(frames * (page.Size + deferredSize))
	if err != nil {
		return nil, err
	}
	return &arena{memory: memory, bytes: memory.Bytes()[:frames*page.Size], deferrals: memory.Bytes()[frames*page.Size:]}, nil
}

func (a *arena) close() error { return a.memory.Close() }

func (a *arena) reset() { a.frames, a.free, a.stored = 0, a.free[:0], 0 }

// fits reports whether there is room for some frames, and for a record with a
// link to each of them.
func (a *arena) fits(frames, recordSize int) bool {
	records := int(a.stored)*8 + recordSize + 8 + frames*linkSize
	return (int(a.frames)+max(frames-len(a.free), 0))*page.Size+records <= len(a.bytes) && records/8 < math.MaxUint32
}

func (a *arena) takeFrame() frame {
	if n := len(a.free); n > 0 {
		f := a.free[n-1]
		a.free = a.free[:n-1]
		return f
	}
	a.frames++
	return a.frames - 1
}

// warm has the kernel supply the next huge page that frames will need, and
// reports whether there was one. In a virtual machine that can take milliseconds.
func (a *arena) warm() bool {
	const ahead = 8 * framesPerShard
	next := (max(a.warmed, a.frames) + framesPerShard - 1) / framesPerShard * framesPerShard
	if next >= a.frames+min(a.frames, ahead) || (int(next)+framesPerShard)*page.Size+int(a.stored)*8 > len(a.bytes) {
		return false
	}
	a.page(next)[0], a.warmed = 0, next+framesPerShard
	return true
}

// forget frees what e holds. Nobody may be using its frame.
func (a *arena) forget(e *entry) {
	if e.frame != noFrame {
		a.free = append(a.free, e.frame)
	}
	e.frame, e.pending, e.deferred, e.flags = noFrame, pending{}, 0, e.flags&writtenBehind
}

func (a *arena) page(f frame) *page.Page { return (*page.Page)(a.bytes[int(f)*page.Size:]) }

func (a *arena) deferred(f frame) []byte { return a.deferrals[int(f)*deferredSize:][:deferredSize] }

func (a *arena) at(p place) []byte { return a.bytes[len(a.bytes)-int(p)*8:] }

// store copies a record.
func (a *arena) store(rec *wal.Record) place {
	a.stored += place((len(rec.Raw) + 7) / 8)
	store(a.at(a.stored), rec)
	return a.stored
}

// link appends one reference of a stored record to c.
func (a *arena) link(c *pending, record place, index, recordSize int) {
	a.stored += linkSize / 8
	b := a.at(a.stored)
	le.PutUint32(b, 0)
	le.PutUint32(b[4:], uint32(record))
	b[8] = byte(index)
	if c.first == 0 {
		c.first = a.stored
	} else {
		le.PutUint32(a.at(c.last), uint32(a.stored))
	}
	c.last, c.bytes = a.stored, c.bytes+uint32(recordSize)
}

// follow returns what a link names, and the next link.
func (a *arena) follow(at place) (record []byte, reference uint8, next place) {
	link := a.at(at)
	record = a.at(place(le.Uint32(link[4:])))
	return record[:le.Uint32(record)], link[8], place(le.Uint32(link))
}

// replay applies c to p, and returns what applyStored does.
func (a *arena) replay(ap *applier, c pending, p *page.Page) (missing wal.LSN, err error) {
	for next := c.first; next != 0 && missing == 0 && err == nil; {
		var record []byte
		var reference uint8
		record, reference, next = a.follow(next)
		missing, err = ap.applyStored(record, reference, p)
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
