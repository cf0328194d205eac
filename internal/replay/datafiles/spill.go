package datafiles

import (
	"context"
	"os"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/machine"
)

// Spill is a pagestore.Spill in a directory's file system. Its file has no name, so
// that a kill gives the space back.
type Spill struct {
	Engine *aio.Engine
	Data   *datadir.Dir

	mu   sync.Mutex
	file *aio.File
}

// Fits allows a quarter of the free space, since the relations may grow too.
func (s *Spill) Fits(used, more int64) bool {
	free, err := machine.FreeSpace(s.Data.Path)
	return err == nil && used+more <= (free+used)/4
}

func (s *Spill) open() (_ *aio.File, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		path := s.Data.Join(datadir.TempPrefix + ".pgahead")
		if s.file, err = s.Engine.Open(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600); err == nil {
			err = os.Remove(path)
		}
	}
	return s.file, err
}

func (s *Spill) WriteAt(ctx context.Context, p []byte, offset int64) error {
	file, err := s.open()
	if err == nil {
		_, err = file.WriteAt(ctx, p, offset)
	}
	return err
}

func (s *Spill) ReadAt(ctx context.Context, p []byte, offset int64) error {
	file, err := s.open()
	if err == nil {
		_, err = file.ReadAt(ctx, p, offset)
	}
	return err
}

func (s *Spill) Empty() error {
	if s.file == nil {
		return nil
	}
	defer func() { s.file = nil }()
	return s.file.Close()
}
