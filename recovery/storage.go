package recovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/storage"
	"github.com/pgahead/pgahead/wal"
)

func (r *replayer) dropRelations(ctx context.Context, dropped []wal.Relation) error {
	for _, rel := range dropped {
		if err := r.checkCopySource(rel, false); err != nil {
			return err
		}
		if err := r.window.Drop(ctx, rel); err != nil {
			return err
		}
	}
	return nil
}

// changeStorage replays a Storage, Database or Tablespace record.
func (r *replayer) changeStorage(ctx context.Context, rec *wal.Record) error {
	change, err := storage.Decode(rec)
	switch c := change.(type) {
	case storage.CreateFork:
		if err = r.checkCopySource(c.Relation, false); err == nil {
			err = r.window.Create(ctx, c.Relation, c.Fork)
		}
	case storage.Truncate:
		if err = r.checkCopySource(c.Relation, false); err == nil {
			err = r.window.Truncate(ctx, c)
		}
	case storage.CreateDatabase:
		err = r.createDatabase(ctx, c)
	case storage.CopyDatabase:
		err = r.copyDatabase(ctx, c)
	case storage.DropDatabase:
		err = r.dropDatabase(ctx, c)
	case storage.CreateTablespace:
		err = r.createTablespace(ctx, c)
	case storage.DropTablespace:
		err = r.dropTablespace(ctx, c)
	}
	if err != nil {
		return fmt.Errorf("the record at %s: %w", rec.LSN, err)
	}
	return nil
}

func (j *job) databasePath(tablespace, database wal.OID) string {
	return j.dir.Join(j.dir.DatabasePath(tablespace, database))
}

func (r *replayer) createDatabase(ctx context.Context, c storage.CreateDatabase) error {
	if err := r.beforeWrite(ctx); err != nil {
		return err
	}
	path := r.databasePath(c.Tablespace, c.Database)
	if err := r.fs.MkdirAll(path); err != nil {
		return err
	}
	return r.fs.Stage(ctx, filepath.Join(path, "PG_VERSION"), fmt.Appendf(nil, "%d\n", r.control.Version))
}

// databaseCopy is a replayed CREATE DATABASE ... FILE_COPY. Replaying it again
// copies the source as it is by then, so the source must not change until a
// restartpoint has passed the record. The primary checkpoints right after it.
type databaseCopy struct {
	storage.CopyDatabase
	end wal.LSN
}

func (r *replayer) checkCopySources(rec *wal.Record) error {
	for i := range rec.Blocks {
		if err := r.checkCopySource(rec.Blocks[i].Relation, false); err != nil {
			return err
		}
	}
	return nil
}

// checkCopySource stops a change to a database that a repeated replay would
// copy. Until the primary's next checkpoint only hints can change there.
func (r *replayer) checkCopySource(rel wal.Relation, drop bool) error {
	for _, c := range r.copies {
		if c.FromTablespace == rel.Tablespace && c.FromDatabase == rel.Database && (drop || c.end <= r.newest.Redo) {
			return fmt.Errorf("at %s the WAL changes database %d, which was copied before %s, and no restartpoint can be made in between; an interruption would spoil the copy. Start the server to replay this in one go",
				r.last, rel.Database, c.end)
		}
	}
	return nil
}

func (r *replayer) copyDatabase(ctx context.Context, c storage.CopyDatabase) error {
	from, to := r.databasePath(c.FromTablespace, c.FromDatabase), r.databasePath(c.Tablespace, c.Database)
	if err := r.checkCopySource(wal.Relation{Tablespace: c.Tablespace, Database: c.Database}, true); err != nil {
		return err
	}
	if err := r.window.DiscardDatabase(ctx, c.Tablespace, c.Database); err != nil {
		return err
	}
	if err := r.flush(ctx); err != nil {
		return err
	}
	files, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) {
		// A backup may lack a source that was dropped while it ran.
		if copied, _ := os.ReadDir(to); r.pending.backupStart == 0 || len(copied) > 0 {
			return fmt.Errorf("it copies %s, which is gone; the server would replace %s with an empty directory", from, to)
		}
		err = r.fs.MkdirAll(from)
	}
	if err != nil {
		return err
	}
	if err := r.fs.RemoveAll(to); err != nil {
		return err
	}
	if err := r.fs.MkdirAll(to); err != nil {
		return err
	}
	r.copies = append(r.copies, databaseCopy{c, r.end})
	var copiers errgroup.Group
	copiers.SetLimit(2)
	for _, file := range files {
		if file.Type().IsRegular() && !datadir.IsTransient(file.Name()) {
			copiers.Go(func() error {
				return r.fs.CopyFile(ctx, filepath.Join(from, file.Name()), filepath.Join(to, file.Name()))
			})
		}
	}
	return copiers.Wait()
}

func (r *replayer) dropDatabase(ctx context.Context, c storage.DropDatabase) error {
	slots, err := r.logicalSlots()
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(slots, func(s slot) bool { return s.database == c.Database }); i >= 0 {
		return fmt.Errorf("it drops database %d and with it the replication slot %q, which is the server's to do: start the server to finish", c.Database, slots[i].name)
	}
	for _, space := range c.Tablespaces {
		if err := r.checkCopySource(wal.Relation{Tablespace: space, Database: c.Database}, true); err != nil {
			return err
		}
	}
	if err := r.beforeWrite(ctx); err != nil {
		return err
	}
	for _, space := range c.Tablespaces {
		if err := r.window.DiscardDatabase(ctx, space, c.Database); err != nil {
			return err
		}
		if err := r.fs.RemoveAll(r.databasePath(space, c.Database)); err != nil {
			return err
		}
	}
	return nil
}

func (r *replayer) createTablespace(ctx context.Context, c storage.CreateTablespace) error {
	if _, moved := r.spaces.Resolve(c.Path); moved && r.end > r.mappedUntil {
		// It was not in the WAL when the run began.
		r.mappedUntil = r.end
		r.noteChange()
		if err := r.spaces.Guard(ctx); err != nil {
			return err
		}
	}
	if c.Path != "" {
		if err := r.spaces.CheckNew(c.Path); err != nil {
			return err
		}
	}
	if err := r.beforeWrite(ctx); err != nil {
		return err
	}
	return r.spaces.Create(ctx, c.Tablespace, c.Path)
}

func (r *replayer) dropTablespace(ctx context.Context, c storage.DropTablespace) error {
	if err := r.flush(ctx); err != nil {
		return err
	}
	gone, err := r.spaces.Drop(ctx, c.Tablespace)
	if err == nil && !gone {
		r.warnf("the dropped tablespace %d still holds files, so its directories stay", c.Tablespace)
	}
	return err
}

// liftGuard lets the server start once it would replay no mapped creation.
func (r *replayer) liftGuard(ctx context.Context) error {
	if r.mappedUntil > r.current.Redo {
		return nil
	}
	return r.spaces.Unguard(ctx)
}

// flush brings the files up to the current record, which is about to change them.
func (r *replayer) flush(ctx context.Context) error {
	if err := r.beforeWrite(ctx); err != nil {
		return err
	}
	return r.window.Flush(ctx)
}
