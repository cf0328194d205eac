package walcursor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/standby"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Stop is the reason why a cursor has no next record.
type Stop int

// The reasons to stop.
const (
	AtEnd Stop = iota
	AtTarget
	AtDelay  // the next commit is younger than recovery_min_apply_delay
	AtSignal // the caller was following the WAL, and was told to stop
)

// Cursor goes through the records that a recovery replays.
type Cursor struct {
	Position
	// Stop says why Next last returned no record.
	Stop Stop
	// Outcome describes the last record, if that ends a transaction.
	Outcome xact.Outcome

	// PassedFile names the damaged file before which the end was accepted, if any.
	PassedFile string

	start   *Start
	req     *Request
	reader  *wal.Reader
	retain  int
	skipper *skipper    // nil if no record is skipped
	delayed *wal.Record // read, and not yet let through
}

// Position is what the records that a cursor has let through add up to.
type Position struct {
	Last, End               wal.LSN // of the last record
	Records                 int64
	FirstCommit, LastCommit time.Time
	Restartpoints
	// Pending is what is left of the start's Goal.
	Pending    Consistency
	BackupDone wal.LSN // where the backup ended
	Consistent bool
	// StopRecord is the record before or after which the target was met. Its
	// bytes are its own.
	StopRecord *wal.Record

	done bool // the target has been met
}

// ErrMinimal is the error for archive recovery through WAL of wal_level=minimal.
var ErrMinimal = failure.Inconsistent.Errorf("the WAL was written with wal_level=minimal, so it lacks data and cannot be used for archive recovery: use a backup taken after wal_level was raised")

// NewCursor returns a cursor before the first record. Its records stay valid for
// retain bytes of WAL, as a wal.Reader's do. It must be closed. With newChanges, it can Skip.
func (s *Start) NewCursor(retain int, newChanges func() Changes) (*Cursor, error) {
	c := &Cursor{start: s, req: s.req, retain: retain}
	c.End, c.Pending, c.Restartpoints = s.Checkpoint.Redo, s.Goal, restartpointsFrom(s.Checkpoint, s.req.HotStandby)
	if newChanges != nil && s.Log.CheckAhead {
		c.skipper = &skipper{Source: s.Log.Source, req: s.req, newChanges: newChanges}
	}
	var err error
	c.reader, err = c.newReader(c.End)
	return c, err
}

func (c *Cursor) newReader(at wal.LSN) (*wal.Reader, error) {
	log := c.start.Log
	if c.skipper != nil {
		log.Source = c.skipper
	}
	return log.NewReader(at, c.retain)
}

// Close releases the cursor's records.
func (c *Cursor) Close() error { return c.reader.Close() }

// Log is the WAL that the cursor reads.
func (c *Cursor) Log() Log { return c.start.Log }

// Promotes reports whether the run ends recovery itself.
func (c *Cursor) Promotes() bool { return c.req.Promote }

// Tail says where and why reading last failed.
func (c *Cursor) Tail() wal.Tail { return c.reader.Tail() }

// Next returns the next record to replay, or nil with the reason in c.Stop.
func (c *Cursor) Next(ctx context.Context) (*wal.Record, error) {
	if c.done {
		c.Stop = AtTarget
		return nil, nil
	}
	rec := c.delayed
	if c.delayed = nil; rec == nil {
		var err error
		if rec, err = c.reader.Next(ctx); err != nil {
			c.Stop = AtEnd
			return nil, c.checkBreak(ctx, err)
		}
	}
	// The server starts after a shutdown checkpoint, so that meets no target.
	targeted := c.req.hasTarget() && !(c.Records == 0 && c.start.Checkpoint.Shutdown)
	if targeted {
		if c.req.Target.StopsBefore(rec) {
			c.Stop = AtTarget
			c.meetTarget(rec)
			return nil, nil
		}
		if parent, ok := c.req.Target.Parent(rec); ok {
			return nil, failure.TargetIgnored.Errorf("the target xid %d is a subtransaction of transaction %d, which ends at %s, and recovery cannot stop at a subtransaction. Replay stopped before that record: run again with --target-xid %[2]d, and add --target-inclusive=false to leave the transaction out",
				c.req.Target.XID, parent, rec.LSN)
		}
	}
	if err := rmgr.Check(rec); err != nil && !c.req.AnyRecord {
		return nil, failure.Unsupported.Errorf("%w\nStart the server: it can finish this recovery", err)
	}
	if xact.Ends(rec) {
		if err := c.Outcome.Decode(rec); err != nil {
			return nil, fmt.Errorf("the record at %s: %w", rec.LSN, err)
		}
		if c.Outcome.Committed && !c.admitCommit() {
			c.Stop, c.delayed = AtDelay, rec
			return nil, nil
		}
	}
	if targeted && c.req.Target.StopsAfter(rec) {
		c.meetTarget(rec)
	}
	if rec.Rmgr == wal.XLOG || rec.Rmgr == wal.Standby {
		if err := c.note(rec); err != nil {
			return nil, err
		}
	}
	c.Last, c.End = rec.LSN, rec.End
	c.Records++
	if !c.Consistent {
		c.checkConsistency()
	}
	return rec, nil
}

