package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/target"
	"github.com/pgahead/pgahead/wal"
)

// halt is the reason why a course has no next record.
type halt int

const (
	atEnd halt = iota
	atTarget
	atDelay  // the next commit is younger than recovery_min_apply_delay
	atSignal // Follow was told to stop
)

// course is the way through the WAL, from the redo position to where recovery
// stops. It decides which records are replayed, and changes nothing.
type course struct {
	*job
	reader *wal.Reader
	retain int

	last, end wal.LSN // of the last record let through
	records   int64
	// outcome describes that record if it ends a transaction.
	outcome                 xact.Outcome
	firstCommit, lastCommit time.Time
	parameters              control.Parameters
	newest                  checkpoint // the last that could be a restartpoint

	pending    consistency
	backupDone wal.LSN // where the backup ended
	consistent bool

	halt    halt
	done    bool        // the last record was the target
	delayed *wal.Record // read, and not yet let through
}

func (j *job) newCourse(retain int) (*course, error) {
	c := &course{job: j, retain: retain, end: j.current.Redo, pending: j.goal, parameters: j.current.parameters, newest: j.current}
	var err error
	c.reader, err = j.newReader(j.source, c.end, retain)
	return c, err
}

// next returns the next record to replay, or nil with the reason in c.halt.
func (c *course) next(ctx context.Context) (*wal.Record, error) {
	if c.done {
		c.halt = atTarget
		return nil, nil
	}
	rec := c.delayed
	if c.delayed = nil; rec == nil {
		var err error
		if rec, err = c.reader.Next(ctx); err != nil {
			c.halt = atEnd
			return nil, c.checkEnd(err)
		}
	}
	// The server starts after a shutdown checkpoint, so that meets no target.
	targeted := c.hasTarget() && !(c.records == 0 && c.current.shutdown)
	if targeted && c.target.StopsBefore(rec) {
		c.halt, c.done = atTarget, true
		return nil, nil
	}
	if err := rmgr.Check(rec); err != nil {
		return nil, fmt.Errorf("%w\nStart the server: it can finish this recovery", err)
	}
	if xact.Ends(rec) {
		if err := c.outcome.Decode(rec); err != nil {
			return nil, fmt.Errorf("the record at %s: %w", rec.LSN, err)
		}
		if c.outcome.Committed && !c.admitCommit() {
			c.halt, c.delayed = atDelay, rec
			return nil, nil
		}
	}
	c.done = targeted && c.target.StopsAfter(rec)
	if rec.Rmgr == wal.XLOG {
		if err := c.noteXLOG(rec); err != nil {
			return nil, err
		}
	}
	c.last, c.end = rec.LSN, rec.End
	c.records++
	if !c.consistent {
		c.checkConsistency()
	}
	return rec, nil
}

func (c *course) admitCommit() bool {
	if c.delay > 0 && c.consistent && time.Since(c.outcome.Time) < c.delay {
		return false
	}
	if c.lastCommit = c.outcome.Time; c.firstCommit.IsZero() {
		c.firstCommit = c.lastCommit
	}
	return true
}

func (c *course) checkConsistency() {
	p := &c.pending
	if p.backupEnd != 0 && p.backupEnd <= c.end {
		*p, c.backupDone = consistency{minPoint: p.minPoint}, c.end
	}
	c.consistent = p.backupStart == 0 && !p.endRequired && c.end >= max(p.minPoint, c.current.end)
	c.done = c.done || c.consistent && c.target.Kind == target.Immediate
}

