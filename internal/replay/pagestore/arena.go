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

// A chain is a list of links, each naming one reference of a kept record:
//
//	| next link | record | index of the reference |
type chain struct {
	first, last place
	bytes       uint32
}

const linkSize = 16

// arena is the memory of frames, chains and backlogs.
type arena struct {
	memory   *aio.Arena
	bytes    []byte
	backlogs []byte // one for each frame
	frames   frame  // how many have ever been taken
	free     []frame
	warmed   frame // the kernel has supplied the memory before this one
	kept     place // how far the chains reach
}

func newArena(size int) (*arena, error) {
	frames := min(size/(page.Size+backlogSize), math.MaxInt32)
	memory, err := aio.NewArena(frames * (page.Size + backlogSize))
	if err != nil {
		return nil, err
	}
	return &arena{memory: memory, bytes: memory.Bytes()[:frames*page.Size], backlogs: memory.Bytes()[frames*page.Size:]}, nil
}

func (a *arena) close() error { return a.memory.Close() }

func (a *arena) reset() { a.frames, a.free, a.kept = 0, a.free[:0], 0 }

// fits reports whether there is room for some frames, and for a record with a
// link to each of them.
func (a *arena) fits(frames, recordSize int) bool {
	chains := int(a.kept)*8 + recordSize + 8 + frames*linkSize
	return (int(a.frames)+max(frames-len(a.free), 0))*page.Size+chains <= len(a.bytes) && chains/8 < math.MaxUint32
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
	const ahead = 8 * framesPerShare
	next := (max(a.warmed, a.frames) + framesPerShare - 1) / framesPerShare * framesPerShare
	if next >= a.frames+min(a.frames, ahead) || (int(next)+framesPerShare)*page.Size+int(a.kept)*8 > len(a.bytes) {
		return false
	}
	a.page(next)[0], a.warmed = 0, next+framesPerShare
	return true
}

// forget frees what e holds. Nobody may be using its frame.
func (a *arena) forget(e *entry) {
	if e.frame != noFrame {
		a.free = append(a.free, e.frame)
	}
	e.frame, e.chain, e.backlog, e.flags = noFrame, chain{}, 0, e.flags&writtenBehind
}

func (a *arena) page(f frame) *page.Page { return (*page.Page)(a.bytes[int(f)*page.Size:]) }

func (a *arena) backlog(f frame) []byte { return a.backlogs[int(f)*backlogSize:][:backlogSize] }

func (a *arena) at(p place) []byte { return a.bytes[len(a.bytes)-int(p)*8:] }

// keep copies a record.
func (a *arena) keep(rec *wal.Record) place {
	a.kept += place((len(rec.Raw) + 7) / 8)
	keep(a.at(a.kept), rec)
	return a.kept
}

// link appends one reference of a kept record to c.
func (a *arena) link(c *chain, record place, index, recordSize int) {
	a.kept += linkSize / 8
	b := a.at(a.kept)
	le.PutUint32(b, 0)
	le.PutUint32(b[4:], uint32(record))
	b[8] = byte(index)
	if c.first == 0 {
		c.first = a.kept
	} else {
		le.PutUint32(a.at(c.last), uint32(a.kept))
	}
	c.last, c.bytes = a.kept, c.bytes+uint32(recordSize)
}

// replay applies c to p, and returns what applyKept does.
func (a *arena) replay(pl *player, c chain, p *page.Page) (missing wal.LSN, err error) {
	for next := c.first; next != 0 && missing == 0 && err == nil; {
		link := a.at(next)
		missing, err = pl.applyKept(a.at(place(le.Uint32(link[4:]))), link[8], p)
		next = place(le.Uint32(link))
	}
	return missing, err
}
