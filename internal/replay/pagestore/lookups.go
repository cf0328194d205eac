package pagestore

import (
	"context"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/wal"
)

// A lookupBatch is the records that have been added and not yet looked at. Finding a
// page's entry takes loads that miss every cache, each depending on the one
// before. With a few records in hand, the processor can wait for all of theirs at once.
type lookupBatch struct {
	records []wal.Record
	blocks  []wal.Block
	touched uint32 // only keeps the compiler from dropping the loads
}

const lookupRecords = 64

func (in *lookupBatch) add(rec *wal.Record) {
	in.records, in.blocks = appendRecord(in.records, in.blocks, rec)
}

// appendRecord copies rec, whose references go to blocks. Its bytes stay where they are.
func appendRecord(records []wal.Record, blocks []wal.Block, rec *wal.Record) ([]wal.Record, []wal.Block) {
	first := len(blocks)
	blocks = append(blocks, rec.Blocks...)
	records = append(records, *rec)
	records[len(records)-1].Blocks = blocks[first:]
	return records, blocks
}

// lookUp empties the lookup batch.
func (s *Store) lookUp(ctx context.Context) error {
	in := &s.lookups
	s.touchEntries(in.blocks)
	records := in.records
	in.records, in.blocks = in.records[:0], in.blocks[:0]
	for i := range records {
		if err := s.addBlocks(ctx, &records[i]); err != nil {
			return err
		}
	}
	return nil
}

// touchEntries loads what the references will probably need, one level at a time.
func (s *Store) touchEntries(blocks []wal.Block) {
	t := &s.table
	if len(t.entries) == 0 {
		return
	}
	var space [2 * lookupRecords]int32
	at := space[:0]
	for i := range blocks[:min(len(blocks), len(space))] {
		if f := *s.forks.slot(effect.ForkOf(&blocks[i])); f != nil {
			at = append(at, int32(t.home(f.id, blocks[i].Number)))
		}
	}
	for i := range at {
		at[i] = max(t.slots[at[i]]-1, 0)
	}
	var sum uint32
	for _, id := range at {
		sum += t.entries[id].fork
	}
	s.lookups.touched = sum
}