func (c *course) noteXLOG(rec *wal.Record) (err error) {
	switch xlog.Type(rec) {
	case xlog.CheckpointShutdown, xlog.CheckpointOnline:
		found, err := decodeCheckpoint(rec, c.parameters)
		switch {
		case err != nil:
			return err
		case found.shutdown && c.records > 0 && c.pending.backupStart != 0 && c.pending.backupEnd == 0:
			return fmt.Errorf("the server shut down at %s before this backup had ended: the backup is incomplete, so use another", rec.LSN)
		case found.Redo > c.newest.Redo && !(found.shutdown && c.done && c.hasTarget() && !c.opt.Promote):
			c.newest = found
		}
	case xlog.BackupEnd:
		var start wal.LSN
		if start, err = xlog.DecodeBackupEnd(rec); err == nil && start == c.pending.backupStart {
			c.pending.backupEnd = rec.End
		}
	case xlog.ParameterChange:
		if c.parameters, err = xlog.DecodeParameters(rec); err == nil && c.mode == signalled && c.parameters.WALLevel == control.Minimal {
			err = errMinimal
		}
	case xlog.EndOfRecovery:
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

// errBroken marks damage or a gap that --accept-end would pass.
var errBroken = errors.New("PostgreSQL would silently end recovery there")

// checkEnd returns nil if the reader's error is the end of WAL.
func (c *course) checkEnd(err error) error {
	_, damaged := errors.AsType[*wal.DamageError](err)
	_, badFile := errors.AsType[*archive.FileError](err)
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case (damaged || badFile) && c.endAccepted():
		return nil
	case damaged:
		return fmt.Errorf("%w\n%w, and lose what lies beyond. Restore the WAL from a copy if there is one; to give it up, run again with --accept-end %s", err, errBroken, c.end)
	case badFile:
		return fmt.Errorf("%w\nReplace it with a good copy; to end recovery before it, run again with --accept-end %s", err, c.end)
	}
	return err
}

// endAccepted reports whether the operator has named this place as the end, by
// the last record's end or the next one's start. An earlier run that was told
// so has left a shutdown checkpoint just after that place.
func (c *course) endAccepted() bool {
	at := c.opt.AcceptEnd
	closed := c.newest.shutdown && c.newest.lsn == c.last
	return at != 0 && (at >= c.end && at <= c.end+walfmt.LongHeaderSize || closed && at <= c.end)
}

// check says why recovery may not end where the course has halted, if so.
func (c *course) check() error {
	fork := c.history[len(c.history)-1]
	switch {
	case c.halt == atSignal:
		return nil
	case !c.consistent && c.halt == atTarget:
		return fmt.Errorf("the target (%s) lies at %s, before the data is consistent: choose a later target, or an earlier backup", c.target, c.end)
	case !c.consistent && c.pending.backupStart != 0:
		return fmt.Errorf("the WAL ends at %s (%s), before the backup does: supply all the WAL that was written during the backup", c.end, c.whyEnded())
	case !c.consistent:
		return fmt.Errorf("the WAL ends at %s (%s), before the data is consistent at %s: supply the WAL in between, and do not start the server without it", c.end, c.whyEnded(), max(c.pending.minPoint, c.current.end))
	case c.halt != atEnd:
		return nil
	case c.hasTarget() && (c.opt.Promote || !c.standby):
		last := "no transaction commits in it"
		if !c.lastCommit.IsZero() {
			last = "the last commit is at " + c.lastCommit.UTC().Format("2006-01-02 15:04:05.000000-07")
		}
		return fmt.Errorf("the WAL ends at %s before the target (%s) is reached; %s. Supply more WAL, or choose another target", c.end, c.target, last)
	case c.opt.Promote && c.end < fork.Start && !c.endAccepted():
		return fmt.Errorf("the WAL ends at %s (%s), though timeline %d begins at %s: supply the WAL in between, or give it up with --accept-end %s", c.end, c.whyEnded(), fork.Timeline, fork.Start, c.end)
	}
	return nil
}

func (c *course) whyEnded() string {
	tail := c.reader.Tail()
	return tail.File + ": " + tail.Reason
}

// canRestart reports whether the server could start from the newest checkpoint.
// Without a signal file it would never notice the end of a backup.
func (c *course) canRestart() bool {
	inBackup := c.pending.backupStart != 0 || c.newest.Redo < c.backupDone
	return c.newest.Redo > c.current.Redo && (c.mode == signalled || !inBackup)
}

// ending is how the run ends, given where the course has halted.
func (c *course) ending() Ending {
	switch {
	case c.mode == signalled && c.opt.Promote && c.halt != atSignal:
		return Promoted
	case c.mode == crashed && c.current.shutdown && c.last == c.current.lsn && c.records == 1:
		return NothingToDo
	case c.mode == crashed || c.mode == copied && c.opt.Promote:
		return Finished
	case c.canRestart() || c.current.Redo > c.result.StartLSN:
		return Restartpoint
	}
	return NoCheckpoint
}

// report fills in the part of the result that the course knows.
func (c *course) report() {
	r := &c.result
	r.EndLSN, r.Records, r.FirstCommit, r.LastCommit = c.end, c.records, c.firstCommit, c.lastCommit
	r.TargetReached = c.halt == atTarget
	if r.Ending != Promoted {
		r.Timeline = c.history.At(max(c.last, r.StartLSN))
	}
	if r.Ending == NothingToDo {
		r.StartLSN, r.Records = c.end, 0
	}
}
