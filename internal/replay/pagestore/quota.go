package pagestore

import (
	"context"
	"fmt"
	"iter"
	"math/bits"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const (
	maxShards       = 63 // one bit of fork.shards is for the maps
	minShardEntries = 1024
)

// A quota is the store's account of a shard. The store does not know what a task will take
// until it is done, and so sets aside the most that it can.
type quota struct {
	shard   *shard
	number  int
	entries int // that the table has room for, beyond those set aside
	span    *span
}

// openShards divides the table among the shards, and gives the maps a small one.
func (s *Store) openShards(memory int64) (err error) {
	entries := int(min(memory/entryCost, 1<<29))
	forMaps := entries / 8
	count := max(1, min(s.cfg.Jobs, maxShards, (entries-forMaps)/minShardEntries))
	sizes := make([]int, count, count+1)
	for i := range sizes {
		sizes[i] = (entries - forMaps) / count
	}
	var tables []table
	if s.tableMemory, tables, err = newTables(append(sizes, forMaps)); err != nil {
		return err
	}
	s.arena.shareAmong(count)
	all := make([]quota, count+1)
	for i, t := range tables {
		sh := &shard{table: t, cfg: &s.cfg, arena: s.arena, applier: newApplier(&s.cfg)}
		all[i] = quota{shard: sh, number: i, entries: t.cap(), span: new(span)}
	}
	s.shards, s.maps, s.entries = all[:count], &all[count], tables[0].entries
	s.maps.span = s.shards[0].span
	return nil
}

// everyShard includes that of the maps.
func (s *Store) everyShard() []quota { return s.shards[:len(s.shards)+1] }

// isMap reports whether the store's own goroutine changes a fork's pages.
func isMap(fork wal.Fork) bool { return fork == wal.VisibilityFork || fork == wal.FreeSpaceFork }

// shardOf keeps four neighbouring blocks together, as the tables do.
func (s *Store) shardOf(key effect.ForkID, block page.Number) *quota {
	if isMap(key.Fork) {
		return s.maps
	}
	hash := (uint32(key.Relation.File)*0x85EBCA6B + uint32(block>>2)) * 0x27D4EB2F
	return &s.shards[uint64(hash)*uint64(len(s.shards))>>32]
}

// shardsOf yields the shards that may have pages of f.
func (s *Store) shardsOf(f *fork) iter.Seq[*quota] {
	return func(yield func(*quota) bool) {
		for set := f.shards; set != 0 && yield(&s.everyShard()[bits.TrailingZeros64(set)]); set &= set - 1 {
		}
	}
}

// pagesOf yields the entries of f with their ids. The store must be drained, unless f is a map.
func (s *Store) pagesOf(f *fork) iter.Seq2[int32, *entry] {
	return func(yield func(int32, *entry) bool) {
		for q := range s.shardsOf(f) {
			for id, e := range q.shard.pagesOf(f.id) {
				if !yield(id, e) {
					return
				}
			}
		}
	}
}

// spareEntries is the room in a shard's table, of which the forks take their share.
func (s *Store) spareEntries(q *quota) int {
	if q == s.maps {
		return q.shard.cap() - q.shard.len()
	}
	return q.entries - s.forks.len()*s.forkShare>>forkShareShift
}

// fits reports whether there is room for a page's entry, and for so many bytes of pending
// records or, with none, for a frame.
func (s *Store) fits(q *quota, bytes int) bool {
	if s.spareEntries(q) < entriesPerPage {
		return false
	} else if bytes > 0 {
		return s.arena.room() >= bytes
	}
	return s.arena.fitsFrame(q.span)
}

// makeRoom is for when fits is false. It may flush, after which no fork is valid.
func (s *Store) makeRoom(ctx context.Context, q *quota, bytes int, c *change) error {
	for p := &s.pipeline; p.finished != p.current; {
		if s.finishOldest(); s.fits(q, bytes) {
			return p.err
		}
	}
	if err := s.Drain(); err != nil {
		return err
	}
	// In the last of the memory, rounds would be too short to be worth handing out.
	room := s.arena.room() - bytes
	if bytes == 0 {
		room += len(s.arena.free) * page.Size
	}
	if s.fits(q, bytes) && room >= min(len(s.arena.bytes)/32, minRoundBytes) && s.spareEntries(q) >= min(q.shard.cap()/16, minShardEntries) {
		return nil
	}
	if err := s.flush(ctx, true); err != nil || s.fits(q, bytes) {
		return err
	}
	if bytes == 0 {
		return fmt.Errorf("the WAL before %s changes more missing files than the memory allowed can list", s.pipeline.end)
	}
	return fmt.Errorf("the record at %s has %d bytes, too many for the memory allowed", c.lsn, len(c.record))
}

// needFrame makes room for a page of a map, or for any other that is overwritten.
func (s *Store) needFrame(ctx context.Context, q *quota) error {
	if s.fits(q, 0) {
		return nil
	}
	return s.makeRoom(ctx, q, 0, nil)
}

// empty forgets every page. The store must be drained.
func (s *Store) empty() {
	all := s.everyShard()
	for i := range all {
		q := &all[i]
		q.shard.reset()
		q.shard.space, q.entries, *q.span = space{}, q.shard.cap(), span{}
	}
	s.arena.reset()
	s.behind.queue, s.behind.released, s.hot = s.behind.queue[:0], s.behind.released[:0], s.hot[:0]
}
