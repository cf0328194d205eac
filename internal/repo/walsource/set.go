package walsource

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walstream"
	"github.com/pgahead/pgahead/wal"
)

// Set is where one recovery reads WAL: at most one archive, and then pg_wal. It
// remembers where each segment came from.
type Set struct {
	Source        // all of them in turn
	Local  Source // pg_wal alone
	// Primary is nil unless the run streams. Source leaves it out.
	Primary      *walstream.Stream
	archiveFirst bool

	engine *aio.Engine
	size   wal.SegmentSize
	walDir string

	command *Command // nil unless a restore_command is run
	folder  string   // "" unless an archive is read in place
	copied  bool     // the folder stands in for a restore_command of plain cp
	folders []watchedFolder
	stored  *repository // nil unless a backup repository is read

	origins  map[segmentID]Origin
	whole    segmentID // the last that the archive had under a whole segment's name
	supplied bool      // the archive has had a segment that was asked for
	outgrown string
	partial  map[segmentID]bool // of those from the archive
	unsynced []string           // files of the folder that have been read
}

// Origin says which copy of a segment was read.
type Origin uint8

// The origins.
const (
	Unread Origin = iota
	FromPGWAL
	FromArchive
	FromPrimary
)

// NewSet returns the set that has only the pg_wal at walDir.
func NewSet(e *aio.Engine, walDir string, size wal.SegmentSize) *Set {
	local := cutShortWAL{OpenWAL(walDir, size)}
	return &Set{Source: local, Local: local, engine: e, size: size, walDir: walDir, origins: map[segmentID]Origin{}, partial: map[segmentID]bool{}}
}

// WithoutArchive returns a new set on the same pg_wal.
func (s *Set) WithoutArchive() *Set { return NewSet(s.engine, s.walDir, s.size) }

// AddFolder puts an archive that is read in place before pg_wal.
func (s *Set) AddFolder(path string, opts Options) error {
	folder, err := OpenDir(s.engine, path, s.size, opts)
	if err == nil {
		s.Source, s.folder, s.copied, s.folders = Chain(wholeNoter{folder, s}, s.Local), path, opts.PlainOnly, watch(path)
	}
	return err
}

// AddRepository puts a backup repository's archive before pg_wal. See OpenRepository.
func (s *Set) AddRepository(archive repo.Archive, from wal.LSN, opts Options) {
	s.stored = openRepository(archive, s.size, from, opts)
	s.Source = Chain(wholeNoter{s.stored, s}, s.Local)
}

// AddCommand puts a restore_command before pg_wal.
func (s *Set) AddCommand(text, dataDir string, opts Options) error {
	command, err := OpenCommand(text, dataDir, s.size, opts)
	if err == nil {
		s.Source, s.command, s.folders = Chain(wholeNoter{command, s}, s.Local), command, watch(command.Folders()...)
	}
	return err
}

// HasArchive reports whether there is an archive.
func (s *Set) HasArchive() bool { return s.command != nil || s.folder != "" || s.stored != nil }

// OnlyLocal reports whether there is neither an archive nor a primary.
func (s *Set) OnlyLocal() bool { return !s.HasArchive() && s.Primary == nil }

// Fetches reports whether a command is run. The plain files that Open then
// returns from the archive are this run's own, and may be linked elsewhere.
func (s *Set) Fetches() bool { return s.command != nil }

// Open returns a segment, and notes its origin.
func (s *Set) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	if s.Primary != nil {
		return s.openStreamed(ctx, tli, start)
	}
	return s.openStored(ctx, tli, start)
}

func (s *Set) openStored(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	segment, err := s.Source.Open(ctx, tli, start)
	id := segmentID{tli, start}
	switch {
	case err != nil:
	case segment.Path == filepath.Join(s.walDir, s.size.Name(tli, start)):
		if s.origins[id] = FromPGWAL; s.whole == id {
			s.outgrown = s.size.Name(tli, start)
		}
	default:
		s.origins[id], s.partial[id] = FromArchive, segment.Partial
		if n := len(s.unsynced); s.mayBeUnsynced(segment) && (n == 0 || s.unsynced[n-1] != segment.Path) {
			s.unsynced = append(s.unsynced, segment.Path)
		}
	}
	return segment, err
}

// mayBeUnsynced reports whether an archive's segment is a file that its writer may
// not have synced. A backup tool syncs each one that it has finished.
func (s *Set) mayBeUnsynced(segment wal.Segment) bool {
	return s.folder != "" || s.stored != nil && segment.Partial && filepath.IsAbs(segment.Path) && fileSize(segment.Path) > 0
}

// wholeNoter is an archive that tells its Set of each whole segment.
type wholeNoter struct {
	Source
	set *Set
}

func (n wholeNoter) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	segment, err := n.Source.Open(ctx, tli, start)
	n.set.supplied = n.set.supplied || err == nil
	if n.set.whole = (segmentID{}); err == nil && !segment.Partial {
		n.set.whole = segmentID{tli, start}
	}
	return segment, err
}

// Outgrown names a segment that passes for whole in the archive while pg_wal has
// more of it, or returns "". A server would put the short one over the long one.
func (s *Set) Outgrown() string { return s.outgrown }

// Consumes reports whether fetching a file is known to take it out of the archive.
func (s *Set) Consumes() bool { return s.command != nil && s.command.consumes }

// Origin says which copy of a segment Open returned last.
func (s *Set) Origin(tli wal.Timeline, start wal.LSN) Origin { return s.origins[segmentID{tli, start}] }

// TakeUnsynced returns the files that have been read in place since the last
// call, and their directories. Whoever writes them may not have synced them.
func (s *Set) TakeUnsynced() []string {
	paths := s.unsynced
	if len(paths) == 0 {
		return nil
	}
	s.unsynced = []string{paths[len(paths)-1]} // it may still be growing
	for _, path := range paths {
		paths = append(paths, filepath.Dir(path))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Crowded reports whether fetched files wait for a restartpoint to make room.
func (s *Set) Crowded() bool {
	return s.command != nil && s.command.Crowded() || s.Primary != nil && s.Primary.Crowded()
}

// Release deletes the fetched segments of h that pg_control has passed.
func (s *Set) Release(h wal.History, before wal.LSN) error {
	if s.command == nil {
		return nil
	}
	return s.command.Release(h, before)
}

// Tidy deletes the fetched files that were not needed and can be fetched again.
func (s *Set) Tidy(ctx context.Context) error {
	if s.command == nil {
		return nil
	}
	return s.command.Tidy(ctx)
}

// cutShortWAL is pg_wal. Like the server it reads a file that is cut short as
// far as it goes; the reader reports the cut.
type cutShortWAL struct{ Source }

func (s cutShortWAL) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	segment, err := s.Source.Open(ctx, tli, start)
	if bad, ok := errors.AsType[*FileError](err); ok {
		return wal.Segment{Path: bad.Path}, nil
	}
	return segment, err
}
