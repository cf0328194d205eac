package walsource

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/wal"
)

// End is the place where a Set had no more WAL.
type End struct {
	SystemID uint64
	History  wal.History
	Start    wal.LSN // where the run began
	LSN      wal.LSN // where the last record ends
	Stopped  wal.LSN // where reading failed: LSN, or a later page of a broken record
}

// Evidence is what the sources show about an End. It holds facts; whether they
// allow a promotion is for the caller to say.
type Evidence struct {
	// Failures are signs that the archive does not work: a command that never
	// delivered or failed in an unusual way, a folder that has gone, a file that
	// is named like WAL and cannot be read.
	Failures []error
	// Continues lists files with valid WAL that continues the history.
	Continues []string
	// Timelines are those in sight that are later than the history's, each with
	// where it was seen.
	Timelines map[wal.Timeline]string
	// EmptyFolder is the archive, if it holds nothing that is named like WAL.
	EmptyFolder string
	// StaleFolder is the archive, if it holds WAL and none from the run's start on.
	StaleFolder string
	// Unfinished names a segment that the archive has under a whole one's name,
	// and in the middle of which the WAL ends.
	Unfinished string
}

// probedTimelines is how far past the last a command is asked for history files.
const probedTimelines = 3

// Examine gathers the evidence about an end.
func (s *Set) Examine(ctx context.Context, end End) (Evidence, error) {
	e := Evidence{Timelines: map[wal.Timeline]string{}}
	if s.holdsMoreThanSegments(end.last()) {
		s.look(ctx, &e, end, s.walDir)
	}
	someFolderExists := slices.ContainsFunc(s.folders, func(f watchedFolder) bool { return f.info != nil })
	for _, f := range s.folders {
		switch now, err := os.Stat(f.path); {
		case f.info == nil && err != nil && !someFolderExists:
			// It is a path of another machine or file system, or no file came.
		case err != nil:
			e.fail("the folder %s cannot be read: %w", f.path, err)
		case f.info != nil && !os.SameFile(f.info, now):
			e.fail("the folder %s has been unmounted or replaced since the run began", f.path)
		default:
			s.look(ctx, &e, end, f.path)
		}
	}
	if s.stored != nil {
		s.lookInRepository(ctx, &e, end)
	}
	if s.command != nil {
		s.question(ctx, &e, end)
	}
	switch {
	case !s.HasArchive():
	case s.delivered(ctx, end):
		s.examineLast(&e, end)
	case s.command != nil || s.copied:
		e.fail("restore_command has not delivered a single file, so nothing shows that it works")
	case e.EmptyFolder == "":
		e.StaleFolder = s.folder
	}
	slices.Sort(e.Continues)
	e.Continues = slices.Compact(e.Continues)
	return e, context.Cause(ctx)
}

// examineLast judges the archive's segment in which reading stopped. The server
// archives only complete ones. But operators and Barman add the unfinished last
// one under a whole name, and a pg_wal that serves as the archive has spare ones.
func (s *Set) examineLast(e *Evidence, end End) {
	start := s.size.Start(end.Stopped)
	id := segmentID{end.History.At(start + wal.LSN(s.size) - 1), start}
	switch name := s.size.Name(id.timeline, start); {
	case s.origins[id] != FromArchive || s.partial[id] || s.folder != "" && exists(filepath.Join(s.folder, "archive_status")):
	case end.Stopped == start:
		e.fail("the archive's file for %s holds none of that segment's WAL: replace it with a good copy, or remove it if it is a spare one from pg_wal", name)
	default:
		e.Unfinished = name
	}
}

func (e *Evidence) fail(format string, args ...any) {
	e.Failures = append(e.Failures, fmt.Errorf(format, args...))
}

func (end End) last() wal.Timeline { return end.History[len(end.History)-1].Timeline }

// holdsMoreThanSegments reports whether pg_wal may have WAL that the reader has
// not looked at: under another name, or of a later timeline.
func (s *Set) holdsMoreThanSegments(last wal.Timeline) bool {
	entries, _ := os.ReadDir(s.walDir)
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		tli, _, ok := s.size.ParseName(e.Name())
		if !ok {
			tli, ok = timeline.ParseName(e.Name())
		}
		return tli > last && ok || !ok && strings.HasPrefix(e.Name(), "0") && !strings.HasSuffix(e.Name(), ".backup")
	})
}

func (s *Set) look(ctx context.Context, e *Evidence, end End, dir string) {
	sight, err := Look(ctx, s.engine, dir, s.size, end.SystemID, end.History, end.LSN)
	if err != nil {
		e.fail("the folder %s cannot be read: %w", dir, err)
	}
	if e.add(sight, end, dir); sight.Empty && dir == s.folder {
		e.EmptyFolder = dir
	}
}

func (s *Set) lookInRepository(ctx context.Context, e *Evidence, end End) {
	place := s.stored.archive.String()
	sight, err := s.stored.look(ctx, probe{engine: s.engine, size: s.size, systemID: end.SystemID, history: end.History, end: end.LSN}, end.Start)
	if err != nil {
		e.fail("the archive %s cannot be read: %w", place, err)
	}
	if e.add(sight, end, place); sight.Empty {
		e.EmptyFolder = place
	}
}

