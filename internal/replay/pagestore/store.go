// Package pagestore replays the page changes of a stretch of WAL in memory, and
// writes each page once, in file order. It knows no directory: base pages come
// from a Source, and finished ones go to a Sink.
//
// A page whose first change is an image or an initialisation is never read. It
// gets a frame, and workers apply its records as they come, or defer small ones.
// Any other page gets pending records: copies that are applied when the page is
// read at the flush. An image throws away the pending or deferred records before it.
//
//	arena:  | frames ->     free     <- pending records | deferred records |
//
// When the two meet, the store is spilled or flushed, and starts again. Pages that a bulk
// load has filled and left are written early, while WAL is still being read.
//
// One goroutine calls every method, and makes every decision. Workers and flushers
// only touch the pages that it hands them.
package pagestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/wal"
)

// MinMemory is the least that a Store works in.
const MinMemory = 1 << 20

// Config describes a Store.
type Config struct {
	Source  Source
	Sink    Sink
	Control *control.File // for the version, checksums and the length of a segment
	// Memory bounds the frames, the pending records and the table of both.
	Memory int64
	Jobs   int
	// HintsLogged is redo.Env's.
	HintsLogged bool
	// BeforeWrite is called before the sink is changed on behalf of the
	// records added so far.
	BeforeWrite func(context.Context) error

	// Spill, if set, takes pages when memory is full. Otherwise they are written.
	Spill Spill
	// Base, if set, holds pages that the Source has yet to get.
	Base Base
	// Lazy writes nothing before a flush.
	Lazy bool
	// Wants, if set, picks the relations to replay.
	Wants func(wal.Relation) bool
	// Damaged, if set, is told of each page that cannot be replayed, perhaps from
	// several goroutines. Such a page then stays as it is, and is no error.
	Damaged func(*PageError)
}

// Store holds the pages that replay has changed and not yet written. After
// an error it can only be closed.
type Store struct {
	cfg      Config
	forks    forkSet
	table    table
	arena    *arena
	workers  *workerPool
	flushers *flushers
	behind   behind
	lookups  lookupBatch
	spills   spills

	applier  *applier // for the pages that the caller's goroutine changes itself
	single   Run      // of those pages
	clears   []vm.Clear
	order    []uint64 // of the pages being written
	tearable bool     // no image in the WAL would repair a torn write
	written  int64
	start    wal.LSN // of the first record
}

// New starts a store's goroutines. Memory is taken as it is needed.
func New(cfg Config) (*Store, error) {
	if cfg.Memory < MinMemory {
		return nil, fmt.Errorf("replay needs at least %d MB of memory", MinMemory>>20)
	}
	s := &Store{cfg: cfg, applier: newApplier(&cfg), single: Run{WantedAgain: true}}
	s.forks.byKey = map[effect.ForkID]*fork{}
	tableBytes, flusherBytes := cfg.Memory/12, max(cfg.Memory/16, minFlusherBytes)
	if cfg.Spill != nil {
		s.spills.budget = cfg.Memory / 24
	}
	var err error
	if s.table, err = newTable(tableBytes); err != nil {
		return nil, err
	}
	if s.arena, err = newArena(int(cfg.Memory - tableBytes - flusherBytes - s.spills.budget)); err != nil {
		return nil, errors.Join(err, s.table.close())
	}
	if s.flushers, err = startFlushers(&s.cfg, s.arena, flusherBytes); err != nil {
		return nil, errors.Join(err, s.arena.close(), s.table.close())
	}
	s.spills.stretchPages = stretchPagesFor(s.arena, cfg.Control.SegmentBlocks)
	s.workers = startWorkers(&s.cfg, s.applier, s.arena)
	return s, nil
}

// Close discards what has not been flushed. Afterwards no record is in use.
func (s *Store) Close() error {
	s.workers.stop()
	return errors.Join(s.flushers.stop(), s.emptySpills(), s.arena.close(), s.table.close())
}

// PagesWritten counts the relation pages written so far.
func (s *Store) PagesWritten() int64 { return s.written }

// WithoutImages notes that the WAL was written with full_page_writes off.
func (s *Store) WithoutImages() { s.tearable = true }

// Add takes in the page changes of the next record. It must see every record,
// each from a wal.Reader whose Retain is at least this package's. An error may
// be about an earlier record.
func (s *Store) Add(ctx context.Context, rec *wal.Record) error {
	if len(rec.Blocks) > 0 && s.wants(rec.Blocks[0].Relation) { // no record changes two relations
		s.lookups.add(rec)
	}
	due := s.workers.due(rec.End)
	if !due && len(s.lookups.records) < lookupRecords {
		return nil
	}
	if err := s.lookUp(ctx); err != nil || !due {
		return err
	}
	if err := s.workers.dispatch(rec.End); err != nil {
		return err
	}
	if s.start = cmp.Or(s.start, rec.LSN); s.cfg.Base != nil {
		s.cfg.Base.Meanwhile(ctx, int64(rec.End-s.start), s.changed)
	}
	return s.writeBehind(ctx)
}

