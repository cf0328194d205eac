package pagestore

import (
	"cmp"
	"errors"

	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// An action is what a task does to its page.
type action uint8

const (
	modify    action = iota // apply a reference that needs the page as it is
	overwrite               // apply one that does not, in the task's frame if the page has none
	forget                  // throw away this page and the fork's later ones
	release                 // give the page up to be written, if it is still a candidate
	adopt                   // take the task's frame, into which a hot page has been read
)

// task is one cache line. Its record points into the reader's buffers.
type task struct {
	record    []byte
	lsn       wal.LSN
	fork      *fork // a shard reads only its key
	forkID    uint32
	block     page.Number
	frame     frame
	span      uint32 // End - LSN
	pending   place  // the first record of a hot page
	action    action
	reference uint8
	flags     entryFlags
}

// batch is one shard's part of a round, and what has come of it.
type batch struct {
	round  *round
	number uint8 // of the round
	tasks  []task
	// The most that the tasks can add to the table, and to the pending records.
	promisedEntries, promisedBytes int

	addedEntries int
	freed        []frame
	missing      []missingPage
	released     []releasedPage
	hot          []hotPage
	err          error
	_            [64]byte // keeps the next batch off these cache lines
}

func (b *batch) reset() {
	*b = batch{tasks: b.tasks[:0], freed: b.freed[:0], missing: b.missing[:0], released: b.released[:0], hot: b.hot[:0]}
}

type missingPage struct {
	fork  *fork
	block page.Number
	lsn   wal.LSN
}

// A shard is some of the pages. Their entries, frames and records belong to one goroutine,
// except while the store is drained.
type shard struct {
	table
	cfg     *Config
	arena   *arena
	applier *applier
	space   space // for pending records
	touched byte  // only keeps the compiler from dropping the loads
}

func (sh *shard) run(b *batch) {
	before := sh.len()
	for i := 0; i < len(b.tasks) && b.err == nil; i++ {
		if i%touchAhead == 0 {
			sh.touch(b.tasks[i:min(i+touchAhead, len(b.tasks))], b.number)
		}
		switch t := &b.tasks[i]; t.action {
		case modify:
			sh.modify(b, t)
		case overwrite:
			sh.overwrite(b, t)
		case forget:
			b.freed = sh.forgetFrom(t.forkID, t.block, b.freed)
		case release:
			sh.release(b, t)
		case adopt:
			sh.adopt(b, t)
		}
	}
	b.addedEntries = sh.len() - before
	b.round.leave()
}

const touchAhead = 16

// touch loads what the next tasks will probably need, one level at a time. Each of those
// loads may miss every cache, and so the processor waits for them together and not in turn.
func (sh *shard) touch(tasks []task, round uint8) {
	if sh.len() == 0 {
		return
	}
	var ids [touchAhead]int32
	var sum byte
	for i := range tasks {
		t := &tasks[i]
		if ids[i] = max(sh.slots[sh.home(t.forkID, t.block)]-1, sh.first); t.action <= overwrite {
			sum += t.record[0] + t.record[len(t.record)-1]
		}
	}
	for _, id := range ids[:len(tasks)] {
		sum += sh.entries[id].round
	}
	for i := range tasks {
		t, e := &tasks[i], &sh.entries[ids[i]]
		if t.action == modify && e.frame != noFrame && e.block == t.block && !e.defers(t, round) {
			p := sh.arena.page(e.frame)
			sum += p[0] + p[64] + p[128] + p[192]
		}
	}
	sh.touched = sum
}

func (sh *shard) overwrite(b *batch, t *task) {
	e := sh.find(t.forkID, t.block)
	if e.flags |= t.flags &^ candidate; e.frame != noFrame {
		b.freed = append(b.freed, t.frame)
	} else if e.frame, e.pending = t.frame, (pending{}); e.flags&writtenBehind == 0 {
		e.flags |= t.flags & candidate
	}
	e.deferred = 0
	sh.apply(b, t, e)
}

func (sh *shard) modify(b *batch, t *task) {
	e := sh.find(t.forkID, t.block)
	switch e.flags |= t.flags; {
	case e.frame == noFrame:
		before := e.pending.bytes
		if sh.arena.link(&sh.space, &e.pending, t); before <= maxPending && e.pending.bytes > maxPending {
			b.hot = append(b.hot, hotPage{t.fork, t.block, e.pending.first})
		}
	case e.defers(t, b.number):
		e.deferred += uint16(store(sh.arena.deferred(e.frame)[e.deferred:], t))
	default:
		sh.apply(b, t, e)
	}
}

// apply applies a page's deferred records, and then the task's.
func (sh *shard) apply(b *batch, t *task, e *entry) {
	p := sh.arena.page(e.frame)
	missing, err := sh.applier.catchUp(sh.arena.deferred(e.frame)[:e.deferred], p)
	if e.deferred, e.round = 0, b.number; err == nil {
		err = sh.applier.applyRaw(t.record, t.lsn, t.span, t.reference, p)
	}
	if errors.Is(err, rmgr.ErrNewPage) {
		b.missing = append(b.missing, missingPage{t.fork, t.block, cmp.Or(missing, t.lsn)})
	} else {
		b.err = err
	}
}

// forgetFrom throws away a fork's pages from a block on, and appends their frames to freed.
func (sh *shard) forgetFrom(fork uint32, from page.Number, freed []frame) []frame {
	for _, e := range sh.pagesOf(fork) {
		if e.block >= from {
			freed = e.forget(freed)
		}
	}
	return freed
}
