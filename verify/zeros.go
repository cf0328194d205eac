package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

const zeroReason = "all zeros"

// addZeros appends a run of zero pages to those before it, and joins two that meet.
func addZeros(runs []suspect, file *datadir.File, first page.Number, blocks uint32) []suspect {
	if n := len(runs); n > 0 && runs[n-1].file == file && runs[n-1].end() == first {
		runs[n-1].blocks += blocks
		return runs
	}
	return append(runs, suspect{file: file, kind: zeroed, first: first, blocks: blocks, reason: zeroReason})
}

func joinZeros(runs []suspect) (joined []suspect) {
	slices.SortFunc(runs, compareSuspects)
	for _, s := range runs {
		joined = addZeros(joined, s.file, s.first, s.blocks)
	}
	return joined
}

// judgeZeros parts the runs of zero pages that held data from those that may
// never have. The server extends a file with zeros and writes the pages later,
// so a run is damage only if it has a witness, and the WAL since the last
// checkpoint neither rebuilds nor removes it.
func (c *checker) judgeZeros(ctx context.Context) (damaged, others []suspect, err error) {
	c.noticeStart()
	w := &witnesses{checker: c}
	var accused []suspect
	for _, run := range c.zeros {
		if run.witnesses, err = w.of(ctx, run); err != nil {
			return nil, nil, err
		} else if len(run.witnesses) > 0 {
			accused = append(accused, run)
		} else {
			others = append(others, run)
		}
	}
	r := replay{open: map[effect.ForkID][]*tracked{}}
	runs := make([]*tracked, len(accused))
	for i := range accused {
		runs[i] = r.track(&accused[i])
	}
	known := c.followZeros(ctx, &r)
	for _, run := range runs {
		for _, part := range run.left() {
			if part.reason = c.testimony(ctx, part, known); part.reason != zeroReason {
				damaged = append(damaged, part)
			} else {
				others = append(others, part)
			}
		}
	}
	slices.SortFunc(others, compareSuspects)
	return damaged, others, ctx.Err()
}

// followZeros shows r the WAL that the files may lag behind, and returns the
// position up to which every change is accounted for.
func (c *checker) followZeros(ctx context.Context, r *replay) wal.LSN {
	if c.result.State == Stopped || r.undecided == 0 {
		return ^wal.LSN(0)
	}
	err := c.readWAL(ctx, r)
	if err != nil && !errors.Is(err, ctx.Err()) {
		c.warnf("some zero pages cannot be judged, since the WAL that may fill them cannot be read: %v", err)
	}
	start := c.dir.Control.Copy.Redo
	if label, _ := c.dir.Label(); label != nil {
		start = label.Start
	}
	return max(start, r.end)
}

// left returns the parts of a run of zeros that the WAL leaves as they are.
func (t *tracked) left() (parts []suspect) {
	if t.excuse != "" {
		return nil
	}
	part := *t.suspect
	for _, n := range append(slices.Sorted(maps.Keys(t.rebuilt)), t.end()) {
		if part.blocks = uint32(n - part.first); part.blocks > 0 {
			parts = append(parts, part)
		}
		part.first = n + 1
	}
	return parts
}

// testimony describes a run, with the word of a witness if it has one that is
// no newer than known.
func (c *checker) testimony(ctx context.Context, run suspect, known wal.LSN) string {
	for _, w := range run.witnesses {
		first := max(w.first, run.first)
		if first >= min(w.end, run.end()) || w.lsn > known {
			continue
		}
		if c.result.State == Running {
			if p := c.readPage(ctx, forkOf(run.file), first); p == nil || !p.IsNew() {
				continue
			}
		}
		return fmt.Sprintf("%s, but %s", zeroReason, w.says)
	}
	return zeroReason
}
