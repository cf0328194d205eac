// Package walcursor decides which WAL records a recovery replays: where it
// starts, which timelines it follows, when the data is consistent, where a
// target stops it, and whether the WAL really ends where it seems to.
//
// It reads WAL and changes nothing. It needs no data directory, only what
// pg_control and backup_label say.
package walcursor

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/wal"
)

// Log is one cluster's WAL along one history.
type Log struct {
	Engine  *aio.Engine
	Source  wal.Source
	History wal.History
	Control *control.File // for the cluster's identity
	// Follow and CheckAhead are those of wal.Options.
	Follow, CheckAhead bool
}

// NewReader returns a reader that starts at a record.
func (l Log) NewReader(start wal.LSN, retain int) (*wal.Reader, error) {
	return wal.NewReader(l.Engine, l.Source, l.options(start, retain))
}

func (l Log) options(start wal.LSN, retain int) wal.Options {
	return wal.Options{
		Start: start, History: l.History, SegmentSize: l.Control.SegmentSize, SystemID: l.Control.SystemID,
		Follow: l.Follow, Retain: retain, RetainOnlyBlocks: true, CheckAhead: l.CheckAhead,
	}
}

// ReadOn reads all records from a position on, and returns where and why that ended.
func (l Log) ReadOn(ctx context.Context, from wal.LSN) (wal.LSN, error) {
	opt := l.options(from, 0)
	opt.Seek = true
	r, err := wal.NewReader(l.Engine, l.Source, opt)
	if err != nil {
		return from, err
	}
	defer r.Close()
	for err == nil {
		_, err = r.Next(ctx)
	}
	return max(from, r.Tail().Resume), err
}

// LastTimeline is the timeline on which the history ends.
func (l Log) LastTimeline() wal.Timeline { return l.History[len(l.History)-1].Timeline }

// Checkpoint is a checkpoint record in the WAL.
type Checkpoint struct {
	control.Checkpoint
	LSN, End   wal.LSN
	Shutdown   bool
	Parameters control.Parameters // the primary's, at that point
}

// errNoRecord marks the failure to find a record where one should be.
var errNoRecord = errors.New("cannot read the checkpoint")

// ReadCheckpoint reads the checkpoint record at lsn.
func (l Log) ReadCheckpoint(ctx context.Context, lsn wal.LSN) (Checkpoint, error) {
	r, err := l.NewReader(lsn, 0)
	if err != nil {
		return Checkpoint{}, err
	}
	defer r.Close()
	rec, err := r.Next(ctx)
	_, damaged := errors.AsType[*wal.DamageError](err)
	switch {
	case errors.Is(err, io.EOF) || damaged:
		return Checkpoint{}, fmt.Errorf("%w at %s: %s: %s", errNoRecord, lsn, r.Tail().File, r.Tail().Reason)
	case err != nil:
		return Checkpoint{}, fmt.Errorf("cannot read the checkpoint at %s: %w", lsn, err)
	case rec.Version != l.Control.Version:
		return Checkpoint{}, fmt.Errorf("the WAL is of PostgreSQL %d, and pg_control of %d", rec.Version, l.Control.Version)
	case !isCheckpoint(rec) || rec.LSN != lsn:
		return Checkpoint{}, fmt.Errorf("the record at %s should be a checkpoint, and is not", lsn)
	}
	return decodeCheckpoint(rec, l.Control.Parameters)
}

func isCheckpoint(rec *wal.Record) bool {
	return rec.Rmgr == wal.XLOG && (xlog.Type(rec) == xlog.CheckpointShutdown || xlog.Type(rec) == xlog.CheckpointOnline)
}

func decodeCheckpoint(rec *wal.Record, parameters control.Parameters) (Checkpoint, error) {
	body, err := control.DecodeCheckpoint(rec.Version, rec.Data)
	c := Checkpoint{body, rec.LSN, rec.End, xlog.Type(rec) == xlog.CheckpointShutdown, parameters}
	switch {
	case err != nil:
	case c.Redo > c.LSN || c.Shutdown && c.Redo != c.LSN:
		err = fmt.Errorf("it has the impossible redo position %s", c.Redo)
	case c.Timeline != rec.Timeline:
		err = fmt.Errorf("it is of timeline %d, where the history has timeline %d", c.Timeline, rec.Timeline)
	}
	if err != nil {
		return c, fmt.Errorf("the checkpoint at %s: %w", rec.LSN, err)
	}
	return c, nil
}
