package waltool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// Problem is one reason why the WAL cannot be replayed from end to end.
type Problem struct {
	Kind   string  `json:"kind"` // gap, damage or history
	File   string  `json:"file"` // its name in the directory
	LSN    wal.LSN `json:"lsn"`
	Reason string  `json:"reason"`
}

// Stretch is an unbroken chain of valid records.
type Stretch struct {
	Timelines   []wal.Timeline `json:"timelines"`
	Start       wal.LSN        `json:"start_lsn"`
	End         wal.LSN        `json:"end_lsn"`
	Records     int64          `json:"records"`
	FirstCommit time.Time      `json:"first_commit,omitzero"`
	LastCommit  time.Time      `json:"last_commit,omitzero"`
}

// Verdict is what Verify found.
type Verdict struct {
	Version   wal.Version `json:"version"`
	SystemID  uint64      `json:"system_identifier,string"`
	Records   int64       `json:"records"`
	Bytes     int64       `json:"wal_bytes"`
	Stretches []Stretch   `json:"stretches"`
	Problems  []Problem   `json:"problems"`
}

// verifier goes on past each problem, so as to name them all.
type verifier struct {
	*Log
	Verdict
	reported map[Problem]bool
	unusable map[string]bool          // segments that are reported already, by name
	checked  map[wal.Timeline]wal.LSN // how far each timeline has been read
}

// Verify checks every record of the chosen timeline and its ancestors or, if
// none was chosen, of every timeline. When following it stops at a problem.
func (l *Log) Verify(ctx context.Context) (Verdict, error) {
	v := &verifier{Log: l, reported: map[Problem]bool{}, unusable: map[string]bool{}, checked: map[wal.Timeline]wal.LSN{}}
	v.Verdict = Verdict{Version: l.version, SystemID: l.systemID, Stretches: []Stretch{}, Problems: []Problem{}}
	timelines := l.timelines()
	if l.opt.Timeline != 0 || l.opt.Follow {
		h, _, err := l.route(ctx)
		if err != nil {
			return v.Verdict, err
		}
		timelines = []wal.Timeline{h[len(h)-1].Timeline}
	} else if err := v.checkHistories(ctx); err != nil {
		return v.Verdict, err
	}
	for _, tli := range timelines {
		if err := v.checkTimeline(ctx, tli); err != nil && (!l.opt.Follow || err != ctx.Err()) {
			return v.Verdict, err
		}
	}
	v.reportStrange()
	if v.Records == 0 && len(v.Problems) == 0 && (l.opt.Start != 0 || l.opt.End != 0) && !l.opt.Follow {
		return v.Verdict, fmt.Errorf("%w: %s has no record between the positions given", ErrRange, l.dir)
	}
	return v.Verdict, nil
}

func (v *verifier) report(kind, path string, lsn wal.LSN, reason string) {
	if p := (Problem{kind, filepath.Base(path), lsn, reason}); !v.reported[p] {
		v.Problems, v.reported[p] = append(v.Problems, p), true
	}
}

func (v *verifier) checkHistories(ctx context.Context) error {
	for _, tli := range slices.Concat(v.histories, v.timelines()) {
		if _, known, err := v.history(ctx, tli); unreachable(err) {
			return err
		} else if err != nil {
			v.report("history", timeline.Name(tli), 0, err.Error())
		} else if !known && v.files[0].timeline < tli {
			v.report("history", timeline.Name(tli), 0, fmt.Sprintf("it is missing, so no recovery can pass from an earlier timeline to %d", tli))
		}
	}
	return nil
}

// unreachable reports whether err says nothing about the file that was wanted.
func unreachable(err error) bool {
	_, is := errors.AsType[*blob.AccessError](err)
	return is || errors.Is(err, context.Canceled)
}

// checkTimeline reads the part of a timeline's history that no newer one shares.
func (v *verifier) checkTimeline(ctx context.Context, tli wal.Timeline) error {
	h, _, err := v.history(ctx, tli)
	if unreachable(err) {
		return err
	} else if err != nil {
		h = wal.History{{Timeline: tli}} // checkHistories has said why
	}
	first, _ := v.span(h, 0)
	start := wal.LSN(math.MaxUint64)
	for i, b := range h {
		if from, end := max(b.Start, v.checked[b.Timeline]), branchEnd(h, i); from < end {
			start, v.checked[b.Timeline] = min(start, from), end
		}
	}
	start = max(start, first, v.opt.Start)
	if _, end := v.span(h, start); end == 0 && !v.opt.Follow || v.opt.End != 0 && start >= v.opt.End {
		return nil
	}
	c, err := v.newCursor(screen{v, h, map[wal.Timeline]wal.LSN{}}, h, start)
	if err != nil {
		return err
	}
	defer c.close()
	for {
		resume, err := v.explain(c, v.readStretch(ctx, c))
		if err != nil || resume == 0 || v.opt.Follow || v.opt.End != 0 && resume >= v.opt.End {
			return err
		}
		if err := c.seek(resume); err != nil {
			return err
		}
	}
}

// readStretch reads until the cursor fails, and returns why it did.
func (v *verifier) readStretch(ctx context.Context, c *cursor) error {
	var s Stretch
	for {
		rec, err := c.next(ctx)
		if err != nil {
			if s.Records > 0 {
				v.Stretches = append(v.Stretches, s)
				v.Records, v.Bytes = v.Records+s.Records, v.Bytes+int64(s.End-s.Start)
			}
			return err
		}
		if s.Records == 0 {
			s.Start = rec.LSN
		}
		if s.Records == 0 || s.Timelines[len(s.Timelines)-1] != rec.Timeline {
			s.Timelines = append(s.Timelines, rec.Timeline)
		}
		s.Records, s.End = s.Records+1, rec.End
		if at, ok := xact.EndTime(rec); ok && (xact.Type(rec) == xact.Commit || xact.Type(rec) == xact.CommitPrepared) {
			if s.LastCommit = at.UTC(); s.FirstCommit.IsZero() {
				s.FirstCommit = s.LastCommit
			}
		}
	}
}