func (s *Store) wants(rel wal.Relation) bool { return s.cfg.Wants == nil || s.cfg.Wants(rel) }

func (s *Store) addBlocks(ctx context.Context, rec *wal.Record) error {
	if !s.fits(rec) {
		if err := s.flush(ctx, true); err != nil {
			return err
		}
		if !s.fits(rec) {
			return fmt.Errorf("the record at %s has %d bytes, too many for the memory allowed", rec.LSN, len(rec.Raw))
		}
	}
	if err := s.clearVisibility(ctx, rec); err != nil {
		return err
	}
	copies := recordCopies{queued: -1}
	for i := range rec.Blocks {
		if does := effect.On(rec, &rec.Blocks[i]); does != effect.None {
			if err := s.addBlock(ctx, rec, i, does == effect.Overwrite, &copies); err != nil {
				return err
			}
		}
	}
	return nil
}

// recordCopies says where one record has been put for its earlier references.
type recordCopies struct {
	queued int32 // in the workers' round, or -1
	stored place // in the arena, or 0
}

func (s *Store) fits(rec *wal.Record) bool {
	pages := len(rec.Blocks) + 2 // a record may clear bits on two pages of the visibility map
	return s.arena.fits(pages, len(rec.Raw)) && s.table.fits(pages*(1+forkCost)+s.forks.len()*forkCost)
}

func (s *Store) addBlock(ctx context.Context, rec *wal.Record, index int, whole bool, copies *recordCopies) error {
	blk := &rec.Blocks[index]
	f, err := s.fork(ctx, effect.ForkOf(blk))
	if err != nil {
		return err
	}
	f.wanted = true
	if blk.Number >= f.size {
		if !rmgr.Creates(rec, blk) {
			f.miss(blk.Number, rec.LSN)
			return nil
		}
		if err := f.grow(blk.Number); err != nil {
			return fmt.Errorf("the record at %s: %s", rec.LSN, err)
		}
	}
	if blk.Fork == wal.VisibilityFork {
		return s.applyToMap(ctx, f, rec, blk, whole)
	}

	id := s.table.find(f, blk.Number)
	e := &s.table.entries[id]
	if e.flags&beingWritten != 0 {
		if err := s.drainFlushers(); err != nil {
			return err
		}
	}
	if (rec.Rmgr == wal.Heap || rec.Rmgr == wal.Heap2) && heap.TracksFreeSpace(rec, blk) {
		e.flags |= tracksFreeSpace
	}
	e.flags |= dirty
	switch {
	case whole && e.frame == noFrame:
		e.frame, e.pending = s.arena.takeFrame(), pending{}
		s.noteFresh(f, id)
	case whole:
		e.deferred = 0
	case e.frame == noFrame:
		if copies.stored == 0 {
			copies.stored = s.arena.store(rec)
		}
		if s.arena.link(&e.pending, copies.stored, index, len(rec.Raw)); e.pending.bytes > maxPending && !s.held(f, e.block) {
			return s.applyEarly(ctx, f, e)
		}
		return nil
	case s.deferRecord(e, rec, index):
		return nil
	}
	t := task{frame: e.frame, deferred: e.deferred, block: uint8(index), whole: whole}
	e.round, e.deferred = s.workers.queue(rec, t, &copies.queued), 0
	return nil
}

// maxPending is the length in bytes at which reading a page by itself costs
// less than keeping more of its records.
const maxPending = 128 << 10

// applyEarly turns a hot page's pending records into a frame.
func (s *Store) applyEarly(ctx context.Context, f *fork, e *entry) error {
	e.frame, e.round = s.arena.takeFrame(), s.workers.current
	p := s.arena.page(e.frame)
	if err := s.readPage(ctx, f, e.block, p); err != nil {
		return err
	}
	if err := s.cfg.verify(f.key, e.block, p); s.cfg.tolerates(err) {
		s.arena.forget(e)
		return nil
	} else if err != nil {
		return err
	}
	missing, err := s.arena.replay(s.applier, e.pending, p)
	if missing != 0 {
		f.miss(e.block, missing)
	}
	e.pending = pending{}
	return err
}

// Drain waits until every record has been applied or copied, so that none is in use.
func (s *Store) Drain(ctx context.Context) error {
	if err := s.lookUp(ctx); err != nil {
		return err
	}
	return s.drainWorkers()
}

func (s *Store) drainWorkers() error {
	err := s.workers.drain()
	for _, m := range s.workers.missing {
		s.forks.byKey[m.key].miss(m.block, m.lsn)
	}
	s.workers.missing = nil
	return err
}
