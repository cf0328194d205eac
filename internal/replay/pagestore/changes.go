package pagestore

import (
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/heap"
	"github.com/pgahead/pgahead/internal/redo/vm"
	"github.com/pgahead/pgahead/internal/sys/cpucache"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// A change is something to do to a page that is no map's, as a rule to apply a reference.
// It is one cache line, and its record points into the reader's buffers.
type change struct {
	record    []byte
	lsn       wal.LSN
	key       effect.ForkID
	block     page.Number
	span      uint32 // End - LSN
	first     place  // of a hot page's pending records
	action    action
	reference uint8
	flags     entryFlags
}

func (c *change) describe(rec *wal.Record, reference int, does effect.Kind) {
	blk := &rec.Blocks[reference]
	c.record, c.lsn, c.span = rec.Raw, rec.LSN, uint32(rec.End-rec.LSN)
	c.key.Relation, c.key.Fork, c.block, c.reference = blk.Relation, blk.Fork, blk.Number, uint8(reference)
	if c.action, c.flags = modify, dirty; does == effect.Overwrite {
		c.action = overwrite
	}
	if heap.TracksFreeSpace(rec, blk) {
		c.flags |= tracksFreeSpace
	}
}

// Changes is the part of Add's work that can be done beforehand, on any core. It has to be
// retained for as long as its records.
type Changes struct {
	list   []change
	clears []vm.Clear
}

// gatherCost is the memory that the Changes of the shortest rounds take, if records are small.
const gatherCost = 24 << 20

// Gathers reports whether a store with so much memory and so many jobs allows for Changes.
// With less, its time goes to spilling.
func Gathers(memory int64, jobs int) bool { return jobs > 1 && memory >= 5*gatherCost }

// Append takes a record unless it names a page of a map, which only Add can change.
func (c *Changes) Append(rec *wal.Record) bool {
	var err error
	if c.clears, err = effect.AppendClears(c.clears[:0], rec); err != nil {
		return false
	}
	before := len(c.list)
	for _, bits := range c.clears {
		c.list = append(c.list, change{action: clearBits, key: effect.ForkID{Relation: bits.Relation}, block: bits.Block, reference: bits.Bits})
	}
	for i := range rec.Blocks {
		if isMap(rec.Blocks[i].Fork) {
			c.list = c.list[:before]
			return false
		}
		if does := effect.On(rec, &rec.Blocks[i]); does != effect.None {
			c.list = slices.Grow(c.list, 1)[:len(c.list)+1]
			c.list[len(c.list)-1].describe(rec, i, does)
		}
	}
	return true
}

// Len counts changes, of which a record may make several.
func (c *Changes) Len() int { return len(c.list) }

// Reset empties c.
func (c *Changes) Reset() { c.list = c.list[:0] }

// AddChanges is Add for the records that have made some of c, the last of which ends at end.
func (s *Store) AddChanges(ctx context.Context, c *Changes, from, to int, end wal.LSN) error {
	for i := from; i < to; i++ {
		next := &c.list[i]
		if cpucache.Fetch(&c.list[min(i+16, len(c.list)-1)]); !s.wants(next.key.Relation) {
			continue
		}
		var err error
		if next.action == clearBits {
			err = s.clearBits(ctx, vm.Clear{Relation: next.key.Relation, Block: next.block, Bits: next.reference})
		} else {
			err = s.place(ctx, next, true)
		}
		if err != nil {
			return err
		}
	}
	if s.pipeline.end = end; !s.pipeline.due() {
		return nil
	}
	return s.nextRound(ctx)
}
