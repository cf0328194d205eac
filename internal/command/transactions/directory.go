package transactions

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// headStart is how long before Since reading begins. That mostly takes in a checkpoint,
// after which the WAL shows the catalogs' pages, and the start of each wanted transaction.
const headStart = time.Hour

// FromPath lists the transactions of a log, with names from dir if that is not nil.
func FromPath(ctx context.Context, engine *aio.Engine, log *waltool.Log, dir *datadir.Dir, q Query) (Summary, error) {
	since := q.Since
	if !since.IsZero() {
		since = since.Add(-headStart)
	}
	first, start, err := log.Find(ctx, since)
	if err != nil {
		return Summary{}, err
	}
	if q.End != 0 && q.End <= first {
		return Summary{}, failure.Usage.Errorf("the WAL begins at %s, after the end %s", first, q.End)
	}
	start = max(start, q.Start)
	b, l := new(base), &listing{Query: q}
	if dir != nil {
		redo, err := redoPoint(dir, log, first)
		if err != nil {
			return Summary{}, err
		}
		if b, err = readBase(ctx, engine, dir, q.Warn); err != nil {
			return Summary{}, err
		}
		if !dir.Control.Copy.FullPageWrites {
			q.Warn("full_page_writes is off, so a table that has since changed may go by its file number or an earlier name: --repo gives exact names")
		}
		start, l.minimal = min(start, redo), dir.Control.Parameters.WALLevel == control.Minimal
	}
	read := func(from wal.LSN, canGoBack bool) error {
		r, err := l.namesAtStart(ctx, log, dir, b, from)
		if l.canGoBack = canGoBack; err != nil {
			return err
		}
		return log.Read(ctx, from, r.visit)
	}
	if err = read(start, start > first); errors.Is(err, errTooLate) {
		l.tooLateAt = l.Summary.End
		if err = read(first, false); waltool.IsDamage(err) && l.Summary.End < l.tooLateAt {
			q.Warn(fmt.Sprintf("the WAL from %s does not reach the wanted transactions: %v", first, err))
			err = read(start, false)
		} else {
			start = first
		}
	}
	if start == first && q.reachesBefore(l.FirstCommit, first) {
		q.Warn(fmt.Sprintf("nothing is listed from before %s, where this WAL begins", first))
	}
	return l.finish(err)
}

// redoPoint returns where the WAL begins that the directory's files may lack.
func redoPoint(dir *datadir.Dir, log *waltool.Log, first wal.LSN) (wal.LSN, error) {
	redo := dir.Control.Copy.Redo
	label, err := dir.Label()
	if label != nil {
		redo = label.Start
	}
	switch {
	case err != nil:
		return 0, err
	case dir.Control.SystemID != log.SystemID():
		return 0, failure.Usage.Errorf("%s is another cluster than the one that wrote this WAL, so its names would be wrong: name the right one with -D", dir.Path)
	case redo < first:
		return 0, failure.Usage.Errorf("the files of %s are from %s and the WAL begins at %s, so tables may have been renamed in between: name newer files with -D, or run CHECKPOINT on that server", dir.Path, redo, first)
	}
	return redo, nil
}

// namesAtStart reads the WAL once to take the directory's catalogs back to its start:
// it finds the versions that have since been replaced, and the transactions that were yet to end.
func (l *listing) namesAtStart(ctx context.Context, log *waltool.Log, dir *datadir.Dir, b *base, start wal.LSN) (*reading, error) {
	scout := newReading(&listing{Query: Query{Emit: func(*Transaction) error { return nil }}}, b, func(wal.XID, bool) bool { return false })
	if dir == nil {
		scout.list = l
		return scout, nil
	}
	h := &history{scout: scout, versions: slices.Clone(b.versions), named: map[wal.XID]bool{}, during: map[wal.XID]bool{}, made: map[versionKey]bool{}}
	for _, v := range b.versions {
		h.named[v.Inserter], h.named[v.Deleter] = true, true
	}
	scout.onEdit = h.noteEdit
	// The real reading meets any damage again, after the transactions that come before it.
	if err := log.Read(ctx, start, h.visit); err != nil && !waltool.IsDamage(err) {
		return nil, fmt.Errorf("looking for former names: %w", err)
	}
	past := *b
	past.versions = h.versions
	return newReading(l, &past, func(xid wal.XID, frozen bool) bool {
		const sinceCheckpoint = 1 << 24
		// A frozen row's id may be from before a wraparound.
		future := h.newest.Precedes(xid) && (!frozen || xid.Precedes(wal.XID(dir.Control.Copy.NextXID)+sinceCheckpoint))
		return h.during[xid] || scout.open[xid] != nil || future
	}), nil
}

// history is what the first pass learns.
type history struct {
	scout    *reading
	versions []*version
	made     map[versionKey]bool // in the WAL
	named    map[wal.XID]bool    // by a version
	during   map[wal.XID]bool    // transactions that ended in the WAL and that a version may name
	newest   wal.XID
	outcome  xact.Outcome
}

type versionKey struct {
	row
	database wal.OID
	inserter wal.XID
}

func keyOf(v *version) versionKey { return versionKey{*v.row, v.database, v.Inserter} }

// noteEdit keeps a version that is being replaced, unless the WAL shows how it was made.
func (h *history) noteEdit(e *edit) {
	if e.old != nil && !h.made[keyOf(e.old)] {
		old := *e.old
		old.Inserted = true // or it is its deleter's own
		h.versions, h.named[old.Inserter], h.named[old.Deleter] = append(h.versions, &old), true, true
	}
	if e.new != nil {
		h.made[keyOf(e.new)] = true
	}
}

func (h *history) visit(rec *wal.Record) error {
	if rec.XID.IsNormal() && (h.newest == 0 || h.newest.Precedes(rec.XID)) {
		h.newest = rec.XID
	}
	if xact.Ends(rec) && h.outcome.Decode(rec) == nil {
		older := h.scout.isOlder(h.outcome.XID)
		for _, xid := range append(h.outcome.SubXIDs, h.outcome.XID) {
			if w := h.scout.open[xid]; older || h.named[xid] || w != nil && (w.blind || slices.ContainsFunc(w.steps, func(s *step) bool { return s.edit != nil })) {
				h.during[xid] = true
			}
		}
	}
	err := h.scout.visit(rec)
	if next := h.scout.horizon; next != 0 && (h.newest == 0 || h.newest.Precedes(next-1)) {
		h.newest = next - 1
	}
	return err
}
