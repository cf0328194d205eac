package walstream

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/wal"
)

// Forget drops the segments before a position, if the slot holds them. Nothing
// may read them again.
func (s *Stream) Forget(before wal.LSN) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seg := range s.spool.segments {
		if s.endOf(seg) <= before && seg != s.spool.last && (seg.spared || !seg.opened || seg.kept == seg.filled) {
			if seg.spared {
				s.forgotten = max(s.forgotten, s.endOf(seg))
			}
			s.spool.release(seg)
		}
	}
}

// Relies returns the slot's name if it alone holds WAL after redo that Keep was asked for.
func (s *Stream) Relies(redo wal.LSN) string {
	if s.leftOut || s.forgotten > redo {
		return s.cfg.Slot
	}
	return ""
}

func (s *Stream) endOf(seg *segment) wal.LSN { return seg.start + wal.LSN(s.cfg.SegmentSize) }

// Crowded reports whether the spool's files take over half of the room that they could.
func (s *Stream) Crowded() bool {
	s.mu.Lock()
	taken := int64(s.spool.inFiles+s.installed) * int64(s.cfg.SegmentSize)
	s.mu.Unlock()
	free, err := machine.FreeSpace(s.cfg.walDir())
	return err == nil && taken > free
}

// install is a segment on its way to pg_wal.
type install struct {
	*segment
	length int
	temp   string // "" if the file there only grows
}

// Keep makes the WAL that has been read up to end durable in pg_wal. Unless all is
// set it leaves out what the slot holds. It returns the names of the segments that
// it has completed.
func (s *Stream) Keep(ctx context.Context, end wal.LSN, all bool) (whole []string, err error) {
	size, fs := s.cfg.SegmentSize, s.cfg.FS
	defer s.releaseKept(end)
	installs, err := s.planInstalls(end, all)
	if err != nil || len(installs) == 0 {
		return nil, err
	}
	var writes errgroup.Group
	writes.SetLimit(4)
	for _, in := range installs {
		writes.Go(func() error { return s.writeOut(ctx, in) })
	}
	if err := writes.Wait(); err != nil {
		return nil, err
	}
	for _, in := range installs {
		switch {
		case in.temp == "":
		case s.floors[in.segmentID] > 0:
			// The part that is there would pass for whole once the next segment is.
			err = fs.Rename(ctx, in.temp, s.path(in.segmentID))
		default:
			err = fs.Move(in.temp, s.path(in.segmentID))
		}
		if err != nil {
			return nil, err
		}
		s.mu.Lock()
		if in.temp != "" && in.temp == in.path {
			s.spool.inFiles--
			in.path, in.borrowed = s.path(in.segmentID), true
		}
		s.mu.Unlock()
		if in.kept, in.spared = in.length, false; in.length == int(size) {
			whole = append(whole, size.Name(in.timeline, in.start))
			s.installed++
		}
	}
	if all {
		s.installed, s.leftOut = 0, false
	}
	return whole, fs.Sync(ctx)
}

// releaseKept frees the segments that pg_wal has whole, and that the reader has left.
func (s *Stream) releaseKept(end wal.LSN) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seg := range s.spool.segments {
		if s.endOf(seg) <= end && seg != s.spool.last && seg.kept == int(s.cfg.SegmentSize) {
			s.spool.release(seg)
		}
	}
}

func (s *Stream) planInstalls(end wal.LSN, all bool) (installs []install, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seg := range s.spool.segments {
		if !seg.opened || seg.start+wal.LSN(seg.kept) >= end || seg.kept == seg.filled {
			continue
		}
		if seg.spared && !all {
			s.leftOut = true
			continue
		}
		in := install{segment: seg, length: seg.filled}
		switch {
		case seg.kept > 0:
		case seg.memory == nil && seg.filled == int(s.cfg.SegmentSize) && seg != s.spool.last:
			in.temp = seg.path
		default:
			in.temp = s.spool.tempPath()
		}
		installs = append(installs, in)
	}
	slices.SortFunc(installs, func(a, b install) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.timeline, b.timeline))
	})
	if all {
		err = s.spool.removeSpareFiles()
	}
	return installs, err
}

func (s *Stream) path(id segmentID) string {
	return filepath.Join(s.cfg.walDir(), s.cfg.SegmentSize.Name(id.timeline, id.start))
}

// writeOut writes and syncs what an install lacks. A new file ends in zeros.
func (s *Stream) writeOut(ctx context.Context, in install) (err error) {
	var file *aio.File
	from, to := 0, int(s.cfg.SegmentSize)
	switch {
	case in.temp == "":
		from, to = in.kept, in.length
		file, err = s.cfg.FS.Open(s.path(in.segmentID), os.O_RDWR)
	case in.temp == in.path:
		from = to
		fallthrough
	default:
		file, err = s.cfg.FS.OpenScratch(in.temp)
	}
	if err != nil {
		return err
	}
	source := view{spool: &s.spool, seg: in.segment}
	defer func() { err = errors.Join(err, source.Close(), file.Close()) }()
	var buffer []byte
	for ; from < to; from += aio.LargestCombineLimit {
		n := min(aio.LargestCombineLimit, to-from)
		var data []byte
		if in.memory != nil && from+n <= in.length {
			data = in.memory.Bytes()[from:][:n]
		} else {
			buffer = slices.Grow(buffer[:0], n)[:n]
			data = buffer
			have := min(n, max(in.length-from, 0))
			if clear(data[have:]); have > 0 {
				if err := source.read(ctx, data[:have], from); err != nil {
					return err
				}
			}
		}
		if err := s.spool.write(ctx, file, data, from); err != nil {
			return err
		}
	}
	return file.Sync(ctx)
}
