package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/pgahead/pgahead/internal/redo/rmgr"
	"github.com/pgahead/pgahead/internal/redo/storage"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// survey is what a course holds, found by reading it and replaying nothing.
type survey struct {
	*course
	forks       map[forkID]pageSet // nil unless pages are counted
	copiedBytes int64
	created     []storage.CreateTablespace
	mentioned   map[wal.OID]bool // tablespaces that the WAL creates or drops
	mappedUntil wal.LSN
}

type forkID struct {
	relation wal.Relation
	fork     wal.Fork
}

// pageSet holds a bit for each block, in words by block number / 64.
type pageSet map[page.Number]uint64

// takeSurvey reads the course. The survey holds what came before any error.
func (j *job) takeSurvey(ctx context.Context, countPages bool) (*survey, error) {
	c, err := j.newCourse(0)
	if err != nil {
		return nil, err
	}
	defer c.reader.Close()
	s := &survey{course: c, mentioned: map[wal.OID]bool{}}
	if countPages {
		s.forks = map[forkID]pageSet{}
	}
	estimate := j.estimateEnd(ctx)
	for report := wal.LSN(0); ; {
		rec, err := c.next(ctx)
		if rec == nil {
			return s, err
		}
		if err := s.note(rec); err != nil {
			return s, fmt.Errorf("the record at %s: %w", rec.LSN, err)
		}
		if j.opt.Progress != nil && c.end >= report {
			report = c.end + 1<<20
			j.opt.Progress(Progress{StartLSN: j.result.StartLSN, LSN: c.end, EndLSN: estimate, LastCommit: c.lastCommit})
		}
	}
}

func (s *survey) note(rec *wal.Record) error {
	for i := range rec.Blocks {
		if blk := &rec.Blocks[i]; s.forks != nil && rmgr.Reads(rec, blk) {
			id := forkID{blk.Relation, blk.Fork}
			if s.forks[id] == nil {
				s.forks[id] = pageSet{}
			}
			s.forks[id][blk.Number/64] |= 1 << (blk.Number % 64)
		}
	}
	if xact.Ends(rec) {
		for _, rel := range s.outcome.Dropped {
			for fork := wal.MainFork; fork <= wal.InitFork; fork++ {
				delete(s.forks, forkID{rel, fork})
			}
		}
	}
	if rec.Rmgr != wal.Database && rec.Rmgr != wal.Tablespace {
		return nil
	}
	change, err := storage.Decode(rec)
	switch c := change.(type) {
	case storage.CopyDatabase:
		files, _ := os.ReadDir(s.databasePath(c.FromTablespace, c.FromDatabase))
		for _, file := range files {
			if info, err := file.Info(); err == nil {
				s.copiedBytes += info.Size()
			}
		}
	case storage.DropDatabase:
		maps.DeleteFunc(s.forks, func(id forkID, _ pageSet) bool {
			return id.relation.Database == c.Database && slices.Contains(c.Tablespaces, id.relation.Tablespace)
		})
	case storage.CreateTablespace:
		if s.mentioned[c.Tablespace] = true; c.Path != "" {
			s.created = append(s.created, c)
		}
		if _, moved := s.spaces.Resolve(c.Path); moved {
			s.mappedUntil = rec.End
		}
	case storage.DropTablespace:
		s.mentioned[c.Tablespace] = true
	}
	return err
}

// hollowTablespace refuses a tablespace that has no files, unless the WAL
// creates or drops it.
func (s *survey) hollowTablespace() error {
	for _, t := range s.spaces.Hollow() {
		if !s.mentioned[t.OID] {
			return fmt.Errorf("tablespace %d should be at %s, which has no %s: mount or restore it there, or name its place with --tablespace-mapping", t.OID, t.Path, s.dir.VersionDirectory())
		}
	}
	return nil
}

// surveyTablespaces reads the WAL once beforehand if the tablespaces call for it,
// and returns the end of the last record that creates a mapped one. Until that is
// known, the server is kept from starting.
func (j *job) surveyTablespaces(ctx context.Context) (wal.LSN, error) {
	moves, guarded := j.spaces.Moves(), j.spaces.Guarded()
	if !moves && len(j.spaces.Hollow()) == 0 {
		return 0, nil
	}
	if moves {
		if err := j.spaces.Guard(ctx); err != nil {
			return 0, err
		}
	}
	s, err := j.takeSurvey(ctx, false)
	if s == nil || ctx.Err() != nil {
		j.noteChange()
		return 0, err
	}
	// Replay meets any other error again, in its place.
	if err := s.hollowTablespace(); err != nil {
		if !guarded {
			err = errors.Join(err, j.spaces.Unguard(ctx))
		}
		return 0, err
	}
	j.changed = j.changed || moves
	if _, broke := errors.AsType[*wal.DamageError](err); err != nil && !broke && moves {
		return 0, err // the server might read on where this run cannot
	}
	return s.mappedUntil, nil
}
