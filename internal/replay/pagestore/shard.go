package pagestore

import (
	"cmp"
	"errors"

	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/sys/cpucache"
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
	clearBits               // in the visibility map, which the store does itself; the reference is the bits
)

// A task is a change, with what only the store could add to it.
type task struct {
	*change
	fork  uint32
	frame frame // for overwrite and adopt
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
	fork  uint32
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
}

func (sh *shard) run(b *batch) {
	before := sh.len()
	for i := 0; i < len(b.tasks) && b.err == nil; i++ {
		sh.fetchAhead(b.tasks[i:], b.number)
		switch t := &b.tasks[i]; t.action {
		case modify:
			sh.modify(b, t)
		case overwrite:
			sh.overwrite(b, t)
		case forget:
			b.freed = sh.forgetFrom(t.fork, t.block, b.freed)
		case release:
			sh.release(b, t)
		case adopt:
			sh.adopt(b, t)
		}
	}
	b.addedEntries = sh.len() - before
	b.round.leave()
}

// fetchAhead asks for what later tasks will probably need. A slot leads to an entry and that
// to a frame, so each is fetched for a nearer task than the one before.
func (sh *shard) fetchAhead(tasks []task, round uint8) {
	const forFrame, forEntry, forSlot, forChange = 3, 7, 12, 18
	if len(tasks) <= forChange || sh.len() == 0 {
		return
	}
	guess := func(t *task) *entry { return &sh.entries[max(sh.slots[sh.home(t.fork, t.block)]-1, sh.first)] }
	cpucache.Fetch(tasks[forChange].change)
	cpucache.Fetch(&sh.slots[sh.home(tasks[forSlot].fork, tasks[forSlot].block)])
	cpucache.Fetch(guess(&tasks[forEntry]))
	if t := &tasks[forEntry]; t.action <= overwrite {
		cpucache.FetchAll(t.record[:min(len(t.record), 512)])
	}
	switch t, e := &tasks[forFrame], guess(&tasks[forFrame]); {
	case t.action != modify || e.frame == noFrame || e.block != t.block || e.round == round:
	case e.defers(t, round):
		cpucache.FetchAll(sh.arena.deferred(e.frame)[e.deferred:][:len(t.record)])
	default:
		cpucache.FetchAll(sh.arena.page(e.frame)[:256])
		cpucache.FetchAll(sh.arena.deferred(e.frame)[:e.deferred])
	}
}

func (sh *shard) overwrite(b *batch, t *task) {
	e := sh.find(t.fork, t.block)
	if e.flags |= t.flags &^ candidate; e.frame != noFrame {
		b.freed = append(b.freed, t.frame)
	} else if e.frame, e.pending = t.frame, (pending{}); e.flags&writtenBehind == 0 {
		e.flags |= t.flags & candidate
	}
	e.deferred = 0
	sh.apply(b, t, e)
}

func (sh *shard) modify(b *batch, t *task) {
	e := sh.find(t.fork, t.block)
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
