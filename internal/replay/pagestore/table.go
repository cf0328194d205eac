package pagestore

import (
	"math/bits"
	"unsafe"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/page"
)

// entryCost is what a page costs in the table, its fork's list, the free
// space list and the sort, with room for the lists to have just been doubled.
const entryCost = 96

type entryFlags uint8

const (
	dirty           entryFlags = 1 << iota
	tracksFreeSpace            // a heap page whose free space goes to the map
	beingWritten               // a flusher owns the frame
	writtenBehind              // it has been written early once, and will not be again
	imaged                     // the WAL would repair it if its write were torn
)

// entry is a page that the store knows. It has a frame, pending records or neither.
type entry struct {
	fork     uint32
	block    page.Number
	frame    frame
	round    uint32 // the last that changes the frame
	pending  pending
	deferred uint16 // bytes of records that wait beside the frame
	flags    entryFlags
}

// table finds entries by fork and block, with open addressing. Entries are
// never removed singly; a flush clears them all.
//
// Look-ups are scattered, and with small pages most would miss the TLB. So both
// arrays lie in an arena, which is why an entry must hold no pointer.
type table struct {
	memory  *aio.Arena
	entries []entry
	slots   []int32 // 1 + an index into entries
	shift   uint
}

const minSlots = 1024

func newTable(memory int64) (table, error) {
	entries := int(min(memory/entryCost, 1<<29))
	slots := max(minSlots, 2<<bits.Len(uint(entries)))
	entryBytes := entries * int(unsafe.Sizeof(entry{}))
	arena, err := aio.NewArena(entryBytes + slots*4)
	if err != nil {
		return table{}, err
	}
	return table{
		memory:  arena,
		entries: unsafe.Slice((*entry)(unsafe.Pointer(&arena.Bytes()[0])), entries)[:0],
		slots:   unsafe.Slice((*int32)(unsafe.Pointer(&arena.Bytes()[entryBytes])), slots)[:0],
	}, nil
}

func (t *table) close() error { return t.memory.Close() }

func (t *table) fits(more int) bool { return len(t.entries)+more <= cap(t.entries) }

// home keeps four neighbouring blocks on one cache line.
func (t *table) home(fork uint32, block page.Number) int {
	const golden = 0x9E3779B97F4A7C15
	return int((uint64(fork)<<32|uint64(block>>2))*golden>>t.shift) ^ int(block&3)
}

// find returns the index of a page's entry, which it adds if need be.
func (t *table) find(f *fork, block page.Number) int32 {
	if 2*len(t.entries) >= len(t.slots) {
		t.grow()
	}
	for i := t.home(f.id, block); ; i = (i + 1) & (len(t.slots) - 1) {
		id := t.slots[i] - 1
		if id < 0 {
			id = int32(len(t.entries))
			t.entries = append(t.entries, entry{fork: f.id, block: block, frame: noFrame})
			t.slots[i], f.entries = id+1, append(f.entries, id)
			return id
		}
		if e := &t.entries[id]; e.block == block && e.fork == f.id {
			return id
		}
	}
}

// lookUp is find without the adding.
func (t *table) lookUp(f *fork, block page.Number) (int32, bool) {
	for i := t.home(f.id, block); len(t.entries) > 0 && t.slots[i] != 0; i = (i + 1) & (len(t.slots) - 1) {
		if e := &t.entries[t.slots[i]-1]; e.block == block && e.fork == f.id {
			return t.slots[i] - 1, true
		}
	}
	return 0, false
}

func (t *table) grow() {
	t.slots = t.slots[:max(minSlots, 2*len(t.slots))]
	clear(t.slots)
	t.shift = uint(64 - bits.TrailingZeros(uint(len(t.slots))))
	for id := range t.entries {
		i := t.home(t.entries[id].fork, t.entries[id].block)
		for t.slots[i] != 0 {
			i = (i + 1) & (len(t.slots) - 1)
		}
		t.slots[i] = int32(id) + 1
	}
}

func (t *table) reset() {
	t.entries = t.entries[:0]
	clear(t.slots)
}
