// Package clusterstate replays all that WAL does outside relations and their
// directories: commit status and times, multixacts, prepared transactions,
// replication origins, logical rewrite mappings, and the counters and
// parameters that pg_control and checkpoints carry.
//
// These effects keep their WAL order. They stay in memory, a few megabytes at
// most, until Flush. Only rewrite mappings are written at once.
//
// Every write is one that a server replaying the same WAL could have made, so
// a kill at any instant leaves a directory that replays from the old
// checkpoint. FinishCheckpoint describes the one exception.
package clusterstate

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/wal"
)

// State is the state of one replay. It is not safe for concurrent use, and
// is of no use after an error.
type State struct {
	files
	counters
	parameters control.Parameters
	store      *slru.Store
	prepared   preparedSet
	origins    origins

	members []slru.Member // scratch
}

// Files is where the state is kept. The methods are those of durable.FS.
type Files interface {
	slru.Files
	ReadFile(ctx context.Context, path string) ([]byte, error)
	WriteFile(ctx context.Context, path string, data []byte) error
	Stage(ctx context.Context, path string, parts ...[]byte) error
	Move(old, new string) error
	Touch(path string)
	Sync(ctx context.Context) error
}

// files is the way to the data directory.
type files struct {
	fs          Files
	dir         *datadir.Dir // gives only paths and pg_control
	beforeWrite func(context.Context) error
}

// Open reads the state that a replay from the checkpoint start begins with.
// It writes nothing. Apply and Flush call beforeWrite ahead of each batch of
// changes on disk, and give up if it fails.
func Open(ctx context.Context, fs Files, dir *datadir.Dir, start control.Checkpoint, beforeWrite func(context.Context) error) (*State, error) {
	f := files{fs, dir, beforeWrite}
	s := &State{
		files:    f,
		counters: counters{now: start, multis: slru.MultiLayoutOf(dir.Control.Version), fullPageWrites: start.FullPageWrites},
		prepared: preparedSet{files: f, horizon: start.NextXID},
		origins:  origins{files: f},
	}
	s.store = slru.NewStore(fs, dir.Path, dir.Control.Version, start, beforeWrite)
	if err := s.setParameters(ctx, dir.Control.Parameters); err != nil {
		return nil, err
	}
	if err := s.origins.load(ctx); err != nil {
		return nil, err
	}
	if err := s.prepared.load(ctx, s.isOpen); err != nil {
		return nil, err
	}
	return s, nil
}

// Apply replays the cluster state's part of a record. It must see every record, in
// order, and keeps no reference to any. If rec ends a transaction, ended is its outcome,
// or nil to have that decoded.
func (s *State) Apply(ctx context.Context, rec *wal.Record, ended *xact.Outcome) error {
	s.pass(rec.XID)
	const concerned = 1<<wal.XLOG | 1<<wal.Transaction | 1<<wal.CLOG | 1<<wal.MultiXact |
		1<<wal.Heap2 | 1<<wal.CommitTs | 1<<wal.ReplicationOrigin
	if uint32(concerned)>>rec.Rmgr&1 == 0 {
		return nil
	}
	if err := s.apply(ctx, rec, ended); err != nil {
		return fmt.Errorf("replay the %s record at %s: %w", rec.Rmgr, rec.LSN, err)
	}
	return nil
}

// Pass is Apply for records that change only pages or are plain ends of transactions, given
// the newest of their transactions.
func (s *State) Pass(ctx context.Context, newest wal.XID, ended []xact.Plain) error {
	s.pass(newest)
	for _, p := range ended {
		if err := s.end(ctx, p, 0); err != nil {
			return fmt.Errorf("replay the end of transaction %d: %w", p.XID, err)
		}
	}
	return nil
}

func (s *State) apply(ctx context.Context, rec *wal.Record, ended *xact.Outcome) error {
	switch rec.Rmgr {
	case wal.Transaction:
		return s.applyTransaction(ctx, rec, ended)
	case wal.Heap2:
		if isRewrite(rec) {
			return s.applyRewrite(ctx, rec)
		}
	case wal.XLOG:
		return s.applyXLOG(ctx, rec)
	case wal.CLOG:
		return s.applyCLOG(ctx, rec)
	case wal.MultiXact:
		return s.applyMultiXact(ctx, rec)
	case wal.CommitTs:
		return s.applyCommitTs(ctx, rec)
	case wal.ReplicationOrigin:
		return s.origins.apply(rec)
	}
	return nil
}

// Flush writes what a checkpoint or restartpoint with this redo pointer must
// leave on disk. The caller then syncs the FS, moves pg_control, and calls
// FinishCheckpoint.
func (s *State) Flush(ctx context.Context, redo wal.LSN) error {
	if err := s.store.Flush(ctx); err != nil {
		return err
	}
	// A server that finds a transaction's file passes over its PREPARE
	// record, origin and all. So the origins come before the files.
	if err := s.origins.flush(ctx); err != nil {
		return err
	}
	return s.prepared.flush(ctx, redo)
}

// FinishCheckpoint completes a Flush, once current is the checkpoint that a server would
// start from. Until then PostgreSQL 17 and 18 may refuse to start, if a
// transaction was prepared since the checkpoint before. A run that may write
// also calls it after Open, to finish for one that was killed at that moment.
// It is durable when it returns, and does not call beforeWrite.
func (s *State) FinishCheckpoint(ctx context.Context, current control.Checkpoint) error {
	return s.prepared.finishCheckpoint(ctx, current.NextXID)
}

// Shutdown returns the shutdown checkpoint that the server would write at
// this point of the replay, if the record began at the given position. The
// caller sets its timelines and time.
func (s *State) Shutdown(at wal.LSN) control.Checkpoint {
	final := s.counters
	for _, p := range s.prepared.open {
		final.pass(p.newest)
	}
	c := final.now
	// The server's recovery remembers a truncation of pg_xact in memory alone. The
	// server that starts from here has to be told, or it would look for removed files.
	c.OldestXID = s.store.OldestStatus(c.OldestXID)
	c.Redo, c.FullPageWrites, c.OldestActiveXID = at, s.fullPageWrites, 0
	if s.dir.Control.Version >= 17 {
		c.WALLevel = s.parameters.WALLevel
	}
	return c
}

// Parameters are the primary's settings as of the last record, for pg_control.
func (s *State) Parameters() control.Parameters { return s.parameters }

// FullPageWrites is the primary's full_page_writes as of the last record.
func (s *State) FullPageWrites() bool { return s.fullPageWrites }

var errInvalid = errors.New("the record holds a value that PostgreSQL never logs")
