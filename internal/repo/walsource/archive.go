// Package walsource finds WAL for a wal.Reader: in an archive directory or a backup
// repository, through a restore_command, in pg_wal, or in several of those in turn.
//
// Every source keeps to one rule: only a file that is truly absent gives an
// error that matches fs.ErrNotExist. A file of the wrong size, one that does not
// decompress and a command that was killed are other errors, because the caller
// takes an absent file for the possible end of the WAL.
package walsource

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/wal"
)

// Source is a wal.Source that also holds history files. Its methods may be
// called from one goroutine at a time.
type Source interface {
	wal.Source
	// ReadFile returns a small file, such as a timeline's history, or an error
	// that matches fs.ErrNotExist.
	ReadFile(ctx context.Context, name string) ([]byte, error)
	// Close stops all work in the background.
	Close() error
}

// Options adjusts a source. The zero value is a good default.
type Options struct {
	// Follow says that the source is still growing and will be polled. A miss
	// is then not retried, gaps are probed only now and then, and the newest
	// file counts as absent while it is short.
	Follow bool

	// PlainOnly hides from OpenDir the files that cp would not find: those
	// named as compressed or partial.
	PlainOnly bool
	// Memory bounds the bytes that OpenDir and OpenRepository hold decompressed; 0 means 256 MB.
	Memory int64
	// Jobs is how many CPUs decompress; 0 means all.
	Jobs int

	// Fetches bounds the commands that OpenCommand runs at once; 0 means as many
	// as make 512 MB, from 2 to 32, or 1 for a tool that fetches ahead itself.
	Fetches int
	// SystemID, if set, is the cluster's. A fetched segment with another gives an
	// error that matches wal.ErrForeign, and is never passed to Keep.
	SystemID uint64
	// Keep puts a fetched file where the server finds it, by a hard link or a
	// copy. It is called only inside the source's methods.
	Keep func(ctx context.Context, name, path string) error
	// Provisional says that nobody will call Command.Release, as in a dry run.
	Provisional bool
	// RestartFile returns the file name for %r. It is called only inside the
	// source's methods. Nil means a name that precedes every segment.
	RestartFile func() string
	// Warn, if set, is told of trouble that the source has worked around.
	Warn func(message string)
}

func (o *Options) warn(format string, args ...any) {
	if o.Warn != nil {
		o.Warn(fmt.Sprintf(format, args...))
	}
}

// maxSmallFile bounds what ReadFile returns.
const maxSmallFile = 16 << 20

// segmentID names a segment.
type segmentID struct {
	timeline wal.Timeline
	start    wal.LSN
}

func (id segmentID) plus(n int, size wal.SegmentSize) segmentID {
	return segmentID{id.timeline, id.start + wal.LSN(n)*wal.LSN(size)}
}

// within reports whether id is one of the n segments after from, or from itself.
func (id segmentID) within(n int, from segmentID, size wal.SegmentSize) bool {
	return id.timeline == from.timeline && id.start >= from.start && id.start <= from.plus(n, size).start
}

// absentError matches fs.ErrNotExist and says where a file was looked for.
type absentError string

func (e absentError) Error() string      { return string(e) }
func (absentError) Is(target error) bool { return target == fs.ErrNotExist }

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// FileError reports a file that is there but cannot be the segment that its
// name promises.
type FileError struct {
	Path    string
	Problem string
	short   bool  // it may be a copy in progress
	cause   error // a *repo.DamageError, if the file is a repository's
}

func (e *FileError) Unwrap() error { return e.cause }

func (e *FileError) Error() string {
	return fmt.Sprintf("%s %s: replace it with a good copy", e.Path, e.Problem)
}

func wrongSize(path string, got int64, want wal.SegmentSize) error {
	return &FileError{Path: path, Problem: fmt.Sprintf("holds %d bytes, but a segment has %d", got, want), short: got < int64(want)}
}

func isShort(err error) bool {
	e, ok := errors.AsType[*FileError](err)
	return ok && e.short
}

// Newest returns the last of the unbroken run of timelines after from that have
// a history file, or from itself. That is the server's meaning of "latest".
func Newest(ctx context.Context, src Source, from wal.Timeline) (wal.Timeline, error) {
	if set, ok := src.(*Set); ok && set.Primary != nil {
		primary, _ := set.Primary.Position()
		from = max(from, primary) // it need not have the history files of other branches
	}
	for tli := from; ; tli++ {
		if _, err := src.ReadFile(ctx, timeline.Name(tli+1)); isAbsent(err) {
			return tli, nil
		} else if err != nil {
			return 0, err
		}
	}
}

// History returns the ancestry of a timeline. As in the server, one without a
// history file has no ancestors.
func History(ctx context.Context, src Source, tli wal.Timeline) (wal.History, error) {
	if tli == 1 {
		return timeline.Parse(tli, nil)
	}
	data, err := src.ReadFile(ctx, timeline.Name(tli))
	if err != nil && !isAbsent(err) {
		return nil, err
	}
	return timeline.Parse(tli, data)
}
