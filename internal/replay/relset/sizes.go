package relset

import (
	"maps"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Sizes follows the length in bytes of every fork, with no page replayed. It misses the
// growth that is not logged: free space maps, and pages that were added and never used.
type Sizes map[effect.ForkID]int64

// Observe is like Set.Observe.
func (s Sizes) Observe(rec *wal.Record, ended *xact.Outcome) {
	for i := range rec.Blocks {
		blk := &rec.Blocks[i]
		if id, end := effect.ForkOf(blk), (int64(blk.Number)+1)*page.Size; s[id] < end {
			s[id] = end
		}
	}
	effects, _ := effect.AppendFiles(nil, rec, ended) // replay reports any error
	for _, e := range effects {
		switch e.Kind {
		case effect.Truncate:
			s[e.ForkID] = min(s[e.ForkID], int64(e.Keep)*page.Size)
		case effect.Drop:
			delete(s, e.ForkID)
		case effect.CopyDatabase, effect.DropDatabase:
			maps.DeleteFunc(s, func(id effect.ForkID, _ int64) bool { return id.In(e.Relation) })
			for id, size := range maps.Clone(s) {
				if e.Kind == effect.CopyDatabase && id.In(e.From) {
					id.Relation.Tablespace, id.Relation.Database = e.Relation.Tablespace, e.Relation.Database
					s[id] = size
				}
			}
		}
	}
}

// ByRelation adds up each relation's forks.
func (s Sizes) ByRelation() map[wal.Relation]int64 {
	sums := map[wal.Relation]int64{}
	for id, size := range s {
		sums[id.Relation] += size
	}
	return sums
}
