package clusterstate

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// maxHeldBytes bounds the state of prepared transactions kept in memory.
const maxHeldBytes = 2 << 20

// preparedSet is the transactions that are prepared and have not ended. Each
// that began before a checkpoint's redo pointer needs a file in pg_twophase,
// since replay from there will not meet its record.
type preparedSet struct {
	files
	open     map[wal.XID]prepared
	horizon  uint64   // the next xid of the checkpoint that a server would start from
	held     int      // the capacity of every state in open
	spare    [][]byte // from ended transactions, to be used again
	obsolete []string // files for flush to remove
}

// prepared is one transaction. Its state is in memory, or else in a file that
// is staged (the server ignores it) or published.
type prepared struct {
	newest    wal.XID // of it and its subtransactions
	end       wal.LSN // of its record
	state     []byte
	file      string
	published bool
}

func (s *preparedSet) directory() string { return s.dir.Join("pg_twophase") }

// path names a transaction's file, which from PostgreSQL 17 takes the epoch.
func (s *preparedSet) path(full uint64) string {
	if s.dir.Control.Version >= 17 {
		return filepath.Join(s.directory(), fmt.Sprintf("%016X", full))
	}
	return filepath.Join(s.directory(), fmt.Sprintf("%08X", uint32(full)))
}

// pathAtHorizon is where a server that starts from the current checkpoint looks
// for a transaction's file: see publish.
func (s *preparedSet) pathAtHorizon(xid wal.XID) string {
	if s.dir.Control.Version >= 19 {
		return s.path(s.horizon + uint64(int32(xid-wal.XID(s.horizon))))
	}
	return s.path(fullXID(xid, s.horizon))
}

// load takes up the files of open transactions. Any other is left from a
// checkpoint that did not finish, and WAL will bring it back if it is wanted.
func (s *preparedSet) load(ctx context.Context, isOpen func(context.Context, wal.XID) (bool, error)) error {
	s.open = map[wal.XID]prepared{}
	entries, err := s.fs.List(s.directory())
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(s.directory(), entry)
		name, _, staged := strings.Cut(entry, stagedMark)
		full, err := strconv.ParseUint(name, 16, 64)
		if staged && err == nil {
			s.obsolete = append(s.obsolete, path)
		}
		if err != nil || s.path(full) != path {
			continue
		}
		open, err := isOpen(ctx, wal.XID(full))
		if err == nil && open {
			err = s.loadFile(ctx, path, wal.XID(full))
		} else {
			s.obsolete = append(s.obsolete, path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *preparedSet) loadFile(ctx context.Context, path string, xid wal.XID) error {
	data, err := s.fs.ReadFile(ctx, path)
	if err != nil {
		return err
	}
	state, ok := checksum.Unseal(data)
	p, err := xact.DecodePrepared(state)
	if !ok || err != nil || p.XID != xid {
		return fmt.Errorf("%s, the state of prepared transaction %d, is damaged, and PostgreSQL would not start either; restore it from a backup", path, xid)
	}
	s.open[xid] = prepared{newest: p.Newest, file: path, published: true}
	s.fs.Touch(path)
	return nil
}

func (s *preparedSet) add(ctx context.Context, decoded xact.Prepared, rec *wal.Record) error {
	if _, ok := s.open[decoded.XID]; ok {
		return nil // its file outlived a checkpoint that did not finish
	}
	p := prepared{newest: decoded.Newest, end: rec.End}
	if s.held+len(rec.Data) > maxHeldBytes {
		s.open[decoded.XID] = p
		if err := s.beforeWrite(ctx); err != nil {
			return err
		}
		return s.stage(ctx, decoded.XID, rec.Data)
	}
	if n := len(s.spare); n > 0 {
		p.state, s.spare = s.spare[n-1], s.spare[:n-1]
	}
	p.state = append(p.state[:0], rec.Data...)
	s.held += cap(p.state)
	s.open[decoded.XID] = p
	return nil
}

func (s *preparedSet) finish(xid wal.XID) {
	p := s.open[xid]
	delete(s.open, xid)
	s.release(p.state)
	if p.file != "" {
		s.obsolete = append(s.obsolete, p.file)
	}
}

func (s *preparedSet) release(state []byte) {
	const maxSpare, maxSpareBytes = 64, 8 << 10
	s.held -= cap(state)
	if state != nil && len(s.spare) < maxSpare && cap(state) <= maxSpareBytes {
		s.spare = append(s.spare, state)
	}
}

const stagedMark = ".pgahead"

// stage moves a transaction's state from memory to a file.
func (s *preparedSet) stage(ctx context.Context, xid wal.XID, state []byte) error {
	p := s.open[xid]
	p.file = filepath.Join(s.directory(), fmt.Sprintf("%08X%s%s", uint32(xid), stagedMark, durable.TempSuffix))
	s.obsolete = slices.DeleteFunc(s.obsolete, func(path string) bool { return path == p.file })
	if err := s.fs.Stage(ctx, p.file, state, checksum.SealOf(state)); err != nil {
		return err
	}
	s.release(p.state)
	p.state = nil
	s.open[xid] = p
	return nil
}

func (s *preparedSet) flush(ctx context.Context, redo wal.LSN) error {
	var due []wal.XID
	for xid, p := range s.open {
		if !p.published && p.end <= redo {
			due = append(due, xid)
		}
	}
	if len(due) == 0 && len(s.obsolete) == 0 {
		return nil
	}
	if err := s.beforeWrite(ctx); err != nil {
		return err
	}
	for _, path := range s.obsolete {
		if err := s.fs.Remove(path); err != nil {
			return err
		}
	}
	s.obsolete = nil
	for _, xid := range due {
		if s.open[xid].file == "" {
			if err := s.stage(ctx, xid, s.open[xid].state); err != nil {
				return err
			}
		}
	}
	return s.publish(ctx, due)
}

// publish gives staged files names that the server reads. It looks each up in
// pg_xact and fails if the page is not there, so all else is synced first.
//
// Until pg_control moves, a server would start from the old checkpoint, and
// must remove the file of any transaction newer than that. PostgreSQL 17 and
// 18 look for such a file one epoch too early. Under its right name it would
// survive, make them pass over the PREPARE record, and leave them running
// without the transaction. So the file bears the name that the old checkpoint
// gives it until finishCheckpoint. In between, a server that starts from the new
// checkpoint misses the file and refuses to go on.
func (s *preparedSet) publish(ctx context.Context, staged []wal.XID) error {
	if len(staged) == 0 {
		return nil
	}
	if err := s.fs.Sync(ctx); err != nil {
		return err
	}
	return s.rename(staged)
}

func (s *preparedSet) rename(xids []wal.XID) error {
	for _, xid := range xids {
		p, path := s.open[xid], s.pathAtHorizon(xid)
		if err := s.fs.Move(p.file, path); err != nil {
			return err
		}
		p.file, p.published = path, true
		s.open[xid] = p
	}
	return nil
}

func (s *preparedSet) finishCheckpoint(ctx context.Context, nextXID uint64) error {
	s.horizon = nextXID
	var misnamed []wal.XID
	for xid, p := range s.open {
		if p.published && p.file != s.pathAtHorizon(xid) {
			misnamed = append(misnamed, xid)
		}
	}
	if len(misnamed) == 0 {
		return nil
	}
	s.fs.Touch(s.dir.ControlFile()) // a killed run may have written it and no more
	if err := s.publish(ctx, misnamed); err != nil {
		return err
	}
	return s.fs.Sync(ctx)
}
