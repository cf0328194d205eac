// Package pagestore replays the page changes of a stretch of WAL in memory, and
// writes each page once, in file order.
//
// A page whose first change is an image or an initialisation needs nothing
// from the disk. It gets a frame, and workers apply its changes as they come, or
// later from its backlog. Any other page gets a chain: copies of its records,
// applied when the page is read at the flush. An image throws the chain or the
// backlog before it away.
//
//	arena:  | frames ->          free          <- chains | backlogs |
//
// When frames and chains meet, the window is flushed and starts again. Pages that a bulk
// load has filled and left are written early, while WAL is still being read.
//
// One goroutine calls every method, and makes every decision. Workers and lanes
// only touch the pages that it hands them.
package pagestore

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/durable"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/wal"
)

// MinMemory is the least that a Store works in.
const MinMemory = 1 << 20

// Config describes a Store.
type Config struct {
	Engine *aio.Engine
	FS     *durable.FS
	Dir    *datadir.Dir
	// Memory bounds the frames, the chains and the table of both.
	Memory int64
	Jobs   int
	// HintsLogged is redo.Env's.
	HintsLogged bool
	// BeforeWrite is called before files are changed on behalf of the
	// records added so far.
	BeforeWrite func(context.Context) error
}

// Store holds the pages that replay has changed and not yet written. After
// an error it can only be closed.
type Store struct {
	cfg     Config
	forks   forkSet
	table   table
	arena   *arena
	workers *workers
	lanes   *lanes
	behind  behind

	intake intake

	player   *player // for the pages that the caller's goroutine changes itself
	clears   []vm.Clear
	order    []uint64 // of the pages being written
	tearable bool     // no image in the WAL would repair a torn write
	written  int64
}

// New starts a window's goroutines. Memory is taken as it is needed.
func New(cfg Config) (*Store, error) {
	if cfg.Memory < MinMemory {
		return nil, fmt.Errorf("replay needs at least %d MB of memory", MinMemory>>20)
	}
	w := &Store{cfg: cfg, player: newPlayer(&cfg)}
	tableBytes, laneBytes := cfg.Memory/12, max(cfg.Memory/16, minLaneBytes)
	var err error
	if w.table, err = newTable(tableBytes); err != nil {
		return nil, err
	}
	if w.arena, err = newArena(int(cfg.Memory - tableBytes - laneBytes)); err != nil {
		return nil, errors.Join(err, w.table.close())
	}
	if w.lanes, err = startLanes(&w.cfg, w.arena, laneBytes); err != nil {
		return nil, errors.Join(err, w.arena.close(), w.table.close())
	}
	w.workers = startWorkers(&w.cfg, w.player, w.arena)
	return w, nil
}

// Close discards what has not been flushed. Afterwards no record is in use.
func (w *Store) Close() error {
	w.workers.stop()
	return errors.Join(w.lanes.stop(), w.arena.close(), w.table.close())
}

// PagesWritten counts the relation pages written so far.
func (w *Store) PagesWritten() int64 { return w.written }

// WithoutImages notes that the WAL was written with full_page_writes off. From
// then on a write through the page cache carries one page, as the server's
// does, since a kill can cut a longer one short.
func (w *Store) WithoutImages() { w.tearable = true }

// Add takes in the page changes of the next record. It must see every record,
// each from a wal.Reader whose Retain is at least this package's. An error may
// be about an earlier record.
func (w *Store) Add(ctx context.Context, rec *wal.Record) error {
	if len(rec.Blocks) > 0 {
		w.intake.add(rec)
	}
	due := w.workers.due(rec.End)
	if !due && len(w.intake.records) < intakeRecords {
		return nil
	}
	if err := w.takeIn(ctx); err != nil || !due {
		return err
	}
	if err := w.workers.dispatch(rec.End); err != nil {
		return err
	}
	return w.writeBehind(ctx)
}

