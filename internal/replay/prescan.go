package replay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/datafiles"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// prescan is what the WAL holds, found by reading it and replaying nothing.
type prescan struct {
	cfg    *Config
	cursor *walcursor.Cursor

	forks       map[effect.ForkID]pageSet // nil unless pages are counted
	copiedBytes int64
	created     []string         // the paths of new tablespaces
	mentioned   map[wal.OID]bool // tablespaces that the WAL creates or drops
	mappedUntil wal.LSN
	effects     []effect.Effect
}

// pageSet holds a bit for each block, in words by block number / 64.
type pageSet map[page.Number]uint64

// readAhead reads the records that a replay would. The result holds what came
// before any error.
func readAhead(ctx context.Context, cfg *Config, countPages bool) (*prescan, error) {
	c, err := cfg.Start.NewCursor(0, nil)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	s := &prescan{cfg: cfg, cursor: c, mentioned: map[wal.OID]bool{}}
	if countPages {
		s.forks = map[effect.ForkID]pageSet{}
	}
	var estimate wal.LSN
	if cfg.Progress != nil {
		estimate = cfg.Handover.EstimateEnd(ctx, c.Log())
	}
	for report := wal.LSN(0); ; {
		rec, err := c.Next(ctx)
		if rec == nil {
			return s, err
		}
		if err := s.note(rec); err != nil {
			return s, fmt.Errorf("the record at %s: %w", rec.LSN, err)
		}
		if cfg.Progress != nil && c.End >= report {
			report = c.End + 1<<20
			cfg.Progress(Progress{LSN: c.End, EstimatedEnd: estimate, LastCommit: c.LastCommit})
		}
	}
}

func (s *prescan) note(rec *wal.Record) (err error) {
	for i := range rec.Blocks {
		if blk := &rec.Blocks[i]; s.forks != nil && effect.On(rec, blk) != effect.None && (s.cfg.Wants == nil || s.cfg.Wants(blk.Relation)) {
			id := effect.ForkOf(blk)
			if s.forks[id] == nil {
				s.forks[id] = pageSet{}
			}
			s.forks[id][blk.Number/64] |= 1 << (blk.Number % 64)
		}
	}
	s.effects, err = effect.AppendFiles(s.effects[:0], rec, &s.cursor.Outcome)
	for _, e := range s.effects {
		switch e.Kind {
		case effect.Drop:
			delete(s.forks, e.ForkID)
		case effect.CopyDatabase:
			files, _ := os.ReadDir(datafiles.DatabasePath(s.cfg.Handover.Dir.Data, e.From))
			for _, file := range files {
				if info, err := file.Info(); err == nil {
					s.copiedBytes += info.Size()
				}
			}
		case effect.DropDatabase:
			maps.DeleteFunc(s.forks, func(id effect.ForkID, _ pageSet) bool { return id.In(e.Relation) })
		case effect.CreateTablespace:
			if s.mentioned[e.Relation.Tablespace] = true; len(e.Data) > 0 {
				s.created = append(s.created, string(e.Data))
			}
			if _, moved := s.cfg.Spaces.Resolve(string(e.Data)); moved {
				s.mappedUntil = rec.End
			}
		case effect.DropTablespace:
			s.mentioned[e.Relation.Tablespace] = true
		}
	}
	return err
}

// MissingTablespaces returns an error for each tablespace that has no files or no
// link, unless it is one of those that the WAL creates or drops.
func MissingTablespaces(ctx context.Context, spaces *tablespace.Set, mentioned map[wal.OID]bool) error {
	var errs []error
	for _, t := range spaces.Hollow() {
		if !mentioned[t.OID] {
			errs = append(errs, fmt.Errorf("tablespace %d should be at %s, which has no %s: mount or restore it there, or name its place with --tablespace-mapping", t.OID, t.Path, spaces.VersionDirectory()))
		}
	}
	unlinked, err := spaces.Unlinked(ctx)
	for _, t := range unlinked {
		if !mentioned[t.OID] {
			errs = append(errs, fmt.Errorf("tablespace %q has lost its link pg_tblspc/%d, so its tables cannot be found: make it again with ln -s, to the directory that holds the tablespace's %s", t.Name, t.OID, spaces.VersionDirectory()))
		}
	}
	return errors.Join(err, failure.MissingData.Mark(errors.Join(errs...)))
}

// prescanTablespaces reads the WAL once beforehand if the tablespaces call for it,
// and returns the end of the last record that creates a mapped one. Until that is
// known, the server is kept from starting. A restore keeps it from that anyway.
func prescanTablespaces(ctx context.Context, cfg *Config) (wal.LSN, error) {
	spaces, dir := cfg.Spaces, cfg.Handover.Dir
	moves, guarded := spaces.Moves(), spaces.Guarded()
	if cfg.Base != nil || !moves && MissingTablespaces(ctx, spaces, nil) == nil {
		return 0, nil
	}
	if moves {
		if err := spaces.Guard(ctx); err != nil {
			return 0, err
		}
	}
	s, err := readAhead(ctx, cfg, false)
	if s == nil || ctx.Err() != nil {
		dir.NoteChange()
		return 0, err
	}
	// Replay meets any other error again, in its place.
	if err := MissingTablespaces(ctx, spaces, s.mentioned); err != nil {
		if !guarded {
			err = errors.Join(err, spaces.Unguard(ctx))
		}
		return 0, err
	}
	if moves {
		dir.NoteChange()
	}
	if _, broke := errors.AsType[*wal.DamageError](err); err != nil && !broke && moves {
		return 0, err // the server might read on where this run cannot
	}
	return s.mappedUntil, nil
}