// explain reports why a stretch ended, and returns where the next may start, or 0.
func (v *verifier) explain(c *cursor, err error) (resume wal.LSN, _ error) {
	tail := c.stop()
	stopped := v.size.Start(max(tail.Resume, c.at))
	damage, broken := errors.AsType[*wal.DamageError](err)
	bad, unreadable := errors.AsType[*walsource.FileError](err)
	from := stopped + wal.LSN(v.size)
	_, end := v.span(c.history, from)
	switch {
	case unreadable: // while it was being streamed
		v.report("damage", bad.Path, c.at, "it "+bad.Problem)
		name, _, _ := walsource.SegmentName(filepath.Base(bad.Path))
		if name == "" {
			return 0, err // a repository's own name for it, so it cannot be passed over
		}
		v.unusable[name] = true
		return max(c.at, 1), nil
	case !broken && err != io.EOF:
		return 0, err
	case tail.bounded:
		return 0, nil
	case !tail.missing && (broken || !v.live && (tail.premature() || end != 0)):
		v.report("damage", tail.File, tail.End, tail.Reason)
	case !broken && !v.live && tail.blank && !tail.partial:
		v.opt.Note("%s is unfinished: its records end at %s", filepath.Base(tail.File), tail.End)
	}
	// A file is reported once. In pg_wal, those that are only recycled are passed over.
	if v.live {
		if !broken || damage.Last <= from {
			return 0, nil
		}
		from = max(from, damage.Next)
	}
	if resume, end = v.span(c.history, from); end == 0 {
		return 0, nil
	}
	if !tail.missing {
		stopped += wal.LSN(v.size)
	}
	if !v.live || !v.wasRecycled(resume) {
		v.reportGap(c.history, stopped, resume)
	}
	return resume, nil
}

// reportGap names the runs of segments between two that the directory lacks.
func (v *verifier) reportGap(h wal.History, from, to wal.LSN) {
	step := wal.LSN(v.size)
	name := func(start wal.LSN) string { return v.size.Name(h.At(start+step-1), start) }
	if from < to && v.unusable[name(from)] {
		from += step
	}
	switch count := int64((max(to, from) - from) / step); count {
	case 0:
	case 1:
		v.report("gap", name(from), from, "the segment is missing")
	default:
		v.report("gap", name(from), from, fmt.Sprintf("%d segments are missing, from this one to %s", count, name(to-step)))
	}
}

// screen reports the files that are not this cluster's segments at all, and
// hides them from the reader, which would stop at the first.
type screen struct {
	*verifier
	history wal.History
	stale   map[wal.Timeline]wal.LSN // the segments ahead of the reader and before this hold no WAL
}

// Later gives the reader only what the verifier needs of its search beyond the
// end, which runs at every problem and so must not visit every file. In pg_wal
// that is the next segment, and the first that is not waiting to be used. In an
// archive it is nothing, since each file is read in its turn.
func (s screen) Later(ctx context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	if s.opt.Follow {
		return s.source.Later(ctx, tli, start)
	} else if !s.live {
		return nil, nil
	}
	var later []wal.LSN
	next := start + wal.LSN(s.size)
	if len(s.between(tli, next, next+1)) > 0 {
		later = append(later, next)
	}
	for _, f := range s.between(tli, max(next, s.stale[tli]), math.MaxUint64) {
		if used, err := s.isUsed(ctx, f); used || err != nil {
			return slices.Compact(append(later, f.start)), err
		}
		s.stale[tli] = f.start + 1
	}
	return later, ctx.Err()
}

// isUsed reports whether a file's first page was written under its present name.
func (s screen) isUsed(ctx context.Context, f file) (bool, error) {
	segment, err := s.Open(ctx, f.timeline, f.start)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	h := walsource.PeekHeader(&segment)
	if segment.Content != nil {
		segment.Content.Close()
	}
	if h == nil {
		return !segment.Partial, nil // the reader will say why it cannot be read
	}
	return h.Address() == f.start && walfmt.VersionOf(h.Magic()) != 0 && wal.Timeline(h.Timeline()) == s.history.At(f.start), nil
}

func (s screen) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	name := s.size.Name(tli, start)
	if s.unusable[name] {
		return wal.Segment{}, fs.ErrNotExist
	}
	segment, err := s.source.Open(ctx, tli, start)
	if err == nil {
		err = s.checkCluster(&segment)
	}
	if bad, ok := errors.AsType[*walsource.FileError](err); ok {
		s.report("damage", bad.Path, start, "it "+bad.Problem)
		s.unusable[name] = true
		return wal.Segment{}, fs.ErrNotExist
	}
	return segment, err
}

func (s screen) checkCluster(segment *wal.Segment) error {
	h := walsource.PeekHeader(segment)
	if h == nil || walfmt.VersionOf(h.Magic()) == 0 {
		return nil // the reader will say what is wrong with it
	}
	id, size, pageSize := h.Cluster()
	if id == s.systemID && size == uint32(s.size) && pageSize == walfmt.PageSize {
		return nil
	}
	if segment.Content != nil {
		segment.Content.Close()
	}
	return &walsource.FileError{Path: segment.Path, Problem: fmt.Sprintf(
		"is another cluster's: its system identifier is %d and its segment size %d, not %d and %d", id, size, s.systemID, s.size)}
}
