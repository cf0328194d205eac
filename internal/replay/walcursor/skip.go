package walcursor

import (
	"math"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/sys/cpucache"
	"github.com/pgahead/pgahead/wal"
)

// Most records change only pages, or only end a transaction. Other cores work out what they
// ask for as they check them. The cursor then passes over them unread.

// Changes gathers what records do to pages. One goroutine at a time uses it.
type Changes interface {
	// Append reports false, and does nothing, for a record that has to be looked at in its turn.
	Append(*wal.Record) bool
	Len() int
	Reset()
}

// A Run is consecutive records of those two kinds.
type Run struct {
	Changes  Changes
	From, To int     // within Changes
	XID      wal.XID // the newest
	Ended    []xact.Plain

	first, count, firstEnded int // within the digest
	last, end                wal.LSN
}

// digest is the runs among the records of one of the reader's chunks.
type digest struct {
	req     *Request
	changes Changes
	ended   []xact.Plain
	outcome xact.Outcome
	runs    []Run
	records int
	passed  int // runs
}

func (d *digest) Reset() {
	d.changes.Reset()
	d.runs, d.ended, d.records, d.passed = d.runs[:0], d.ended[:0], 0, 0
}

func (d *digest) Take(rec *wal.Record) bool {
	number, from, ended := d.records, d.changes.Len(), len(d.ended)
	if d.records++; !(effect.OnlyPages(rec) && d.changes.Append(rec) || d.takeEnd(rec)) {
		return false
	}
	if n := len(d.runs); n == 0 || d.runs[n-1].first+d.runs[n-1].count != number {
		d.runs = append(d.runs, Run{Changes: d.changes, From: from, first: number, firstEnded: ended})
	}
	r := &d.runs[len(d.runs)-1]
	r.To, r.count, r.last, r.end = d.changes.Len(), r.count+1, rec.LSN, rec.End
	r.Ended = d.ended[r.firstEnded:]
	if rec.XID.IsNormal() && (r.XID == 0 || r.XID.Precedes(rec.XID)) {
		r.XID = rec.XID
	}
	return true
}

// takeEnd takes the end of a transaction, if that is plain and no place to stop.
func (d *digest) takeEnd(rec *wal.Record) bool {
	if !xact.Ends(rec) || d.req.Delay > 0 || rmgr.Check(rec) != nil || d.outcome.Decode(rec) != nil {
		return false
	}
	plain, ok := d.outcome.Plain(rec)
	if t := &d.req.Target; !ok || t.Kind != target.None && (t.StopsBefore(rec) || t.StopsAfter(rec)) {
		return false
	}
	d.ended = append(d.ended, plain)
	return true
}

type anyDigest = interface {
	Reset()
	Take(*wal.Record) bool
}

// skipper is a source that has a wal.Reader make digests.
type skipper struct {
	wal.Source
	req        *Request
	newChanges func() Changes
	upcoming   func() (anyDigest, int)
	skip       func(records int)
}

func (s *skipper) NewDigest() anyDigest { return &digest{req: s.req, changes: s.newChanges()} }

func (s *skipper) Attach(upcoming func() (anyDigest, int), skip func(int)) {
	s.upcoming, s.skip = upcoming, skip
}

// Skip passes over the run that comes next and returns it, if there is one ready and the
// cursor was made with a way to gather changes. Next would return the same records one by one.
func (c *Cursor) Skip() *Run {
	if c.skipper == nil || c.Records == 0 || c.done || c.delayed != nil {
		return nil
	}
	found, number := c.skipper.upcoming()
	d, _ := found.(*digest)
	if d == nil {
		return nil
	}
	for d.passed < len(d.runs) && d.runs[d.passed].first < number {
		d.passed++
	}
	if d.passed == len(d.runs) || d.runs[d.passed].first != number || d.runs[d.passed].end >= c.nextMilestone() {
		return nil
	}
	r := &d.runs[d.passed]
	cpucache.Fetch(&d.runs[min(d.passed+4, len(d.runs)-1)])
	c.skipper.skip(r.count)
	c.Last, c.End, c.Records = r.last, r.end, c.Records+int64(r.count)
	c.noteCommits(r.Ended)
	return r
}

func (c *Cursor) noteCommits(ended []xact.Plain) {
	committed := func(p xact.Plain) bool { return p.Committed }
	for _, p := range slices.Backward(ended) {
		if committed(p) {
			if c.LastCommit = p.Time.Time(); c.FirstCommit.IsZero() {
				c.FirstCommit = ended[slices.IndexFunc(ended, committed)].Time.Time()
			}
			return
		}
	}
}

// nextMilestone is the next position that matters whichever record is there.
func (c *Cursor) nextMilestone() wal.LSN {
	next := wal.LSN(math.MaxUint64)
	if c.req.Target.Kind == target.LSN {
		next = c.req.Target.LSN
	}
	if !c.Consistent {
		for _, at := range [...]wal.LSN{c.Pending.BackupEnd, c.Pending.MinPoint, c.start.Checkpoint.End} {
			if at > c.End {
				next = min(next, at)
			}
		}
	}
	return next
}
