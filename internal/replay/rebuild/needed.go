package rebuild

import (
	"context"
	"maps"
	"math/bits"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// touches is what a recovery does first to the pages of a main fork: a bit for each block,
// in words by block number / 64.
type touches struct {
	seen, read map[page.Number]uint64
	// From cut on, a truncation or a drop accounts for pages that are absent.
	cut page.Number
}

// Needed reads the WAL that a recovery will replay, and returns where that ends. The
// suspects are the pages that it has to read and that are damaged, zeros or absent.
func (r *Rebuilder) Needed(ctx context.Context, start *walcursor.Start) (suspects []Suspect, end wal.LSN, _ error) {
	forks, end, err := firstTouches(ctx, start)
	if err != nil {
		return nil, 0, err
	}
	reader, p := r.NewReader(), new(page.Page)
	defer reader.Close()
	for _, id := range slices.SortedFunc(maps.Keys(forks), effect.ForkID.Compare) {
		t := forks[id]
		for _, word := range slices.Sorted(maps.Keys(t.read)) {
			for set := t.read[word]; set != 0; set &= set - 1 {
				block := word*64 + page.Number(bits.TrailingZeros64(set))
				n, err := reader.Read(ctx, id, block, p)
				if err != nil {
					return nil, 0, err
				}
				s := Suspect{ForkID: id, First: block, End: block + 1}
				if err := p.Verify(block, r.Dir.Control.Checksums); err != nil {
					s.Reason = err.Error()
				} else if block >= t.cut || !p.IsNew() {
					continue
				} else if s.HeldData, s.Reason = true, "it is all zeros"; n == 0 {
					s.Reason = "it is missing"
				}
				suspects = append(suspects, s)
			}
		}
	}
	return suspects, end, nil
}

func firstTouches(ctx context.Context, start *walcursor.Start) (map[effect.ForkID]*touches, wal.LSN, error) {
	c, err := start.NewCursor(0, nil)
	if err != nil {
		return nil, 0, err
	}
	defer c.Close()
	forks := map[effect.ForkID]*touches{}
	var effects []effect.Effect
	for {
		rec, _ := c.Next(ctx) // replay meets any error again, in its place
		if rec == nil {
			return forks, c.End, context.Cause(ctx)
		}
		for i := range rec.Blocks {
			blk := &rec.Blocks[i]
			id, does := effect.ForkOf(blk), effect.On(rec, blk)
			if does == effect.None || blk.Fork != wal.MainFork {
				continue
			}
			t := forks[id]
			if t == nil {
				t = &touches{map[page.Number]uint64{}, map[page.Number]uint64{}, ToEnd}
				forks[id] = t
			}
			word, bit := blk.Number/64, uint64(1)<<(blk.Number%64)
			if t.seen[word]&bit == 0 && does == effect.Modify {
				t.read[word] |= bit
			}
			t.seen[word] |= bit
		}
		effects, _ = effect.AppendFiles(effects[:0], rec, &c.Outcome)
		for _, e := range effects {
			if t := forks[e.ForkID]; t != nil && (e.Kind == effect.Truncate || e.Kind == effect.Drop) {
				t.cut = min(t.cut, e.Keep)
			} else if e.Kind == effect.DropDatabase {
				maps.DeleteFunc(forks, func(id effect.ForkID, _ *touches) bool { return id.In(e.Relation) })
			}
		}
	}
}
