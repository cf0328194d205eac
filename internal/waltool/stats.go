package waltool

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/wal"
)

// Tally counts records and their bytes.
type Tally struct {
	Records    int64 `json:"records"`
	Bytes      int64 `json:"bytes"`       // of whole records, without page headers and padding
	ImageBytes int64 `json:"image_bytes"` // the part of Bytes that is page images
}

// TypeStats is the tally of one type of record.
type TypeStats struct {
	Rmgr string `json:"rmgr"`
	Type string `json:"type"`
	Tally
}

// RelationStats is the tally of one relation. The bytes that a record spends on
// no particular page go to the first that it refers to.
type RelationStats struct {
	Relation string `json:"relation"`
	Tally
	SkippedBytes int64 `json:"skipped_bytes"`
}

// Stats is what a stretch of WAL is made of.
type Stats struct {
	Start wal.LSN `json:"start_lsn"`
	End   wal.LSN `json:"end_lsn"`
	Tally
	References int64 `json:"block_references"`
	Pages      int64 `json:"pages"` // that the references name
	// A reference is skipped if a later one replaces the whole page.
	SkippedReferences int64   `json:"skipped_references"`
	SkippedBytes      int64   `json:"skipped_bytes"`
	SkippedShare      float64 `json:"skipped_share"` // of Bytes, from 0 to 1

	// Both lists have the most bytes first.
	Types     []TypeStats     `json:"types"`
	Relations []RelationStats `json:"relations"`
}

// Stats reads the WAL and sums it up. With an error for which IsDamage holds,
// it returns the sums up to the damage.
func (l *Log) Stats(ctx context.Context, filter Filter) (Stats, error) {
	c := &counter{relations: map[wal.Relation]*relationCounter{}, budget: cmp.Or(l.opt.Memory, 1<<30) / 2 / runBytes}
	visit := c.add
	if filter.Rmgrs != nil || filter.XID != nil || filter.Relation != nil || filter.Fork != nil || filter.Block != nil {
		var d details
		visit = func(rec *wal.Record) error {
			if d.decode(rec); !filter.allows(rec, &d) {
				return nil
			}
			return c.add(rec)
		}
	}
	err := l.each(ctx, nil, visit)
	return c.result(), err
}

// chain is the references to a page since it was last replaced. Its counts stop
// growing at 4 GB, so the skipped share errs low.
type chain struct{ references, bytes uint32 }

// A run holds the chains of neighbouring pages, so that most lookups hit one of
// a few runs and none hashes a page's full name.
type run [runLength]chain

const (
	runLength = 128
	runBytes  = runLength*8 + 32 // with its entry in a map
)

type relationCounter struct {
	id      wal.Relation
	tally   Tally
	skipped int64
	runs    map[uint64]*run // by fork and number
	lastKey uint64
	lastRun *run
}

type typeCounter struct {
	Tally
	name string
}

type counter struct {
	stats     Stats
	types     [256][16]typeCounter
	relations map[wal.Relation]*relationCounter
	recent    [64]*relationCounter // in front of relations
	runs      int64
	budget    int64 // of runs
}

func (c *counter) add(rec *wal.Record) error {
	if c.stats.End == 0 {
		c.stats.Start = rec.LSN
	}
	c.stats.End = rec.End
	t := &c.types[rec.Rmgr][rec.Info>>4]
	if t.Records == 0 {
		t.name = rmgr.TypeName(rec)
	}
	t.Records++
	t.Bytes += int64(len(rec.Raw))

	rest := len(rec.Raw)
	var previous *relationCounter
	for i := len(rec.Blocks) - 1; i >= 0; i-- {
		b := &rec.Blocks[i]
		image := b.Image.Len()
		bytes := image + len(b.Data)
		if i == 0 {
			bytes = rest
		}
		rest -= bytes
		r := c.relation(b.Relation)
		if r != previous {
			r.tally.Records++
		}
		previous = r
		t.ImageBytes += int64(image)
		r.tally.ImageBytes += int64(image)
		r.tally.Bytes += int64(bytes)
		c.extend(r, b, uint32(bytes))
	}
	return nil
}

func (c *counter) relation(id wal.Relation) *relationCounter {
	slot := &c.recent[id.File%wal.OID(len(c.recent))]
	if *slot == nil || (*slot).id != id {
		if *slot = c.relations[id]; *slot == nil {
			*slot = &relationCounter{id: id, runs: map[uint64]*run{}}
			c.relations[id] = *slot
		}
	}
	return *slot
}

// extend adds a reference to its page's chain.
func (c *counter) extend(r *relationCounter, b *wal.Block, bytes uint32) {
	if key := uint64(b.Fork)<<32 | uint64(b.Number/runLength); r.lastRun == nil || r.lastKey != key {
		found := r.runs[key]
		if found == nil {
			found = c.newRun()
			r.runs[key] = found
		}
		r.lastKey, r.lastRun = key, found
	}
	ch, replaces := &r.lastRun[b.Number%runLength], b.WillInit || b.Image.Apply()
	c.stats.References++
	switch {
	case ch.references == 0:
		c.stats.Pages++
	case replaces:
		c.stats.SkippedReferences += int64(ch.references)
		r.skipped += int64(ch.bytes)
		*ch = chain{}
	}
	if ch.bytes+bytes >= ch.bytes {
		ch.references++
		ch.bytes += bytes
	}
}

// newRun forgets every page when memory is full, as replay would by flushing.
func (c *counter) newRun() *run {
	if c.runs++; c.runs > c.budget {
		for _, r := range c.relations {
			clear(r.runs)
			r.lastRun = nil
		}
		c.runs = 1
	}
	return new(run)
}

func (t *Tally) add(other Tally) {
	t.Records += other.Records
	t.Bytes += other.Bytes
	t.ImageBytes += other.ImageBytes
}

func (c *counter) result() Stats {
	s := c.stats
	s.Types, s.Relations = []TypeStats{}, []RelationStats{}
	for id := range c.types {
		first := len(s.Types)
		for _, t := range c.types[id] {
			if t.Records == 0 {
				continue
			}
			s.add(t.Tally)
			// Some managers keep a flag among the bits of the type.
			if i := slices.IndexFunc(s.Types[first:], func(other TypeStats) bool { return other.Type == t.name }); i >= 0 {
				s.Types[first+i].add(t.Tally)
			} else {
				s.Types = append(s.Types, TypeStats{wal.Rmgr(id).String(), t.name, t.Tally})
			}
		}
	}
	for _, r := range c.relations {
		s.SkippedBytes += r.skipped
		s.Relations = append(s.Relations, RelationStats{r.id.String(), r.tally, r.skipped})
	}
	s.SkippedShare = float64(s.SkippedBytes) / float64(max(s.Bytes, 1))
	slices.SortStableFunc(s.Types, func(a, b TypeStats) int { return cmp.Compare(b.Bytes, a.Bytes) })
	slices.SortFunc(s.Relations, func(a, b RelationStats) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Relation, b.Relation))
	})
	return s
}
