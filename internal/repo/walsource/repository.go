package walsource

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/wal"
)

// waitingRequests is how many segments may wait for a network while the CPUs
// work on others.
const waitingRequests = 8

type repository struct {
	catalogue
	size   wal.SegmentSize
	follow bool
	memory *expander
	large  twoPasses
}

// OpenRepository returns a source that reads a backup repository's archive. No byte
// of a segment is handed out before all its checksums have passed. A *repo.DamageError
// comes wrapped in a *FileError. Files that appear later are seen.
//
// from is where reading is expected to start. Earlier WAL costs another listing.
func OpenRepository(archive repo.Archive, size wal.SegmentSize, from wal.LSN, opts Options) Source {
	return openRepository(archive, size, from, opts)
}

func openRepository(archive repo.Archive, size wal.SegmentSize, from wal.LSN, opts Options) *repository {
	r := &repository{
		catalogue: catalogue{archive: archive, first: size.Name(0, from)[positionAt:]},
		size:      size, follow: opts.Follow, memory: newExpander(size, opts), large: twoPasses{seed: maphash.MakeSeed()},
	}
	r.memory.keep = true // start-up and promotion read their segments more than once
	return r
}

// withFile calls use on the best form of a name. Only a sound, whole file is taken
// from an old listing: any other may since have been completed, moved or mended.
func withFile[T any](ctx context.Context, c *catalogue, name string, use func(repo.WALFile) (T, error)) (none T, _ error) {
	if f, ok := c.best(name); ok && !f.Partial && f.Problem == nil {
		result, err := use(f)
		if _, damaged := errors.AsType[*FileError](err); !damaged {
			return result, err
		}
	}
	if err := c.refreshFor(ctx, name); err != nil {
		return none, err
	}
	f, ok := c.best(name)
	if !ok {
		return none, absentError(name + " is not in " + c.archive.String())
	}
	return use(f)
}

func (r *repository) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	id, name := segmentID{tli, start}, r.size.Name(tli, start)
	segment, err := withFile(ctx, &r.catalogue, name, func(f repo.WALFile) (wal.Segment, error) { return r.open(ctx, id, f) })
	if r.follow && isShort(err) && len(r.later(id)) == 0 {
		return segment, absentError(name + " is not complete yet in " + r.archive.String())
	}
	return segment, err
}

func (r *repository) open(ctx context.Context, id segmentID, f repo.WALFile) (wal.Segment, error) {
	switch {
	case f.Problem != nil:
		return wal.Segment{}, problemOf(f)
	case r.memory.room < heldByReader:
		return r.large.open(ctx, r.memory.ctx, r.pack(f))
	case blob.IsRemote(f.Place):
		r.memory.setWaiting(waitingRequests)
	}
	return r.memory.open(ctx, id, r.pack(f), func(next segmentID) (packed, bool) {
		f, ok := r.best(r.size.Name(next.timeline, next.start))
		return r.pack(f), ok && !f.Partial && f.Problem == nil
	})
}

func (r *repository) pack(f repo.WALFile) packed {
	version := fmt.Sprint(f.Object, f.StoredBytes, f.Modified.UnixNano())
	return packed{f.Place, version, f.Partial, func(ctx context.Context) (io.ReadCloser, error) {
		in, err := OpenStored(ctx, r.archive, f)
		if err != nil {
			return nil, err
		}
		return &storedSegment{ReadCloser: in, file: f, size: int64(r.size)}, nil
	}}
}

// OpenStored is archive.Open with the errors of a Source. Its bytes come before
// their checksum has passed.
func OpenStored(ctx context.Context, archive repo.Archive, f repo.WALFile) (io.ReadCloser, error) {
	if f.Problem != nil {
		return nil, problemOf(f)
	}
	in, err := archive.Open(ctx, f)
	if err != nil {
		return nil, fromRepository(f.Place, err)
	}
	return storedContent{in, f.Place}, nil
}

type storedContent struct {
	io.ReadCloser
	place string
}

func (s storedContent) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	if err != nil && err != io.EOF {
		return 0, fromRepository(s.place, err)
	}
	return n, err
}

// storedSegment holds a repository's file to the size of a segment.
type storedSegment struct {
	io.ReadCloser
	file       repo.WALFile
	size, read int64
}

func (s *storedSegment) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	s.read += int64(n)
	switch place := s.file.Place; {
	case s.read > s.size:
		return 0, fromRepository(place, repo.Damaged(place, "holds more than the %d bytes of a segment", s.size))
	case err == io.EOF && s.read < s.size && !s.file.Partial:
		problem := fmt.Sprintf("holds %d bytes, but a segment has %d", s.read, s.size)
		return 0, &FileError{Path: place, Problem: problem, short: true, cause: &repo.DamageError{Object: place, Problem: problem}}
	}
	return n, err
}

