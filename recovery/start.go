package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/wal"
)

// checkpoint is a checkpoint record in the WAL.
type checkpoint struct {
	control.Checkpoint
	lsn, end   wal.LSN
	shutdown   bool
	parameters control.Parameters // the primary's, at that point
}

func isCheckpoint(rec *wal.Record) bool {
	return rec.Rmgr == wal.XLOG && (xlog.Type(rec) == xlog.CheckpointShutdown || xlog.Type(rec) == xlog.CheckpointOnline)
}

func decodeCheckpoint(rec *wal.Record, parameters control.Parameters) (checkpoint, error) {
	body, err := control.DecodeCheckpoint(rec.Version, rec.Data)
	c := checkpoint{body, rec.LSN, rec.End, xlog.Type(rec) == xlog.CheckpointShutdown, parameters}
	switch {
	case err != nil:
	case c.Redo > c.lsn || c.shutdown && c.Redo != c.lsn:
		err = fmt.Errorf("it has the impossible redo position %s", c.Redo)
	case c.Timeline != rec.Timeline:
		err = fmt.Errorf("it is of timeline %d, where the history has timeline %d", c.Timeline, rec.Timeline)
	}
	if err != nil {
		return c, fmt.Errorf("the checkpoint at %s: %w", rec.LSN, err)
	}
	return c, nil
}

// consistency is what replay must pass before the data is whole.
type consistency struct {
	minPoint               wal.LSN
	minTimeline            wal.Timeline
	backupStart, backupEnd wal.LSN // backupEnd is 0 until it is known
	endRequired            bool
}

func (j *job) newReader(source wal.Source, start wal.LSN, retain int) (*wal.Reader, error) {
	return wal.NewReader(j.engine, source, wal.Options{
		Start: start, History: j.history, SegmentSize: j.control.SegmentSize, SystemID: j.control.SystemID,
		Follow: j.opt.Follow, Retain: retain, RetainOnlyBlocks: true, CheckAhead: j.opt.Jobs > 1,
	})
}

// findStart chooses the timeline, reads the checkpoint to start from, and works
// out where the data becomes consistent.
func (j *job) findStart(ctx context.Context) error {
	c := &j.control
	j.current = checkpoint{Checkpoint: c.Copy, lsn: c.Checkpoint}
	j.goal = consistency{c.MinRecoveryPoint, c.MinRecoveryTimeline, c.BackupStart, c.BackupEnd, c.BackupEndRequired}
	if l := j.label; l != nil {
		j.current = checkpoint{Checkpoint: control.Checkpoint{Redo: l.Start, Timeline: l.Timeline}, lsn: l.Checkpoint}
		j.goal.backupStart, j.goal.backupEnd, j.goal.endRequired = l.Start, 0, l.Streamed
		if l.FromStandby {
			j.goal.backupEnd = c.MinRecoveryPoint
		}
	}
	if j.mode == signalled && j.label == nil && c.MinRecoveryPoint == 0 && c.State != control.ShutDown {
		// A crashed primary may have written pages from anywhere in its WAL.
		end, err := j.endOfOwnWAL(ctx)
		if err != nil {
			return err
		}
		j.goal.minPoint, j.goal.minTimeline = end, j.current.Timeline
	}
	if err := j.chooseHistory(ctx); err != nil {
		return err
	}
	found, err := j.readCheckpoint(ctx, j.local, j.current.lsn)
	if err != nil && j.source != j.local {
		found, err = j.readCheckpoint(ctx, j.source, j.current.lsn)
	}
	switch {
	case err != nil && j.label != nil:
		return fmt.Errorf("%w\nThe backup needs its WAL: put it in pg_wal, or create %s and name the archive", err, datadir.RecoverySignal)
	case err != nil:
		return err
	case found.Redo != j.current.Redo:
		return fmt.Errorf("the checkpoint at %s starts replay at %s, not at %s: the WAL does not belong to this directory", found.lsn, found.Redo, j.current.Redo)
	}
	j.current = found
	j.result.StartLSN, j.result.EndLSN, j.result.Timeline = found.Redo, found.Redo, found.Timeline

	var backupTime time.Time
	if j.label != nil && j.label.Streamed {
		backupTime = time.Unix(found.Time, 0)
	}
	return j.spaces.CheckLinked(backupTime)
}

