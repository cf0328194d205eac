package walcursor

import (
	"context"
	"sort"
	"time"

	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// WarnOfOtherBranches warns if "latest" has picked a timeline whose last commit
// is older than that of another which this directory could follow. A scratch
// copy that archived its promotion leaves such a dead branch.
func (s *Start) WarnOfOtherBranches(ctx context.Context) {
	chosen, t := s.Log.History, s.req.Target
	if !s.req.Latest || t.Kind == target.Immediate || s.sources.Consumes() {
		return
	}
	var ours time.Time
	for tli := s.Checkpoint.Timeline; tli < s.Log.LastTimeline(); tli++ {
		other, err := walsource.History(ctx, s.sources, tli)
		if err != nil || s.strays(other) != "" {
			continue
		}
		fork := parting(chosen, other)
		theirs := s.lastCommit(ctx, other, fork)
		if theirs.IsZero() || t.Kind == target.LSN && t.LSN < fork {
			continue
		}
		if ours.IsZero() {
			ours = s.lastCommit(ctx, chosen, s.Checkpoint.Redo)
		}
		if theirs.After(ours) {
			last := "no commit"
			if !ours.IsZero() {
				last = "its last commit at " + ours.UTC().Format(TimeLayout)
			}
			s.req.warnf("following timeline %d, which has %s. Timeline %d parts from it at %s and has later commits, the last at %s. To recover those, use --target-timeline %[3]d",
				s.Log.LastTimeline(), last, tli, fork, theirs.UTC().Format(TimeLayout))
		}
	}
}

// parting returns the first position at which two histories differ.
func parting(a, b wal.History) (at wal.LSN) {
	for _, h := range []wal.History{a, b} {
		for _, branch := range h {
			if a.At(branch.Start) != b.At(branch.Start) && (at == 0 || branch.Start < at) {
				at = branch.Start
			}
		}
	}
	return at
}

// lastCommit returns the time of the last commit of a history after a position,
// or the zero time. It finds the last segment by bisection and reads back from
// there, so it takes few fetches. What it cannot read it passes over.
func (s *Start) lastCommit(ctx context.Context, h wal.History, from wal.LSN) time.Time {
	size := s.req.Control.SegmentSize
	first := size.Start(max(from, h[len(h)-1].Start))
	nth := func(n int) wal.LSN { return first + wal.LSN(n)*wal.LSN(size) }
	absent := func(n int) bool { return !s.sources.Holds(ctx, h.At(nth(n+1)-1), nth(n)) }
	beyond := 1
	for !absent(beyond) {
		beyond *= 2
	}
	last := beyond/2 + sort.Search(beyond-beyond/2-1, func(i int) bool { return absent(beyond/2 + 1 + i) })
	return s.lastCommitBefore(ctx, h, from, nth(last+1))
}

// lastCommitBefore is lastCommit for a stretch whose end is known.
func (s *Start) lastCommitBefore(ctx context.Context, h wal.History, from, to wal.LSN) time.Time {
	const mostSegments = 64 // an idle server may archive any number without a commit
	log, size := s.Log, wal.LSN(s.req.Control.SegmentSize)
	log.History, log.Follow, log.Source = h, false, s.sources.Source
	start := s.req.Control.SegmentSize.Start(to - 1)
	for n := 0; n < mostSegments && start > 0 && start+size > from; n, start = n+1, start-size {
		if !s.sources.Holds(ctx, h.At(start+size-1), start) && start > from {
			break
		}
		if found := log.LastCommitIn(ctx, max(start, from), min(start+2*size, to)); !found.IsZero() {
			return found
		}
	}
	return time.Time{}
}

// LastCommitIn returns the time of the last commit that can be read in a stretch, or zero.
func (l Log) LastCommitIn(ctx context.Context, from, to wal.LSN) (last time.Time) {
	opt := l.options(from, 0)
	opt.Seek, opt.Flushed = true, func() wal.LSN { return to }
	r, err := wal.NewReader(l.Engine, l.Source, opt)
	if err != nil {
		return last
	}
	defer r.Close()
	var outcome xact.Outcome
	for rec, err := r.Next(ctx); err == nil; rec, err = r.Next(ctx) {
		if xact.Ends(rec) && outcome.Decode(rec) == nil && outcome.Committed {
			last = outcome.Time
		}
	}
	return last
}