func (e *Evidence) add(sight Sight, end End, place string) {
	e.Failures, e.Continues = append(e.Failures, sight.Unreadable...), append(e.Continues, sight.Continues...)
	for _, tli := range sight.Timelines {
		if tli > end.last() {
			e.Timelines[tli] = place
		}
	}
}

// question asks the command for the files that would show more WAL, and checks
// that each refusal is its usual way of saying "absent".
func (s *Set) question(ctx context.Context, e *Evidence, end End) {
	missing := s.MissingName(end)
	if err := s.command.Doubt(ctx, missing); err != nil {
		e.Failures = append(e.Failures, err)
		return // the other answers would be the same
	}
	for tli := end.last() + 1; tli <= end.last()+probedTimelines; tli++ {
		name := timeline.Name(tli)
		if _, err := s.command.Probe(ctx, name); err == nil {
			e.Timelines[tli] = "the archive"
		} else if !isAbsent(err) {
			e.Failures = append(e.Failures, err)
		} else if err := s.command.Doubt(ctx, name); err != nil {
			e.Failures = append(e.Failures, err)
			break
		}
	}
	// A timeline whose history file was never archived has this segment.
	if _, err := s.command.Probe(ctx, s.size.Name(end.last()+1, end.Stopped)); err == nil {
		e.Timelines[end.last()+1] = "the archive"
	}
	// Tools differ in how they refuse this name, so only a delivery counts.
	if path, err := s.command.Probe(ctx, missing+".partial"); err == nil {
		if more, err := Continues(ctx, s.engine, path, s.size, end.SystemID, end.History, end.LSN); err != nil {
			e.Failures = append(e.Failures, err)
		} else if more && !slices.ContainsFunc(e.Continues, func(other string) bool { return filepath.Base(other) == filepath.Base(path) }) {
			e.Continues = append(e.Continues, "the archive's "+missing+".partial")
		}
	}
}

// MissingName names the segment whose absence from the archive ended replay: the
// one in which reading stopped, or the next if the archive had that.
func (s *Set) MissingName(end End) string {
	start := s.size.Start(end.Stopped)
	tliOf := func(start wal.LSN) wal.Timeline { return end.History.At(start + wal.LSN(s.size) - 1) }
	if s.Origin(tliOf(start), start) == FromArchive {
		start += wal.LSN(s.size)
	}
	return s.size.Name(tliOf(start), start)
}

// Miss says why the archive did not have a file, or returns "" if there is none.
func (s *Set) Miss(name string) string {
	switch {
	case s.command != nil:
		return s.command.Miss(name)
	case s.folder != "":
		return fmt.Sprintf("%s is not in %s", name, s.folder)
	case s.stored != nil:
		return fmt.Sprintf("%s is not in %s", name, s.stored.archive)
	}
	return ""
}

// Doubt returns an error if a command's failure to fetch a file was not its usual
// way of saying "absent".
func (s *Set) Doubt(ctx context.Context, name string) error {
	if s.command == nil {
		return nil
	}
	return s.command.Doubt(ctx, name)
}

// delivered reports whether the archive has been seen to hand over a file. A
// standby may have had all its WAL in pg_wal, so an older segment will do.
func (s *Set) delivered(ctx context.Context, end End) bool {
	worked := func() bool { return s.command == nil && s.supplied || s.command != nil && s.command.Delivered() }
	if older := s.size.Start(end.Start) - 1; !worked() {
		s.Archives(ctx, end.History.At(older), s.size.Start(older)) // a failure shows nothing
	}
	return worked()
}

// Archives reports whether the archive has a whole segment, at the cost of one
// fetch at most.
func (s *Set) Archives(ctx context.Context, tli wal.Timeline, start wal.LSN) bool {
	if s.command != nil {
		_, err := s.command.Probe(ctx, s.size.Name(tli, start))
		return err == nil
	}
	segment, _ := s.Source.Open(ctx, tli, start)
	discard(segment)
	return s.whole == segmentID{tli, start}
}

// ArchivesHistory reports whether the archive itself has a history file.
func (s *Set) ArchivesHistory(ctx context.Context, name string) bool {
	sources, ok := s.Source.(chain)
	if !ok {
		return false
	}
	_, err := sources[0].ReadFile(ctx, name)
	return err == nil
}

// Holds is like Archives, and also counts pg_wal and partial segments.
func (s *Set) Holds(ctx context.Context, tli wal.Timeline, start wal.LSN) bool {
	source := s.Source
	if s.command != nil {
		if source = s.Local; s.Archives(ctx, tli, start) {
			return true
		}
	}
	segment, err := source.Open(ctx, tli, start)
	defer discard(segment)
	return err == nil && writtenFor(PeekHeader(&segment), start)
}

// watchedFolder is a folder of WAL as it was when the run began.
type watchedFolder struct {
	path string
	info os.FileInfo // nil if it was not there
}

func watch(paths ...string) (folders []watchedFolder) {
	for _, path := range paths {
		info, _ := os.Stat(path)
		folders = append(folders, watchedFolder{path, info})
	}
	return folders
}
