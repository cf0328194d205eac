// Package pagestore replays the page changes of a stretch of WAL in memory, and
// writes each page once, in file order. It knows no directory: base pages come
// from a Source, and finished ones go to a Sink.
//
// A page whose first change is an image or an initialisation is never read. It
// gets a frame, and its shard applies its records as they come, or defer small ones.
// Any other page gets pending records: copies that are applied when the page is
// read at the flush. An image throws away the pending or deferred records before it.
//
//	arena:  | frames ->     free     <- pending records | deferred records |
//
// When the two meet, the store is spilled or flushed, and starts again. Pages that a bulk
// load has filled and left are written early, while WAL is still being read.
//
// One goroutine calls every method. It knows the forks and their lengths, and does no
// more with a record than to pass it to the shard of each page. The shards have the page
// tables, and flushers only touch the pages that they are handed.
package pagestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/effect"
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
	cfg         Config
	forks       forkSet
	forkShare   int // what each fork takes of each shard's table
	shards      []quota
	maps        *quota  // whose pages the caller's goroutine changes itself
	entries     []entry // of all shards, by id
	tableMemory *aio.Arena
	arena       *arena
	pipeline    pipeline
	flushers    *flushers
	behind      behind
	hot         []hotPage
	spills      spills

	single   Run    // of the pages that the caller's goroutine reads or writes
	change   change // of the record being added
	clears   []vm.Clear
	order    []uint64 // of the pages being written
	tearable bool     // no image in the WAL would repair a torn write
	written  int64
	start    wal.LSN // of the first round
}

// New starts a store's goroutines. Memory is taken as it is needed.
func New(cfg Config) (*Store, error) {
	if cfg.Memory < MinMemory {
		return nil, fmt.Errorf("replay needs at least %d MB of memory", MinMemory>>20)
	}
	s := &Store{cfg: cfg, single: Run{WantedAgain: true}}
	s.forks.byKey, s.forks.byID = map[effect.ForkID]*fork{}, map[uint32]*fork{}
	tableBytes, flusherBytes := cfg.Memory/12, max(cfg.Memory/16, minFlusherBytes)
	if cfg.Spill != nil {
		s.spills.budget = cfg.Memory / 16
		s.spills.ofUnits, s.spills.ofExtents = compressionsFor(&cfg)
	}
	// The caller allows for the shortest rounds. With small records, longer ones take three
	// times their WAL again: for indexes, changes and tasks.
	longerRounds := 4 * int64(Retain(cfg.Memory, cfg.Jobs)-rounds*minRoundBytes)
	frameBytes := cfg.Memory - tableBytes - flusherBytes - s.spills.budget - longerRounds
	if Gathers(cfg.Memory, cfg.Jobs) {
		frameBytes -= gatherCost
	}
	var err error
	if s.arena, err = newArena(int(frameBytes)); err != nil {
		return nil, err
	}
	if err = s.openShards(tableBytes); err != nil {
		return nil, errors.Join(err, s.arena.close())
	}
	if s.flushers, err = startFlushers(&s.cfg, s.arena, flusherBytes); err != nil {
		return nil, errors.Join(err, s.arena.close(), s.tableMemory.Close())
	}
	s.forkShare = forkCost << forkShareShift / len(s.shards)
	s.spills.stretchPages = stretchPagesFor(s.arena, cfg.Control.SegmentBlocks)
	s.pipeline.start(&s.cfg, s.shards)
	return s, nil
}

// Close discards what has not been flushed. Afterwards no record is in use.
func (s *Store) Close() error {
	s.pipeline.stop()
	return errors.Join(s.flushers.stop(), s.emptySpills(), s.arena.close(), s.tableMemory.Close())
}

// PagesWritten counts the relation pages written so far.
func (s *Store) PagesWritten() int64 { return s.written }

// WithoutImages notes that the WAL was written with full_page_writes off.
func (s *Store) WithoutImages() { s.tearable = true }

// Add takes in the page changes of the next record. It must see every record,
// each from a wal.Reader that retains as much as Retain says. An error may
// be about an earlier record.
func (s *Store) Add(ctx context.Context, rec *wal.Record) error {
	s.pipeline.end = rec.End
	if len(rec.Blocks) > 0 && s.wants(rec.Blocks[0].Relation) { // no record changes two relations
		if err := s.addBlocks(ctx, rec); err != nil {
			return err
		}
	}
	if !s.pipeline.due() {
		return nil
	}
	return s.nextRound(ctx)
}

// nextRound hands the current round out, and does what is done between rounds.
func (s *Store) nextRound(ctx context.Context) error {
	if err := s.dispatch(); err != nil {
		return err
	}
	if s.start = cmp.Or(s.start, s.pipeline.end); s.cfg.Base != nil {
		s.cfg.Base.Meanwhile(ctx, int64(s.pipeline.end-s.start), s.changed)
	}
	if err := s.writeBehind(ctx); err != nil {
		return err
	}
	return s.readHot(ctx)
}

func (s *Store) wants(rel wal.Relation) bool { return s.cfg.Wants == nil || s.cfg.Wants(rel) }

// addBlocks may flush between two pages, as the server may.
func (s *Store) addBlocks(ctx context.Context, rec *wal.Record) error {
	err := s.clearVisibility(ctx, rec)
	for i := 0; i < len(rec.Blocks) && err == nil; i++ {
		switch does := effect.On(rec, &rec.Blocks[i]); {
		case does == effect.None:
		case isMap(rec.Blocks[i].Fork):
			err = s.applyToMap(ctx, rec, &rec.Blocks[i], does == effect.Overwrite)
		default:
			s.change.describe(rec, i, does)
			err = s.place(ctx, &s.change, false)
		}
	}
	return err
}

// place queues a change for its shard, or a copy of one that will not last.
func (s *Store) place(ctx context.Context, c *change, lasts bool) error {
	q, bytes := s.shardOf(c.key, c.block), 0
	if c.action == modify {
		bytes = s.arena.mostFor(len(c.record))
	}
	if !s.fits(q, bytes) {
		if err := s.makeRoom(ctx, q, bytes, c); err != nil {
			return err
		}
	}
	f, err := s.fork(ctx, c.key)
	if err != nil {
		return err
	}
	if f.wanted = true; c.block >= f.size {
		if found, err := f.reach(c.block, c.lsn, c.action == overwrite); !found {
			return err
		}
	}
	t := task{c, f.id, noFrame}
	if !lasts {
		t.change = s.pipeline.keep(*c)
	}
	if c.action == overwrite {
		if t.frame = s.arena.takeFrame(q.span); s.inStreak(f, c.block) {
			t.flags |= candidate
		}
	}
	b := s.pipeline.queue(q, t)
	entries := entriesPerPage - int(f.shards>>q.number&1)
	f.shards |= 1 << q.number
	q.entries, b.promisedEntries = q.entries-entries, b.promisedEntries+entries
	s.arena.promised, b.promisedBytes = s.arena.promised+bytes, b.promisedBytes+bytes
	return nil
}
