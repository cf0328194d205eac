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
	Streamed bool // each walk reads all of it
	Temp     Temp // may be nil
}

// Temp is the temporary files that a source keeps.
type Temp interface {
	TempBytes() int64
	Close() error
}

// Tablespaces implements repo.Backup.
func (b *Backup) Tablespaces() []backup.Tablespace { return b.Spaces }

// Seekable implements repo.Backup.
func (b *Backup) Seekable() bool { return !b.Streamed }

// Walk implements repo.Backup.
func (b *Backup) Walk(ctx context.Context, v repo.Visitor) error { return Walk(ctx, b.Files, v) }

// TempBytes is how much space the backup's temporary files take.
func (b *Backup) TempBytes() int64 {
	if b.Temp == nil {
		return 0
	}
	return b.Temp.TempBytes()
}

// Close implements repo.Backup.
func (b *Backup) Close() error {
	if b.Temp == nil {
		return nil
	}
	return b.Temp.Close()
}
