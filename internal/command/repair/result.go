package repair

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pgahead/pgahead/internal/replay/rebuild"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
	"github.com/pgahead/pgahead/wal"
)

// Result is what a run did, or with DryRun would do.
type Result struct {
	DryRun bool `json:"dry_run"`
	// Recovered says that the cluster had crashed, and its WAL was replayed first.
	Recovered bool `json:"recovered"`
	// EndLSN is the checkpoint or the minimum recovery point that pages are rebuilt to.
	EndLSN       wal.LSN      `json:"end_lsn"`
	Timeline     wal.Timeline `json:"timeline"`
	PagesChecked int64        `json:"pages_checked"`
	// LengthsFrom is the backup that the files' lengths were checked against, if any.
	LengthsFrom   string   `json:"lengths_from,omitempty"`
	PagesRepaired int64    `json:"pages_repaired"`
	Repaired      []Damage `json:"repaired"`
	Left          []Damage `json:"left"`
	// Unjudged counts the pages of zeros of which nothing shows whether they held data.
	Unjudged int64 `json:"unjudged_zero_pages"`
	// Saved is the folder with the old bytes.
	Saved string `json:"saved,omitempty"`
}

// Damage is consecutive pages of one file, and what became of them.
type Damage struct {
	verify.Problem
	Source rebuild.Origin `json:"source,omitempty"`
	Backup string         `json:"backup,omitempty"`
	// Obstacle says why they cannot be repaired.
	Obstacle string `json:"obstacle,omitempty"`
}

// report turns the outcomes into the result, and returns the first obstacle.
func (j *job) report(ctx context.Context, outcomes []*rebuild.Outcome) (first error) {
	names, res, perFile := j.newFinder(), &j.result, j.dir.Control.SegmentBlocks
	defer names.Close()
	add := func(list *[]Damage, o *rebuild.Outcome, block page.Number, blocks uint32) {
		d := Damage{Problem: verify.Problem{
			File: j.dir.ForkPath(o.Relation, o.Fork, uint32(block)/perFile), Block: uint32(block) % perFile, ForkBlock: block, Blocks: blocks, Reason: o.Reason,
		}}
		if o.Err != nil {
			d.Obstacle = o.Err.Error()
		} else {
			d.Source, d.Backup = o.Origin, o.Backup
		}
		if n := len(*list); n > 0 {
			last := &(*list)[n-1]
			if last.File == d.File && last.Block+last.Blocks == d.Block && last.Reason == d.Reason && last.Source == d.Source && last.Backup == d.Backup && last.Obstacle == d.Obstacle {
				last.Blocks += blocks
				return
			}
		}
		d.Database, d.Relation = names.Names(ctx, o.Relation)
		*list = append(*list, d)
	}
	for _, o := range outcomes {
		switch {
		case o.Err != nil && o.Optional:
			if o.MayBeUnused && !errors.Is(o.Err, rebuild.ErrUnlogged) {
				res.Unjudged += int64(o.End - o.First)
			}
		case o.Err != nil:
			blocks := uint32(o.End - o.First)
			if o.End == rebuild.ToEnd {
				blocks = 0
			}
			if add(&res.Left, o, o.First, blocks); first == nil {
				first = o.Err
			}
		case o.Creates && len(o.Blocks) == 0:
			add(&res.Repaired, o, 0, 0)
		}
		for _, block := range o.Blocks {
			add(&res.Repaired, o, block, 1)
			res.PagesRepaired++
		}
	}
	return first
}

func errLeft(left []Damage) error {
	const shown = 5
	var text strings.Builder
	text.WriteString("the damage cannot be repaired:")
	for _, d := range left[:min(len(left), shown)] {
		fmt.Fprintf(&text, "\n- %s\n  %s", d.Problem, strings.ReplaceAll(d.Obstacle, "\n", "\n  "))
	}
	if len(left) > shown {
		fmt.Fprintf(&text, "\n- and %s", units.Count(len(left)-shown, "further place"))
	}
	return errors.New(text.String())
}