func (j *job) readCheckpoint(ctx context.Context, source wal.Source, lsn wal.LSN) (checkpoint, error) {
	r, err := j.newReader(source, lsn, 0)
	if err != nil {
		return checkpoint{}, err
	}
	defer r.Close()
	rec, err := r.Next(ctx)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%s: %s", r.Tail().File, r.Tail().Reason)
	}
	switch {
	case err != nil:
		return checkpoint{}, fmt.Errorf("cannot read the checkpoint at %s: %w", lsn, err)
	case rec.Version != j.control.Version:
		return checkpoint{}, fmt.Errorf("the WAL is of PostgreSQL %d, and pg_control of %d", rec.Version, j.control.Version)
	case !isCheckpoint(rec) || rec.LSN != lsn:
		return checkpoint{}, fmt.Errorf("the record at %s should be a checkpoint, and is not", lsn)
	}
	return decodeCheckpoint(rec, j.control.Parameters)
}

// endOfOwnWAL returns where pg_wal ends on the directory's own timeline.
func (j *job) endOfOwnWAL(ctx context.Context) (end wal.LSN, err error) {
	if j.history, err = archive.History(ctx, j.local, j.current.Timeline); err != nil {
		return 0, err
	}
	r, err := j.newReader(j.local, j.current.lsn, 0)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	for err == nil {
		_, err = r.Next(ctx)
	}
	if damage, ok := errors.AsType[*wal.DamageError](err); ok {
		return max(damage.End, walfmt.PageStart(max(damage.Last, 1)-1)), nil // the archive may fill the gap
	} else if !errors.Is(err, io.EOF) {
		return 0, err
	}
	return r.Tail().End, nil
}

// chooseHistory finds the target timeline, and refuses one that does not lead
// through this directory's checkpoint and minimum recovery point.
func (j *job) chooseHistory(ctx context.Context) (err error) {
	own := max(j.control.Copy.Timeline, j.control.MinRecoveryTimeline)
	tli := own
	switch {
	case j.mode != signalled:
	case j.latest:
		tli, err = archive.Newest(ctx, j.source, own)
	case j.timeline > 1:
		tli = j.timeline
		if _, err = j.source.ReadFile(ctx, timeline.Name(tli)); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("the target timeline %d does not exist: there is no %s", tli, timeline.Name(tli))
		}
	case j.timeline == 1:
		tli = 1
	}
	if err != nil {
		return err
	}
	if j.history, err = archive.History(ctx, j.source, tli); err != nil {
		return err
	}
	problem := j.strays(j.history)
	if problem == "" {
		return nil
	}
	works := own
	for other := tli - 1; other > own && works == own; other-- {
		if h, err := archive.History(ctx, j.source, other); err == nil && j.strays(h) == "" {
			works = other
		}
	}
	return fmt.Errorf("timeline %d is not in this directory's future: %s. Timeline %d would work: use --target-timeline %d", tli, problem, works, works)
}

// strays says why the directory cannot follow h, or returns "".
func (j *job) strays(h wal.History) string {
	lsn, tli, what := j.current.lsn, j.current.Timeline, "checkpoint"
	if h.At(lsn) == tli && j.goal.minPoint > lsn {
		lsn, tli, what = j.goal.minPoint-1, j.goal.minTimeline, "data's last change"
	}
	if h.At(lsn) == tli {
		return ""
	}
	for i, b := range h[:len(h)-1] {
		if b.Timeline == tli {
			return fmt.Sprintf("it forked from timeline %d at %s, before the %s at %s", tli, h[i+1].Start, what, lsn)
		}
	}
	return fmt.Sprintf("it does not descend from timeline %d, which has the %s at %s", tli, what, lsn)
}
