package recovery

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/wal"
)

func (j *job) openSources() error {
	if j.mode != signalled {
		return nil
	}
	_, memory := j.opt.shareMemory()
	opts := archive.Options{
		Follow: j.opt.Follow, Memory: memory, Jobs: j.opt.Jobs, Warn: j.opt.Warn,
		Fetches: j.opt.Fetches, RestartFile: j.restartFile,
	}
	opts.Provisional = j.opt.DryRun
	dir := j.opt.Archive
	if dir == "" && j.opt.Fetches == 0 {
		dir, opts.PlainOnly = archive.CopiedFrom(j.restoreCommand)
	}
	var remote archive.Source
	var err error
	switch {
	case dir != "":
		if remote, err = archive.OpenDir(j.engine, dir, j.control.SegmentSize, opts); err != nil {
			return err
		}
		if j.opt.Archive != "" && !j.opt.Promote {
			if err := archive.CheckRestoreCommand(dir); err != nil {
				j.warnf("%v", err)
			}
		}
		j.inPlace = &inPlaceSource{Source: remote}
		remote = j.inPlace
	case j.restoreCommand != "":
		if remote, err = archive.OpenCommand(j.restoreCommand, j.dir.Path, j.control.SegmentSize, opts); err != nil {
			return err
		}
	default:
		return nil
	}
	j.source = archive.Chain(remote, j.local)
	return nil
}

// restartFile names the oldest segment that recovery may need again.
func (j *job) restartFile() string {
	return j.control.SegmentSize.Name(j.current.Timeline, j.current.Redo)
}

// localSource is pg_wal. Like the server it reads a file that is cut short as
// far as it goes; the reader reports the cut.
type localSource struct{ archive.Source }

func (s localSource) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	segment, err := s.Source.Open(ctx, tli, start)
	if bad, ok := errors.AsType[*archive.FileError](err); ok {
		return wal.Segment{Path: bad.Path}, nil
	}
	return segment, err
}

// inPlaceSource is an archive that remembers which of its files have been read.
// Whoever writes them may not have synced them yet.
type inPlaceSource struct {
	archive.Source
	unsynced []string
}

func (s *inPlaceSource) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	segment, err := s.Source.Open(ctx, tli, start)
	if n := len(s.unsynced); err == nil && (n == 0 || s.unsynced[n-1] != segment.Path) {
		s.unsynced = append(s.unsynced, segment.Path)
	}
	return segment, err
}

// syncArchive makes the WAL that has been read from an archive durable.
func (j *job) syncArchive(ctx context.Context) error {
	s := j.inPlace
	if s == nil || len(s.unsynced) == 0 {
		return nil
	}
	last := s.unsynced[len(s.unsynced)-1] // it may still be growing
	err := j.syncFiles(ctx, append(s.unsynced, filepath.Dir(last)))
	if s.unsynced = []string{last}; errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOTSUP) {
		return nil // a read-only or remote archive has nothing to sync
	}
	return err
}
