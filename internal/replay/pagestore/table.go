package pagestore

import (
	"iter"
	"math"
	"math/bits"
	"unsafe"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/page"
)

// entryCost is what a page costs in the table, the free space list and the sort, with
// room for the lists to have just been doubled.
const entryCost = 96

type entryFlags uint8

const (
	dirty           entryFlags = 1 << iota
	tracksFreeSpace            // a heap page whose free space goes to the map
	candidate                  // it may be written early
	writtenBehind              // it has been written early once, and will not be again
	imaged                     // the WAL would repair it if its write were torn
)

// entry is a page that the store knows. It has a frame, pending records or neither.
type entry struct {
	fork     uint32
	block    page.Number
	next     int32 // 1 + the id of another entry of the fork
	frame    frame
	pending  pending
	deferred uint16 // bytes of records that wait beside the frame
	flags    entryFlags
	round    uint8 // the last that changed the frame
}

// forget empties e, and appends its frame to freed.
func (e *entry) forget(freed []frame) []frame {
	if e.frame != noFrame {
		freed = append(freed, e.frame)
	}
	e.empty()
	return freed
}

func (e *entry) empty() {
	e.frame, e.pending, e.deferred, e.flags = noFrame, pending{}, 0, e.flags&writtenBehind
}

const (
	// listHead is the block of an entry that is no page, and begins the list of its fork's.
	listHead page.Number = math.MaxUint32
	// entriesPerPage is the most that a new page takes.
	entriesPerPage = 2
)

// table finds one shard's entries by fork and block, with open addressing. Entries are
// never removed singly; a flush clears them all.
//
// Look-ups are scattered, and with small pages most would miss the TLB. So both
// arrays lie in an arena, which is why an entry must hold no pointer.
type table struct {
	entries            []entry // of all tables, by id
	first, next, limit int32   // this one's ids
	slots              []int32 // 1 + an id
	shift              uint
}

const minSlots = 256

// newTables makes tables for so many entries each.
func newTables(sizes []int) (*aio.Arena, []table, error) {
	slotsFor := func(entries int) int { return max(minSlots, 2<<bits.Len(uint(entries))) }
	var entryCount, slotCount int
	for _, n := range sizes {
		entryCount, slotCount = entryCount+n, slotCount+slotsFor(n)
	}
	entryBytes := entryCount * int(unsafe.Sizeof(entry{}))
	memory, err := aio.NewArena(entryBytes + slotCount*4)
	if err != nil {
		return nil, nil, err
	}
	entries := unsafe.Slice((*entry)(unsafe.Pointer(&memory.Bytes()[0])), entryCount)
	slots := unsafe.Slice((*int32)(unsafe.Pointer(&memory.Bytes()[entryBytes])), slotCount)
	var tables []table
	var first int32
	for _, n := range sizes {
		tables = append(tables, table{entries: entries, first: first, next: first, limit: first + int32(n), slots: slots[:0:slotsFor(n)]})
		first, slots = first+int32(n), slots[slotsFor(n):]
	}
	return memory, tables, nil
}

func (t *table) len() int { return int(t.next - t.first) }

func (t *table) cap() int { return int(t.limit - t.first) }

// home keeps four neighbouring blocks on one cache line.
func (t *table) home(fork uint32, block page.Number) int {
	const golden = 0x9E3779B97F4A7C15
	return int((uint64(fork)<<32|uint64(block>>2))*golden>>t.shift) ^ int(block&3)
}

// find returns a page's entry, which it adds if need be.
func (t *table) find(fork uint32, block page.Number) *entry {
	if e := t.lookUp(fork, block); e != nil {
		return e
	}
	head := t.lookUp(fork, listHead)
	if head == nil {
		head = t.add(fork, listHead)
	}
	e := t.add(fork, block)
	e.next, head.next = head.next, t.next
	return e
}

func (t *table) lookUp(fork uint32, block page.Number) *entry {
	if len(t.slots) == 0 {
		return nil
	}
	for i := t.home(fork, block); t.slots[i] != 0; i = (i + 1) & (len(t.slots) - 1) {
		if e := &t.entries[t.slots[i]-1]; e.block == block && e.fork == fork {
			return e
		}
	}
	return nil
}

func (t *table) add(fork uint32, block page.Number) *entry {
	if 2*t.len() >= len(t.slots) {
		t.grow()
	}
	e := &t.entries[:t.limit][t.next]
	*e = entry{fork: fork, block: block, frame: noFrame}
	t.enter(t.next)
	t.next++
	return e
}

func (t *table) enter(id int32) {
	i := t.home(t.entries[id].fork, t.entries[id].block)
	for t.slots[i] != 0 {
		i = (i + 1) & (len(t.slots) - 1)
	}
	t.slots[i] = id + 1
}

func (t *table) grow() {
	t.slots = t.slots[:max(minSlots, 2*len(t.slots))]
	clear(t.slots)
	t.shift = uint(64 - bits.TrailingZeros(uint(len(t.slots))))
	for id := t.first; id < t.next; id++ {
		t.enter(id)
	}
}

// pagesOf yields a fork's entries with their ids, the newest first.
func (t *table) pagesOf(fork uint32) iter.Seq2[int32, *entry] {
	return func(yield func(int32, *entry) bool) {
		for e := t.lookUp(fork, listHead); e != nil && e.next != 0 && yield(e.next-1, &t.entries[e.next-1]); e = &t.entries[e.next-1] {
		}
	}
}

func (t *table) reset() {
	t.next = t.first
	clear(t.slots)
}
