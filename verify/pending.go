package verify

import (
	"context"
	"fmt"
	"io"
	"maps"
	"sort"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// findPending excuses the suspects, which are sorted, that recovery will not
// read. The first record to touch a page decides: one that rebuilds or removes
// it excuses it, and one that needs its content would stop the server.
func (c *checker) findPending(ctx context.Context, suspects []suspect) error {
	r := replay{open: map[effect.ForkID][]*tracked{}}
	for i := range suspects {
		if s := &suspects[i]; s.file.Unlogged && s.file.Fork != wal.InitFork {
			s.excuse = "the server will empty this unlogged relation"
		} else {
			r.track(s)
		}
	}
	if r.undecided == 0 {
		return nil
	}
	if err := c.readWAL(ctx, &r); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		c.warnf("some problems may be only torn pages, since the WAL that would show it cannot be read: %v", err)
	}
	return nil
}

func (c *checker) readWAL(ctx context.Context, r *replay) error {
	log, err := c.dir.ReadWAL(c.Engine, c.WAL)
	if err != nil {
		return err
	}
	defer log.Close()
	for first := true; r.undecided > 0; first = false {
		rec, err := log.Next(ctx)
		if tail := log.Tail(); err == io.EOF && first {
			return fmt.Errorf("no record at %v in %s: %s", tail.End, tail.File, tail.Reason)
		} else if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if err := r.record(rec); err != nil {
			return fmt.Errorf("record at %v: %w", rec.LSN, err)
		}
	}
	return nil
}

// replay follows the WAL for what it does to the suspects.
type replay struct {
	open      map[effect.ForkID][]*tracked // each list in order of block
	undecided int
	outcome   xact.Outcome
	effects   []effect.Effect
	end       wal.LSN // of the last record
}

// tracked is a suspect whose fate the replay has yet to show, until decided.
type tracked struct {
	*suspect
	decided bool
	rebuilt map[page.Number]bool // of a suspect with several blocks
}

func (r *replay) track(s *suspect) *tracked {
	t := &tracked{suspect: s}
	r.open[forkOf(s.file)] = append(r.open[forkOf(s.file)], t)
	r.undecided++
	return t
}

func (r *replay) record(rec *wal.Record) (err error) {
	r.end = rec.End
	for i := range rec.Blocks {
		r.reference(rec, &rec.Blocks[i])
	}
	if xact.Ends(rec) {
		if err := r.outcome.Decode(rec); err != nil {
			return err
		}
	}
	r.effects, err = effect.AppendFiles(r.effects[:0], rec, &r.outcome)
	for _, e := range r.effects {
		r.change(rec, e)
	}
	return err
}

func (r *replay) reference(rec *wal.Record, blk *wal.Block) {
	list := r.open[effect.ForkOf(blk)]
	after := sort.Search(len(list), func(i int) bool { return list[i].first > blk.Number })
	if after == 0 {
		return
	}
	switch s, does := list[after-1], effect.On(rec, blk); {
	case s.decided || uint32(blk.Number-s.first) >= s.blocks || s.rebuilt[blk.Number]:
	case does == effect.Overwrite:
		if s.blocks > 1 {
			if s.rebuilt == nil {
				s.rebuilt = map[page.Number]bool{}
			}
			if s.rebuilt[blk.Number] = true; len(s.rebuilt) < int(s.blocks) {
				return
			}
		}
		r.decide(s, fmt.Sprintf("the WAL record at %v will overwrite it", rec.LSN))
	case blk.Fork == wal.MainFork && s.kind == badPage && (rmgr.Check(rec) != nil || does == effect.Modify):
		// Replay passes over a missing page, and zeroes a bad one of a map.
		r.decide(s, "")
	}
}

func (r *replay) change(rec *wal.Record, e effect.Effect) {
	switch e.Kind {
	case effect.Truncate, effect.Drop:
		r.remove(rec, e.ForkID, e.Keep)
	case effect.CopyDatabase, effect.DropDatabase:
		for id, list := range r.open {
			if id.In(e.Relation) {
				r.remove(rec, id, 0)
			}
			for _, s := range list {
				// A copy takes its source as it is then, bad pages included.
				if e.Kind == effect.CopyDatabase && id.In(e.From) && s.kind != zeroed {
					r.decide(s, "")
				}
			}
		}
	}
}

// remove excuses what a record cuts off a fork, from a block on.
func (r *replay) remove(rec *wal.Record, id effect.ForkID, from page.Number) {
	for _, s := range r.open[id] {
		if s.first >= from {
			r.decide(s, fmt.Sprintf("the WAL record at %v will remove it", rec.LSN))
		} else if s.kind == zeroed && from < s.end() {
			s.blocks = uint32(from - s.first)
			maps.DeleteFunc(s.rebuilt, func(n page.Number, _ bool) bool { return n >= from })
		}
	}
}

func (r *replay) decide(s *tracked, excuse string) {
	if !s.decided {
		s.decided, s.excuse = true, excuse
		r.undecided--
	}
}