func (w *Store) addBlocks(ctx context.Context, rec *wal.Record) error {
	if !w.fits(rec) {
		if err := w.flush(ctx, true); err != nil {
			return err
		}
		if !w.fits(rec) {
			return fmt.Errorf("the record at %s has %d bytes, too many for the memory allowed", rec.LSN, len(rec.Raw))
		}
	}
	if rec.Rmgr == wal.Heap || rec.Rmgr == wal.Heap2 {
		if err := w.clearVisibility(ctx, rec); err != nil {
			return err
		}
	}
	copies := recordCopies{queued: -1}
	for i := range rec.Blocks {
		if !rmgr.Reads(rec, &rec.Blocks[i]) {
			continue
		}
		if err := w.addBlock(ctx, rec, i, &copies); err != nil {
			return err
		}
	}
	return nil
}

// recordCopies says where one record has been put for its earlier references.
type recordCopies struct {
	queued  int32 // in the workers' batch, or -1
	chained place // in the arena, or 0
}

func (w *Store) fits(rec *wal.Record) bool {
	pages := len(rec.Blocks) + 2 // a record may clear bits on two pages of the visibility map
	return w.arena.fits(pages, len(rec.Raw)) && w.table.fits(pages*(1+forkCost)+w.forks.len()*forkCost)
}

func (w *Store) addBlock(ctx context.Context, rec *wal.Record, index int, copies *recordCopies) error {
	blk := &rec.Blocks[index]
	f, err := w.fork(blk.Relation, blk.Fork)
	if err != nil {
		return err
	}
	f.wanted = true
	whole := blk.WillInit || blk.Image.Applies()
	if blk.Number >= f.size {
		if !rmgr.Creates(rec, blk) {
			f.miss(blk.Number, rec.LSN)
			return nil
		}
		if err := f.grow(blk.Number); err != nil {
			return fmt.Errorf("the record at %s: %w", rec.LSN, err)
		}
	}
	if blk.Fork == wal.VisibilityFork {
		return w.applyToMap(ctx, f, rec, blk, whole)
	}

	id := w.table.find(f, blk.Number)
	e := &w.table.entries[id]
	if e.flags&beingWritten != 0 {
		if err := w.drainLanes(); err != nil {
			return err
		}
	}
	if (rec.Rmgr == wal.Heap || rec.Rmgr == wal.Heap2) && heap.TracksFreeSpace(rec, blk) {
		e.flags |= tracksFreeSpace
	}
	e.flags |= dirty
	switch {
	case whole && e.frame == noFrame:
		e.frame, e.chain = w.arena.takeFrame(), chain{}
		w.noteFresh(f, id)
	case whole:
		e.backlog = 0
	case e.frame == noFrame:
		if copies.chained == 0 {
			copies.chained = w.arena.keep(rec)
		}
		if w.arena.link(&e.chain, copies.chained, index, len(rec.Raw)); e.chain.bytes > longChain {
			return w.applyEarly(ctx, f, e)
		}
		return nil
	case w.postpone(e, rec, index):
		return nil
	}
	t := task{frame: e.frame, backlog: e.backlog, block: uint8(index), whole: whole}
	e.batch, e.backlog = w.workers.queue(rec, t, &copies.queued), 0
	return nil
}

// longChain is the length in bytes at which reading a page by itself costs
// less than keeping more of its records.
const longChain = 128 << 10

// applyEarly turns a hot page's chain into a frame.
func (w *Store) applyEarly(ctx context.Context, f *fork, e *entry) error {
	e.frame, e.batch = w.arena.takeFrame(), w.workers.current
	p := w.arena.page(e.frame)
	if err := w.readPage(ctx, f, e.block, p); err != nil {
		return err
	}
	if err := verify(w.cfg.Dir, f.key, e.block, p); err != nil {
		return err
	}
	missing, err := w.arena.replay(w.player, e.chain, p)
	if missing != 0 {
		f.miss(e.block, missing)
	}
	e.chain = chain{}
	return err
}

// Settle waits until every record has been applied or copied, so that none is in use.
func (w *Store) Settle(ctx context.Context) error {
	if err := w.takeIn(ctx); err != nil {
		return err
	}
	return w.settleWorkers()
}

func (w *Store) settleWorkers() error {
	err := w.workers.settle()
	for _, m := range w.workers.takeMissing() {
		w.forks.byKey[m.key].miss(m.block, m.lsn)
	}
	return err
}
