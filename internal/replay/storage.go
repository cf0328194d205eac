package replay

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/failure"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slots"
	"github.com/pgahead/pgahead/internal/redo/storage"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/wal"
)

// storageChanges replays the records that create, copy and remove files and directories.
type storageChanges struct {
	cfg    *Config
	cursor *walcursor.Cursor
	pages  *pagestore.Store
	dir    *handover.Dir

	copies      []databaseCopy // since the current checkpoint
	mappedUntil wal.LSN        // the end of the last creation of a mapped tablespace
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

func (s *storageChanges) dropRelations(ctx context.Context, dropped []wal.Relation) error {
	for _, rel := range dropped {
		if err := s.checkCopySource(rel, false); err != nil {
			return err
		}
		if err := s.pages.Drop(ctx, rel); err != nil {
			return err
		}
	}
	return nil
}

// apply replays a Storage, Database or Tablespace record.
func (s *storageChanges) apply(ctx context.Context, rec *wal.Record) error {
	change, err := storage.Decode(rec)
	switch c := change.(type) {
	case storage.CreateFork:
		if err = s.checkCopySource(c.Relation, false); err == nil {
			err = s.pages.Create(ctx, c.Relation, c.Fork)
		}
	case storage.Truncate:
		if err = s.checkCopySource(c.Relation, false); err == nil {
			err = s.pages.Truncate(ctx, c)
		}
	case storage.CreateDatabase:
		err = s.createDatabase(ctx, c)
	case storage.CopyDatabase:
		err = s.copyDatabase(ctx, c)
	case storage.DropDatabase:
		err = s.dropDatabase(ctx, c)
	case storage.CreateTablespace:
		err = s.createTablespace(ctx, c)
	case storage.DropTablespace:
		err = s.dropTablespace(ctx, c)
	}
	if err != nil {
		return fmt.Errorf("the record at %s: %w", rec.LSN, err)
	}
	return nil
}

func databasePath(dir *datadir.Dir, tablespace, database wal.OID) string {
	return dir.Join(dir.DatabasePath(tablespace, database))
}

func (s *storageChanges) createDatabase(ctx context.Context, c storage.CreateDatabase) error {
	if err := s.cfg.Handover.BeforeWrite(ctx, s.cursor); err != nil {
		return err
	}
	path := databasePath(s.dir.Data, c.Tablespace, c.Database)
	if err := s.dir.FS.MkdirAll(path); err != nil {
		return err
	}
	return s.dir.FS.Stage(ctx, filepath.Join(path, "PG_VERSION"), fmt.Appendf(nil, "%d\n", s.dir.Control.Version))
}

// databaseCopy is a replayed CREATE DATABASE ... FILE_COPY. Replaying it again
// copies the source as it is by then, so the source must not change until a
// restartpoint has passed the record. The primary checkpoints right after it.
type databaseCopy struct {
	storage.CopyDatabase
	end wal.LSN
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
		if c.FromTablespace == rel.Tablespace && c.FromDatabase == rel.Database && (drop || c.end <= s.cursor.Latest.Redo) {
			return failure.Unsupported.Errorf("at %s the WAL changes database %d, which was copied before %s, and no restartpoint can be made in between; an interruption would spoil the copy. Start the server to replay this in one go",
				s.cursor.Last, rel.Database, c.end)
		}
	}
	return nil
}

func (s *storageChanges) copyDatabase(ctx context.Context, c storage.CopyDatabase) error {
	from, to := databasePath(s.dir.Data, c.FromTablespace, c.FromDatabase), databasePath(s.dir.Data, c.Tablespace, c.Database)
	if err := s.checkCopySource(wal.Relation{Tablespace: c.Tablespace, Database: c.Database}, true); err != nil {
		return err
	}
	if err := s.pages.DiscardDatabase(ctx, c.Tablespace, c.Database); err != nil {
		return err
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	files, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		// A backup may lack a source that was dropped while it ran.
		if copied, _ := os.ReadDir(to); s.cursor.Pending.BackupStart == 0 || len(copied) > 0 {
			return failure.MissingData.Errorf("it copies %s, which is gone; the server would replace %s with an empty directory", from, to)
		}
		err = s.dir.FS.MkdirAll(from)
	}
	if err != nil {
		return err
	}
	if err := s.dir.FS.RemoveAll(to); err != nil {
		return err
	}
	if err := s.dir.FS.MkdirAll(to); err != nil {
		return err
	}
	s.copies = append(s.copies, databaseCopy{c, s.cursor.End})
	var copiers errgroup.Group
	copiers.SetLimit(2)
	for _, file := range files {
		if file.Type().IsRegular() && !datadir.IsTransient(file.Name()) {
			copiers.Go(func() error {
				return s.dir.FS.CopyFile(ctx, filepath.Join(from, file.Name()), filepath.Join(to, file.Name()))
			})
		}
	}
	return copiers.Wait()
}

func (s *storageChanges) dropDatabase(ctx context.Context, c storage.DropDatabase) error {
	all, err := slots.Read(s.dir.Data.Path)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(all, func(slot slots.Slot) bool { return slot.Database == c.Database }); i >= 0 {
		return failure.Unsupported.Errorf("it drops database %d and with it the replication slot %q, which is the server's to do: start the server to finish", c.Database, all[i].Name)
	}
	for _, space := range c.Tablespaces {
		if err := s.checkCopySource(wal.Relation{Tablespace: space, Database: c.Database}, true); err != nil {
			return err
		}
	}
	if err := s.cfg.Handover.BeforeWrite(ctx, s.cursor); err != nil {
		return err
	}
	for _, space := range c.Tablespaces {
		if err := s.pages.DiscardDatabase(ctx, space, c.Database); err != nil {
			return err
		}
		if err := s.dir.FS.RemoveAll(databasePath(s.dir.Data, space, c.Database)); err != nil {
			return err
		}
	}
	return nil
}

func (s *storageChanges) createTablespace(ctx context.Context, c storage.CreateTablespace) error {
	if _, moved := s.cfg.Spaces.Resolve(c.Path); moved && s.cursor.End > s.mappedUntil {
		// It was not in the WAL when the run began.
		s.mappedUntil = s.cursor.End
		s.dir.NoteChange()
		if err := s.cfg.Spaces.Guard(ctx); err != nil {
			return err
		}
	}
	if c.Path != "" {
		if err := s.cfg.Spaces.CheckNew(c.Path); err != nil {
			return err
		}
	}
	if err := s.cfg.Handover.BeforeWrite(ctx, s.cursor); err != nil {
		return err
	}
	return s.cfg.Spaces.Create(ctx, c.Tablespace, c.Path)
}

func (s *storageChanges) dropTablespace(ctx context.Context, c storage.DropTablespace) error {
	if err := s.flush(ctx); err != nil {
		return err
	}
	gone, err := s.cfg.Spaces.Drop(ctx, c.Tablespace)
	if err == nil && !gone {
		s.cfg.Warn(fmt.Sprintf("the dropped tablespace %d still holds files, so its directories stay", c.Tablespace))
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

// flush brings the files up to the current record, which is about to change them.
func (s *storageChanges) flush(ctx context.Context) error {
	if err := s.cfg.Handover.BeforeWrite(ctx, s.cursor); err != nil {
		return err
	}
	return s.pages.Flush(ctx)
}
