package fileset

import (
	"context"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/repo"
)

// Backup is a source as a repo.Backup.
type Backup struct {
	Files    Source
	Spaces   []backup.Tablespace
	Streamed bool         // each walk reads all of it
	Release  func() error // may be nil
}

// Tablespaces implements repo.Backup.
func (b *Backup) Tablespaces() []backup.Tablespace { return b.Spaces }

// Seekable implements repo.Backup.
func (b *Backup) Seekable() bool { return !b.Streamed }

// Walk implements repo.Backup.
func (b *Backup) Walk(ctx context.Context, v repo.Visitor) error { return Walk(ctx, b.Files, v) }

// Close implements repo.Backup.
func (b *Backup) Close() error {
	if b.Release == nil {
		return nil
	}
	return b.Release()
}
