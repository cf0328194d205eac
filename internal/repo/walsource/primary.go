package walsource

import (
	"context"
	"errors"
	"os"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo/walstream"
	"github.com/pgahead/pgahead/wal"
)

// AddPrimary makes a primary the source of what pg_wal lacks. The archive is then
// asked for what the primary cannot send, and from there on for as long as it has
// the next segment. With archiveFirst the run begins that way.
func (s *Set) AddPrimary(p *walstream.Stream, archiveFirst bool) {
	s.Primary, s.archiveFirst = p, archiveFirst
}

// Stored returns the set without its primary.
func (s *Set) Stored() wal.Source { return storedSet{s} }

type storedSet struct{ set *Set }

func (s storedSet) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	return s.set.openStored(ctx, tli, start)
}

func (s storedSet) Later(ctx context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	return s.set.Source.Later(ctx, tli, start)
}

func (s *Set) openStreamed(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	id := segmentID{tli, start}
	local, localErr := s.Local.Open(ctx, tli, start)
	useLocal := func() (wal.Segment, error) {
		if localErr == nil && s.origins[id] == Unread {
			s.origins[id] = FromPGWAL
		}
		return local, localErr
	}
	switch {
	case localErr != nil && !isAbsent(localErr):
		return local, localErr
	case localErr == nil && !local.Partial && fileSize(local.Path) == int64(s.size):
		// A killed run may have taken the rest of it from the archive, and kept only the next one.
		if s.HasArchive() && !s.reachesLastPage(local.Path, start) {
			if segment, ok, err := s.openWhole(ctx, id); ok || err != nil {
				return segment, err
			}
		}
		return useLocal()
	case s.archiveFirst:
		if segment, ok, err := s.openWhole(ctx, id); ok || err != nil {
			return segment, err
		}
	}
	asked := s.archiveFirst
	s.archiveFirst = false
	segment, err := s.Primary.Open(ctx, tli, start, func() (int64, error) {
		if localErr != nil {
			return 0, nil
		}
		return Extent(local, start)
	})
	if errors.Is(err, walstream.ErrUnavailable) && !asked {
		if whole, ok, err := s.openWhole(ctx, id); ok || err != nil {
			discard(segment)
			s.archiveFirst = ok
			return whole, errors.Join(err, s.Primary.Supersede(tli, start))
		}
	}
	switch {
	case segment.Content != nil:
		s.origins[id] = FromPrimary
		return segment, nil
	case isAbsent(err):
		return useLocal()
	}
	return segment, err
}

// reachesLastPage reports whether a segment's file is seen to have WAL on its last page.
func (s *Set) reachesLastPage(path string, start wal.LSN) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	head, offset := make([]byte, walfmt.ShortHeaderSize), int64(s.size)-walfmt.PageSize
	_, err = f.ReadAt(head, offset)
	return err == nil && writtenFor(head, start+wal.LSN(offset))
}

// openWhole returns a segment if the archive has all of it.
func (s *Set) openWhole(ctx context.Context, id segmentID) (segment wal.Segment, ok bool, err error) {
	if !s.HasArchive() {
		return segment, false, nil
	}
	origin := s.origins[id]
	if segment, err = s.openStored(ctx, id.timeline, id.start); err == nil && s.origins[id] == FromArchive && !segment.Partial {
		return segment, true, nil
	}
	discard(segment)
	if s.origins[id] = origin; isAbsent(err) {
		err = nil
	}
	return wal.Segment{}, false, err
}

// Later lists the segments after one. A primary says by itself where the WAL
// ends, and an archive may by then have more.
func (s *Set) Later(ctx context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	if s.Primary != nil {
		return s.Primary.Later(tli, start), nil
	}
	return s.Source.Later(ctx, tli, start)
}

// ReadFile returns a small file from the archive, pg_wal or the primary.
func (s *Set) ReadFile(ctx context.Context, name string) ([]byte, error) {
	data, err := s.Source.ReadFile(ctx, name)
	if tli, ok := timeline.ParseName(name); ok && isAbsent(err) && s.Primary != nil {
		if data, ok := s.Primary.History(tli); ok {
			return data, nil
		}
	}
	return data, err
}

// Close stops all work in the background.
func (s *Set) Close() error {
	if s.Primary == nil {
		return s.Source.Close()
	}
	return errors.Join(s.Primary.Close(), s.Source.Close())
}
