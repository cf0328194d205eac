package replay

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/slots"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// storageChanges replays the records that create, copy and remove files and directories.
type storageChanges struct {
	cfg    *Config
	cursor *walcursor.Cursor
	pages  *pagestore.Store
	dir    *handover.Dir

	effects     []effect.Effect // of the current record
	copies      []databaseCopy  // since the current checkpoint
	mappedUntil wal.LSN         // the end of the last creation of a mapped tablespace
}

// waitsFor reports whether a restartpoint at redo would free a copy's source, or
// let the server start.
func (s *storageChanges) waitsFor(redo wal.LSN) bool {
	return len(s.copies) > 0 && s.copies[0].end <= redo || s.cfg.Spaces.Guarded() && s.mappedUntil <= redo
}

// restarted follows a restartpoint.
func (s *storageChanges) restarted(ctx context.Context) error {
	for len(s.copies) > 0 && s.copies[0].end <= s.cfg.Handover.Current.Redo {
		s.copies = s.copies[1:]
	}
	return s.liftGuard(ctx)
}

// apply replays a record's changes to files, or none if one of them may not be made.
func (s *storageChanges) apply(ctx context.Context, rec *wal.Record) (err error) {
	s.effects, err = effect.AppendFiles(s.effects[:0], rec, &s.cursor.Outcome)
	for i := 0; i < len(s.effects) && err == nil; i++ {
		err = s.check(s.effects[i])
	}
	for i := 0; i < len(s.effects) && err == nil; i++ {
		err = s.change(ctx, s.effects[i])
	}
	if err != nil {
		return fmt.Errorf("the record at %s: %w", rec.LSN, err)
	}
	return nil
}

func (s *storageChanges) check(e effect.Effect) error {
	switch e.Kind {
	case effect.Create, effect.Truncate, effect.Drop, effect.CopyDatabase:
		return s.checkCopySource(e.Relation, e.Kind == effect.CopyDatabase)
	case effect.DropDatabase:
		all, err := slots.Read(s.dir.Data.Path)
		if i := slices.IndexFunc(all, func(slot slots.Slot) bool { return slot.Database == e.Relation.Database }); i >= 0 && err == nil && !s.cfg.Handover.TendsSlots() {
			return failure.Unsupported.Errorf("it drops database %d and with it the replication slot %q, which is the server's to do: start the server to finish", e.Relation.Database, all[i].Name)
		}
		return cmp.Or(err, s.checkCopySource(e.Relation, true))
	}
	return nil
}

func (s *storageChanges) change(ctx context.Context, e effect.Effect) error {
	switch e.Kind {
	case effect.CreateTablespace:
		return s.createTablespace(ctx, e.Relation.Tablespace, string(e.Data))
	case effect.DropTablespace:
		return s.dropTablespace(ctx, e.Relation.Tablespace)
	case effect.CopyDatabase:
		if !s.cfg.Scratch {
			s.copies = append(s.copies, databaseCopy{e.From, s.cursor.End})
		}
	}
	return s.pages.Change(ctx, e)
}

// databaseCopy is a replayed CREATE DATABASE ... FILE_COPY. Replaying it again
// copies the source as it is by then, so the source must not change until a
// restartpoint has passed the record. The primary checkpoints right after it.
type databaseCopy struct {
	from wal.Relation
	end  wal.LSN
}

func (s *storageChanges) checkCopySources(rec *wal.Record) error {
	for i := range rec.Blocks {
		if err := s.checkCopySource(rec.Blocks[i].Relation, false); err != nil {
			return err
		}
	}
	return nil
}

// checkCopySource stops a change to a database that a repeated replay would
// copy. Until the primary's next checkpoint only hints can change there.
func (s *storageChanges) checkCopySource(rel wal.Relation, drop bool) error {
	for _, c := range s.copies {
		if c.from.Tablespace == rel.Tablespace && c.from.Database == rel.Database && (drop || c.end <= s.cursor.Latest.Redo) {
			return failure.Unsupported.Errorf("at %s the WAL changes database %d, which was copied before %s, and no restartpoint can be made in between; an interruption would spoil the copy. Start the server to replay this in one go",
				s.cursor.Last, rel.Database, c.end)
		}
	}
	return nil
}

func (s *storageChanges) createTablespace(ctx context.Context, id wal.OID, path string) error {
	if s.cfg.Scratch {
		return s.cfg.Spaces.Create(ctx, id, "")
	}
	if _, moved := s.cfg.Spaces.Resolve(path); moved && s.cursor.End > s.mappedUntil {
		// It was not in the WAL when the run began.
		s.mappedUntil = s.cursor.End
		s.dir.NoteChange()
		if err := s.cfg.Spaces.Guard(ctx); err != nil {
			return err
		}
	}
	if path != "" {
		if err := s.cfg.Spaces.CheckNew(path); err != nil {
			return failure.ForeignTablespace.Mark(err)
		}
	}
	if place, _ := s.cfg.Spaces.Resolve(path); path != "" && s.cfg.Base != nil {
		if err := s.cfg.Base.Claim(ctx, place); err != nil {
			return err
		}
	}
	if err := s.cfg.beforeWrite(ctx, s.cursor); err != nil {
		return err
	}
	return s.cfg.Spaces.Create(ctx, id, path)
}

func (s *storageChanges) dropTablespace(ctx context.Context, id wal.OID) error {
	if err := s.cfg.beforeWrite(ctx, s.cursor); err != nil {
		return err
	}
	if err := s.pages.Flush(ctx); err != nil {
		return err
	}
	gone, err := s.cfg.Spaces.Drop(ctx, id)
	if err == nil && !gone {
		s.cfg.Warn(fmt.Sprintf("the dropped tablespace %d still holds files, so its directories stay", id))
	}
	return err
}

// liftGuard lets the server start once it would replay no mapped creation.
func (s *storageChanges) liftGuard(ctx context.Context) error {
	if s.mappedUntil > s.cfg.Handover.Current.Redo {
		return nil
	}
	return s.cfg.Spaces.Unguard(ctx)
}
