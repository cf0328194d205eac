package recovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sort"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/durable"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

// walTempPrefix starts the names in pg_wal that the server removes after a crash.
const walTempPrefix = "xlogtemp."

func (j *job) walPath(name string) string { return j.dir.Join("pg_wal", name) }

// archiveStatus returns ".ready", ".done" or "" for a file in pg_wal.
func (j *job) archiveStatus(name string) string {
	for _, status := range []string{".ready", ".done"} {
		if j.dir.Has(filepath.Join("pg_wal", "archive_status", name+status)) {
			return status
		}
	}
	return ""
}

// markForArchiver gives a file a status, unless it has one.
func (j *job) markForArchiver(ctx context.Context, name, status string) error {
	if j.archiveStatus(name) != "" {
		return nil
	}
	if err := j.fs.MkdirAll(j.walPath("archive_status")); err != nil {
		return err
	}
	return j.fs.Stage(ctx, j.walPath(filepath.Join("archive_status", name+status)), nil)
}

// restoredStatus is the status of a file that came from an archive.
func (j *job) restoredStatus() string {
	if j.archiveMode == "always" {
		return ".ready"
	}
	return ".done"
}

// localSegments lists the segments in pg_wal that the history may read.
func (j *job) localSegments() ([]string, error) {
	entries, err := os.ReadDir(j.walPath(""))
	size := j.control.SegmentSize
	var names []string
	for _, e := range entries {
		tli, start, ok := size.ParseName(e.Name())
		if ok && start >= size.Start(j.current.Redo) && tli >= j.history.At(start) && tli <= j.history.At(start+wal.LSN(size)-1) {
			names = append(names, e.Name())
		}
	}
	return names, err
}

// syncWAL starts syncing pg_wal, which after a crash of the server alone may be
// in the page cache only. The function that it returns waits for that.
func (j *job) syncWAL(ctx context.Context) func() error {
	names, err := j.localSegments()
	paths := []string{j.walPath("")}
	for _, name := range names {
		paths = append(paths, j.walPath(name))
	}
	done := make(chan error, 1)
	go func() { done <- errors.Join(err, j.syncFiles(ctx, paths)) }()
	return sync.OnceValue(func() error { return <-done })
}

// syncFiles syncs those of some files that are still there.
func (j *job) syncFiles(ctx context.Context, paths []string) error {
	var syncs errgroup.Group
	syncs.SetLimit(8)
	for _, path := range paths {
		syncs.Go(func() error {
			file, err := j.fs.Open(path, os.O_RDONLY)
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			} else if err != nil {
				return err
			}
			return errors.Join(file.Sync(ctx), file.Close())
		})
	}
	return syncs.Wait()
}

// estimateEnd guesses where the WAL ends, for a progress bar, or returns 0.
func (j *job) estimateEnd(ctx context.Context) wal.LSN {
	size := j.control.SegmentSize
	if j.opt.Progress == nil || j.opt.Follow || j.source != j.local && j.inPlace == nil {
		return 0
	}
	names, _ := j.localSegments()
	var end wal.LSN
	// Recycled segments follow the used ones, and still carry an old address.
	sort.Search(len(names), func(i int) bool {
		_, start, _ := size.ParseName(names[i])
		head := make(walfmt.Header, walfmt.ShortHeaderSize)
		if file, err := os.Open(j.walPath(names[i])); err == nil {
			_, _ = file.ReadAt(head, 0) // zeros will do
			_ = file.Close()
		}
		if head.Address() == start {
			end = max(end, start+wal.LSN(size))
		}
		return head.Address() != start
	})
	if j.inPlace != nil {
		if later, _ := j.source.Later(ctx, j.history[len(j.history)-1].Timeline, size.Start(j.current.Redo)); len(later) > 0 {
			end = max(end, later[len(later)-1]+wal.LSN(size))
		}
	}
	return end
}

// findSegment opens the file of the history that holds the byte at lsn.
func (j *job) findSegment(ctx context.Context, lsn wal.LSN) (wal.Timeline, wal.Segment, error) {
	size := j.control.SegmentSize
	start := size.Start(lsn)
	for i := len(j.history) - 1; i >= 0; i-- {
		if b := j.history[i]; b.Start < start+wal.LSN(size) && b.Timeline >= j.history.At(lsn) {
			if segment, err := j.source.Open(ctx, b.Timeline, start); !errors.Is(err, fs.ErrNotExist) {
				return b.Timeline, segment, err
			}
		}
	}
	return 0, wal.Segment{}, fmt.Errorf("the segment %s has gone since it was replayed", size.Name(j.history.At(lsn), lsn))
}

// content returns a segment's bytes from an offset on.
func (j *job) content(ctx context.Context, segment wal.Segment, offset int64) (io.ReadCloser, error) {
	if segment.Content == nil {
		file, err := j.fs.Open(segment.Path, os.O_RDONLY)
		return durable.NewReader(ctx, file, offset), err
	}
	if _, err := io.CopyN(io.Discard, segment.Content, offset); err != nil {
		return nil, errors.Join(err, segment.Content.Close())
	}
	return segment.Content, nil
}

// installSegment puts a whole segment in pg_wal at once: content, then zeros.
func (j *job) installSegment(ctx context.Context, name string, content io.Reader) error {
	temp := j.walPath(walTempPrefix + "pgahead")
	file, err := j.fs.Open(temp, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	size := int64(j.control.SegmentSize)
	buffer := make([]byte, aio.LargestCombineLimit)
	for offset := int64(0); offset < size && err == nil; offset += int64(len(buffer)) {
		var n int
		if n, err = io.ReadFull(content, buffer); err == nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			clear(buffer[n:])
			_, err = file.WriteAt(ctx, buffer, offset)
		}
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return j.fs.Rename(ctx, temp, j.walPath(name))
}

// keepSegments copies to pg_wal the WAL that the server must replay before it is
// consistent, so that it is there even if the archive is not.
func (j *job) keepSegments(ctx context.Context, from, to wal.LSN) error {
	size := j.control.SegmentSize
	for start := size.Start(from); start < to; start += wal.LSN(size) {
		tli, segment, err := j.findSegment(ctx, min(start+wal.LSN(size), to)-1)
		if err != nil {
			return err
		}
		name := size.Name(tli, start)
		if segment.Path == j.walPath(name) {
			continue
		}
		content, err := j.content(ctx, segment, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(j.installSegment(ctx, name, content), content.Close()); err != nil {
			return err
		}
		if !segment.Partial {
			if err := j.markForArchiver(ctx, name, j.restoredStatus()); err != nil {
				return err
			}
		}
	}
	return j.fs.Sync(ctx)
}

// keepHistories copies to pg_wal the history files of the timelines being
// replayed. The server reads them there once it has no signal file.
func (j *job) keepHistories(ctx context.Context) error {
	for _, b := range j.history {
		name := timeline.Name(b.Timeline)
		if j.source == j.local || b.Timeline == 1 {
			continue
		}
		data, err := j.source.ReadFile(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if have, err := j.local.ReadFile(ctx, name); err == nil && bytes.Equal(have, data) {
			continue
		}
		if err := j.fs.WriteFile(ctx, j.walPath(name), data); err != nil {
			return err
		}
		if err := j.markForArchiver(ctx, name, j.restoredStatus()); err != nil {
			return err
		}
	}
	return nil
}
