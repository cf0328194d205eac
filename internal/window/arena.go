package window

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

var le = binary.LittleEndian

// frame numbers the pages at the front of the arena.
type frame int32

const noFrame frame = -1

// place is a distance from the arena's end, in units of 8 bytes. 0 is nowhere.
type place uint32

// A chain is a list of links, each naming one reference of a kept record:
//
//	link:   | next link | record | index of the reference |
//	record: | LSN | end LSN | the record as logged |
type chain struct {
	first, last place
	bytes       uint32
}

const (
	linkSize   = 16
	keptHeader = 16
)

// arena is the memory of frames and chains.
type arena struct {
	memory *aio.Arena
	bytes  []byte
	frames frame // how many have ever been taken
	free   []frame
	kept   place // how far the chains reach
}

func newArena(size int) (*arena, error) {
	size = min(size/page.Size, math.MaxInt32) * page.Size
	memory, err := aio.NewArena(size)
	if err != nil {
		return nil, err
	}
	return &arena{memory: memory, bytes: memory.Bytes()[:size]}, nil
}

func (a *arena) close() error { return a.memory.Close() }

func (a *arena) reset() { a.frames, a.free, a.kept = 0, a.free[:0], 0 }

// fits reports whether there is room for some frames, and for a record with a
// link to each of them.
func (a *arena) fits(frames, recordSize int) bool {
	chains := int(a.kept)*8 + keptHeader + recordSize + 8 + frames*linkSize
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

// forget frees what e holds. Nobody may be using its frame.
func (a *arena) forget(e *entry) {
	if e.frame != noFrame {
		a.free = append(a.free, e.frame)
	}
	e.frame, e.chain, e.flags = noFrame, chain{}, e.flags&writtenBehind
}

func (a *arena) page(f frame) *page.Page { return (*page.Page)(a.bytes[int(f)*page.Size:]) }

func (a *arena) at(p place) []byte { return a.bytes[len(a.bytes)-int(p)*8:] }

// keep copies a record.
func (a *arena) keep(rec *wal.Record) place {
	a.kept += place((keptHeader + len(rec.Raw) + 7) / 8)
	b := a.at(a.kept)
	le.PutUint64(b, uint64(rec.LSN))
	le.PutUint64(b[8:], uint64(rec.End))
	copy(b[keptHeader:], rec.Raw)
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

// replay applies c to p, decoding into rec. If p was never initialised it
// returns the position of the first record that expected otherwise.
func (a *arena) replay(env *redo.Env, rec *wal.Record, version wal.Version, c chain, p *page.Page) (missing wal.LSN, err error) {
	for next := c.first; next != 0; {
		link := a.at(next)
		kept := a.at(place(le.Uint32(link[4:])))
		rec.LSN, rec.End, rec.Version = wal.LSN(le.Uint64(kept)), wal.LSN(le.Uint64(kept[8:])), version
		if err := rec.Decode(kept[keptHeader:][:le.Uint32(kept[keptHeader:])]); err != nil {
			return 0, err
		}
		if _, err := apply(env, rec, &rec.Blocks[link[8]], p); errors.Is(err, rmgr.ErrNewPage) {
			return rec.LSN, nil
		} else if err != nil {
			return 0, err
		}
		next = place(le.Uint32(link))
	}
	return 0, nil
}