// fromRepository words the failure to read a listed file in this package's terms.
func fromRepository(place string, err error) error {
	if looksLikeEnd(err) {
		err = repo.Blame(place, fmt.Errorf("%w", err)) // which would pass a bare io.EOF through
	}
	if damage, ok := errors.AsType[*repo.DamageError](err); ok {
		return &FileError{Path: damage.Object, Problem: damage.Problem, cause: damage}
	}
	return notAnEnd(err)
}

func looksLikeEnd(err error) bool {
	return isAbsent(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// notAnEnd keeps the cause of a failure, such as a connection's EOF, from passing
// for the end of a file or of the WAL.
func notAnEnd(err error) error {
	if !looksLikeEnd(err) {
		return err
	} else if access, ok := errors.AsType[*blob.AccessError](err); ok {
		return &blob.AccessError{Place: access.Place, Err: errors.New(access.Err.Error())}
	}
	return errors.New(err.Error())
}

func problemOf(f repo.WALFile) error {
	_, damaged := errors.AsType[*repo.DamageError](f.Problem)
	_, unreachable := errors.AsType[*blob.AccessError](f.Problem)
	if damaged || unreachable {
		return fromRepository(f.Place, f.Problem)
	}
	return fromRepository(f.Place, repo.Damaged(f.Place, "cannot be read (%v)", f.Problem))
}

func (r *repository) Later(ctx context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	if err := r.refreshFor(ctx, r.size.Name(tli, start)); err != nil {
		return nil, err
	}
	return r.later(segmentID{tli, start}), nil
}

func (r *repository) later(id segmentID) (starts []wal.LSN) {
	for name := range r.forms {
		if tli, start, ok := r.size.ParseName(name); ok && tli == id.timeline && start > id.start {
			starts = append(starts, start)
		}
	}
	slices.Sort(starts)
	return starts
}

func (r *repository) ReadFile(ctx context.Context, name string) ([]byte, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	return withFile(ctx, &r.catalogue, name, func(f repo.WALFile) ([]byte, error) { return r.readHistory(ctx, f) })
}

func (r *repository) readHistory(ctx context.Context, f repo.WALFile) ([]byte, error) {
	in, err := OpenStored(ctx, r.archive, f)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	data, err := io.ReadAll(io.LimitReader(in, maxSmallFile+1))
	if len(data) > maxSmallFile {
		return nil, fromRepository(f.Place, repo.Damaged(f.Place, "is far too large for a history file"))
	}
	return data, err
}

func (r *repository) Close() error {
	r.memory.close()
	return nil
}

// look is Look for a repository. Of the later timelines it sees those that have a
// history file, or a segment since the position from.
func (r *repository) look(ctx context.Context, p probe, from wal.LSN) (Sight, error) {
	err := r.refresh(ctx, r.size.Name(0, min(from, p.end))[positionAt:])
	if err == nil && len(r.forms) == 0 {
		err = r.refresh(ctx, "")
	}
	if err != nil {
		return Sight{}, err
	} else if r.lostItsEnd() {
		return Sight{}, errors.New("its newest WAL has gone since the run began, as when it is unmounted")
	}
	p.files = repositoryFiles{r}
	return p.look(ctx, func(_ func(string) bool, visit func(File)) []error {
		for _, forms := range r.forms {
			for _, f := range forms {
				visit(storedFile(f))
			}
		}
		return nil
	})
}

// storedFile describes a repository's file as if it lay in a folder.
func storedFile(f repo.WALFile) File {
	file := File{Path: f.Place, Name: f.Name, kind: whole, stored: &f}
	if f.Problem != nil {
		file.kind = unknown
	} else if f.Partial {
		file.kind = partial
	}
	return file
}

// repositoryFiles lets a probe read a repository.
type repositoryFiles struct{ *repository }

func (r repositoryFiles) history(ctx context.Context, f File) ([]byte, error) {
	return r.readHistory(ctx, *f.stored)
}

func (r repositoryFiles) content(ctx context.Context, f File) (io.ReadCloser, error) {
	tli, start, _ := r.size.ParseName(f.Name)
	segment, err := r.open(ctx, segmentID{tli, start}, *f.stored)
	return segment.Content, err
}

func (r repositoryFiles) head(ctx context.Context, f File) ([]byte, error) {
	content, err := r.content(ctx, f)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(io.LimitReader(content, walfmt.LongHeaderSize))
}
