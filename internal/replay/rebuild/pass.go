package rebuild

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// pass is one reading of the WAL up to the end.
type pass struct {
	source walsource.Source
	from   wal.LSN
	backup *repo.Info // nil if the WAL stands alone

	base     *base // what the backup has shown
	finished bool
}

// follower is told what a pass reads.
type follower interface {
	// record gets the outcome too, of a record that ends a transaction.
	record(rec *wal.Record, ended *xact.Outcome) error
	// restart says that the next record does not follow the last.
	restart(at wal.LSN)
}

// isFatal reports whether an error makes all further passes pointless.
func isFatal(err error) bool {
	_, unreachable := errors.AsType[*blob.AccessError](err)
	return unreachable || errors.Is(err, wal.ErrForeign)
}

// oldest returns where the unbroken run of segments begins that leads to the directory's
// checkpoint. It goes back so many segments at most.
func (r *Rebuilder) oldest(ctx context.Context, sources *walsource.Set, most int) wal.LSN {
	size := wal.LSN(r.Dir.Control.SegmentSize)
	start := r.Dir.Control.SegmentSize.Start(r.End.Checkpoint.Redo)
	for ; most > 0 && start > size && sources.Holds(ctx, r.History.At(start-1), start-size); most-- {
		start -= size
	}
	return start
}

// read shows f the records of a pass. Without a backup it starts afresh after a break,
// since only the WAL after a page's image counts.
func (r *Rebuilder) read(ctx context.Context, p *pass, f follower) error {
	for from := p.from; ; {
		f.restart(from)
		reached, err := r.readFrom(ctx, p, from, f)
		broken, isBreak := errors.AsType[*breakError](err)
		if !isBreak || ctx.Err() != nil || isFatal(err) {
			p.finished = err == nil
			return err
		}
		size := r.Dir.Control.SegmentSize
		next := size.Start(reached) + wal.LSN(size)
		if damage, ok := errors.AsType[*wal.DamageError](err); ok && damage.Next > reached {
			next = damage.Next
		}
		if p.backup != nil && reached > p.from { // so the WAL is this backup's
			r.gap = reached
		}
		if from = next; p.backup != nil || from > r.End.CheckpointLSN {
			return failure.DamagedWAL.Errorf("the WAL from %s on is needed, and %w. Supply it, or name the archive that has it with --archive or --restore-command", p.from, broken)
		}
	}
}

// breakError says that the WAL cannot be read on, before the end.
type breakError struct {
	at    wal.LSN
	cause error
}

func (e *breakError) Error() string {
	if _, says := e.cause.(*wal.DamageError); says {
		return e.cause.Error()
	}
	return fmt.Sprintf("it breaks off at %s: %v", e.at, e.cause)
}

func (e *breakError) Unwrap() error { return e.cause }

func (r *Rebuilder) readFrom(ctx context.Context, p *pass, from wal.LSN, f follower) (reached wal.LSN, _ error) {
	c, end := r.Dir.Control, r.End
	reader, err := wal.NewReader(r.Engine, p.source, wal.Options{
		Start: from, Seek: p.backup == nil, History: r.History, SegmentSize: c.SegmentSize, SystemID: c.SystemID,
	})
	if err != nil {
		return from, err
	}
	defer reader.Close()
	var outcome xact.Outcome
	reached, report, passed := from, from, false
	for {
		whole := passed && reached >= end.LSN
		if whole && !end.Open {
			return reached, nil
		}
		rec, err := reader.Next(ctx)
		switch {
		case err != nil && whole:
			return reached, context.Cause(ctx)
		case err == io.EOF:
			return reached, &breakError{reached, fmt.Errorf("%s: %s", reader.Tail().File, reader.Tail().Reason)}
		case err != nil:
			return reached, &breakError{reached, err}
		case passed && rec.LSN >= end.LSN && !end.Open:
			return reached, nil
		case !passed && rec.LSN >= end.CheckpointLSN:
			if own, ok := checkpointIn(rec); !ok || rec.LSN != end.CheckpointLSN || !isCopyOf(end.Checkpoint, own) {
				return reached, failure.ForeignWAL.Errorf("the WAL does not have this directory's checkpoint at %s, so it is that of another copy of the cluster: name this one's archive", end.CheckpointLSN)
			}
			passed = true
		}
		if xact.Ends(rec) {
			err = outcome.Decode(rec)
		}
		if err == nil && p.base != nil {
			err = p.base.follow(rec)
		}
		if err == nil {
			err = f.record(rec, &outcome)
		}
		if err != nil {
			return reached, fmt.Errorf("the record at %s: %w", rec.LSN, err)
		}
		if reached = rec.End; reached >= report {
			report = reached + 1<<20
			r.Progress(int64(reached-p.from), int64(max(reached, end.LSN, end.CheckpointLSN)-p.from))
		}
	}
}

// isCopyOf reports whether pg_control has a record's checkpoint. Between restartpoints a
// standby moves the next transaction id in there along with each checkpoint that it replays.
func isCopyOf(stored, logged control.Checkpoint) bool {
	stored.NextXID = min(stored.NextXID, logged.NextXID)
	return stored == logged
}

func checkpointIn(rec *wal.Record) (control.Checkpoint, bool) {
	if kind := xlog.Type(rec); rec.Rmgr != wal.XLOG || kind != xlog.CheckpointShutdown && kind != xlog.CheckpointOnline {
		return control.Checkpoint{}, false
	}
	found, err := control.DecodeCheckpoint(rec.Version, rec.Data)
	return found, err == nil
}