func (c *Cursor) meetTarget(rec *wal.Record) {
	c.done = true
	c.StopRecord = &wal.Record{LSN: rec.LSN, End: rec.End, XID: rec.XID, Rmgr: rec.Rmgr, Info: rec.Info, Version: rec.Version, Data: slices.Clone(rec.Data)}
}

func (c *Cursor) admitCommit() bool {
	if c.req.Delay > 0 && c.Consistent && time.Since(c.Outcome.Time) < c.req.Delay {
		return false
	}
	if c.LastCommit = c.Outcome.Time; c.FirstCommit.IsZero() {
		c.FirstCommit = c.LastCommit
	}
	return true
}

func (c *Cursor) checkConsistency() {
	p := &c.Pending
	if p.BackupEnd != 0 && p.BackupEnd <= c.End {
		*p, c.BackupDone = Consistency{MinPoint: p.MinPoint}, c.End
	}
	c.Consistent = p.BackupStart == 0 && !p.EndRequired && c.End >= max(p.MinPoint, c.start.Checkpoint.End)
	c.done = c.done || c.Consistent && c.req.Target.Kind == target.Immediate
}

// note follows the records that are about the log and the cluster.
func (c *Cursor) note(rec *wal.Record) (err error) {
	switch kind := xlog.Type(rec); {
	case standby.ListsRunning(rec):
		var running standby.Running
		if running, err = standby.DecodeRunning(rec); err == nil {
			c.noteRunning(running, rec.LSN)
		}
	case rec.Rmgr != wal.XLOG:
	case isCheckpoint(rec):
		found, err := decodeCheckpoint(rec, c.Parameters)
		switch {
		case err != nil:
			return err
		case found.Shutdown && c.Records > 0 && c.Pending.BackupStart != 0 && c.Pending.BackupEnd == 0:
			return failure.Inconsistent.Errorf("the server shut down at %s before this backup had ended: the backup is incomplete, so use another", rec.LSN)
		case !(found.Shutdown && c.done && c.req.hasTarget() && !c.req.Promote):
			// After a time target, a later run could not tell whether it had been passed.
			c.noteCheckpoint(found, c.req.Target.Kind != target.Time || found.Time <= c.req.Target.Time.Unix())
		}
	case kind == xlog.BackupEnd:
		var start wal.LSN
		if start, err = xlog.DecodeBackupEnd(rec); err == nil && start == c.Pending.BackupStart {
			c.Pending.BackupEnd = rec.End
		}
	case kind == xlog.ParameterChange:
		var changed control.Parameters
		if changed, err = xlog.DecodeParameters(rec); err == nil && c.req.ArchiveRecovery && changed.WALLevel == control.Minimal {
			err = ErrMinimal
		}
		c.noteParameters(changed)
	case kind == xlog.EndOfRecovery:
		var tli wal.Timeline
		if tli, _, err = xlog.DecodeEndOfRecovery(rec); err == nil && tli != rec.Timeline {
			err = fmt.Errorf("it begins timeline %d, where the history has timeline %d", tli, rec.Timeline)
		}
	}
	if err != nil {
		return fmt.Errorf("the record at %s: %w", rec.LSN, err)
	}
	return nil
}

// Mark returns the position, for Rewind.
func (c *Cursor) Mark() Position {
	mark := c.Position
	mark.waiting = slices.Clone(mark.waiting)
	return mark
}

// Rewind goes back to a mark, and returns the last record before it once more.
// No earlier record may be in use.
func (c *Cursor) Rewind(ctx context.Context, mark Position) (*wal.Record, error) {
	c.Position, c.delayed = mark, nil
	if err := c.reopen(mark.Last); err != nil {
		return nil, err
	}
	rec, err := c.reader.Next(ctx)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the record at %s again: %w", mark.Last, err)
	case xact.Ends(rec):
		err = c.Outcome.Decode(rec)
	}
	return rec, err
}

func (c *Cursor) reopen(at wal.LSN) error {
	reader, err := c.newReader(at)
	if err != nil {
		return err
	}
	c.reader, reader = reader, c.reader
	return reader.Close()
}

// FollowTimeline moves on to a newer timeline, if the request is for the latest
// and one has appeared. It reports whether it did. No record may be in use.
func (c *Cursor) FollowTimeline(ctx context.Context) (bool, error) {
	if !c.req.Latest || c.Stop != AtEnd {
		return false, nil
	}
	log := &c.start.Log
	tli, err := walsource.Newest(ctx, c.start.sources, log.LastTimeline())
	if err != nil || tli == log.LastTimeline() {
		return false, err
	}
	history, err := walsource.History(ctx, c.start.sources, tli)
	if err != nil {
		return false, err
	}
	if history.At(c.End-1) != log.History.At(c.End-1) {
		return false, fmt.Errorf("timeline %d has appeared, but this copy has replayed timeline %d to %s, past where the two part; to stay on it, use --target-timeline %d",
			tli, log.History.At(c.End-1), c.End, log.LastTimeline())
	}
	log.History = history
	return true, c.reopen(c.End)
}

// Mendable reports whether an error of Next may go away by itself in a growing
// archive, where files arrive out of order or are seen half copied.
func Mendable(err error) bool {
	_, damaged := errors.AsType[*wal.DamageError](err)
	_, badFile := errors.AsType[*walsource.FileError](err)
	return damaged || badFile
}
