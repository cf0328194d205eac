package handover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// walTempPrefix starts the names in pg_wal that the server removes after a crash.
const walTempPrefix = "xlogtemp."

// status is what the archiver has been told of a file in pg_wal. One that has
// none is archived as soon as a primary's checkpoint passes it.
type status string

const (
	unmarked status = ""
	ready    status = ".ready"
	done     status = ".done"
)

// pgWAL is the files of pg_wal.
type pgWAL struct {
	dir  *Dir
	size wal.SegmentSize
}

// walFile is a segment in pg_wal.
type walFile struct {
	name     string
	timeline wal.Timeline
	start    wal.LSN
}

func (w pgWAL) path(name string) string { return w.dir.Data.Join("pg_wal", name) }

func (w pgWAL) segments() (files []walFile, err error) {
	entries, err := os.ReadDir(w.path(""))
	for _, e := range entries {
		if tli, start, ok := w.size.ParseName(e.Name()); ok {
			files = append(files, walFile{e.Name(), tli, start})
		}
	}
	return files, err
}

func (w pgWAL) statusPath(name string, s status) string {
	return w.path("archive_status/" + name + string(s))
}

func (w pgWAL) status(name string) status {
	for _, s := range []status{done, ready} {
		if _, err := os.Lstat(w.statusPath(name, s)); err == nil {
			return s
		}
	}
	return unmarked
}

// setStatus gives a file a status in place of any other.
func (w pgWAL) setStatus(ctx context.Context, name string, s status) error {
	switch old := w.status(name); {
	case old == s:
		return nil
	case s == unmarked:
		return errors.Join(w.dir.FS.Remove(w.statusPath(name, ready)), w.dir.FS.Remove(w.statusPath(name, done)))
	case old != unmarked:
		return w.dir.FS.Move(w.statusPath(name, old), w.statusPath(name, s))
	}
	if err := w.dir.FS.MkdirAll(w.path("archive_status")); err != nil {
		return err
	}
	return w.dir.FS.Stage(ctx, w.statusPath(name, s), nil)
}

// mark gives a file a status, unless it has one.
func (w pgWAL) mark(ctx context.Context, name string, s status) error {
	if w.status(name) != unmarked {
		return nil
	}
	return w.setStatus(ctx, name, s)
}

// remove removes a file and then its status.
func (w pgWAL) remove(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := w.dir.FS.Remove(w.path(name)); err != nil {
			return err
		}
	}
	err := w.dir.FS.Sync(ctx) // without its status a file would be archived
	for _, name := range names {
		if err == nil {
			err = w.setStatus(ctx, name, unmarked)
		}
	}
	return err
}

// begun reports whether a segment's first page was written under its name.
// A recycled one still carries an old address.
func (w pgWAL) begun(f walFile) bool {
	head := walsource.PeekHeader(&wal.Segment{Path: w.path(f.name)})
	return head != nil && head.Address() == f.start
}

// syncFiles syncs those of some files that are still there.
func (w pgWAL) syncFiles(ctx context.Context, paths []string) error {
	var syncs errgroup.Group
	syncs.SetLimit(8)
	for _, path := range paths {
		syncs.Go(func() error {
			file, err := w.dir.FS.Open(path, os.O_RDONLY)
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

// syncArchive makes WAL that has been read in place durable.
func (w pgWAL) syncArchive(ctx context.Context, sources *walsource.Set) error {
	err := w.syncFiles(ctx, sources.TakeUnsynced())
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOTSUP) {
		return nil // a read-only or remote archive has nothing to sync
	}
	return err
}

// find opens the file of a log that holds the byte at lsn.
func (w pgWAL) find(ctx context.Context, log walcursor.Log, lsn wal.LSN) (wal.Timeline, wal.Segment, error) {
	start, h := w.size.Start(lsn), log.History
	for i := len(h) - 1; i >= 0; i-- {
		if b := h[i]; b.Start < start+wal.LSN(w.size) && b.Timeline >= h.At(lsn) {
			if segment, err := log.Source.Open(ctx, b.Timeline, start); !errors.Is(err, fs.ErrNotExist) {
				return b.Timeline, segment, err
			}
		}
	}
	return 0, wal.Segment{}, fmt.Errorf("the segment %s has gone since it was replayed", w.size.Name(h.At(lsn), lsn))
}

// content returns a segment's bytes from an offset on.
func (w pgWAL) content(ctx context.Context, segment wal.Segment, offset int64) (io.ReadCloser, error) {
	if segment.Content == nil {
		file, err := w.dir.FS.Open(segment.Path, os.O_RDONLY)
		return durable.NewReader(ctx, file, offset), err
	}
	if _, err := io.CopyN(io.Discard, segment.Content, offset); err != nil {
		return nil, errors.Join(err, segment.Content.Close())
	}
	return segment.Content, nil
}

// open returns a log's bytes from one position on, out of the segment that holds
// the WAL just before end.
func (w pgWAL) open(ctx context.Context, log walcursor.Log, from, end wal.LSN) (io.ReadCloser, error) {
	_, segment, err := w.find(ctx, log, end-1)
	if err != nil {
		return nil, err
	}
	return w.content(ctx, segment, int64(from-w.size.Start(from)))
}

func (w pgWAL) temp() string { return w.path(walTempPrefix + "pgahead") }

// install puts a whole segment in pg_wal at once: content, then zeros.
func (w pgWAL) install(ctx context.Context, name string, content io.Reader) error {
	if err := w.dir.FS.Remove(w.temp()); err != nil { // it may be a link to a file that matters
		return err
	}
	file, err := w.dir.FS.Open(w.temp(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	buffer := make([]byte, aio.LargestCombineLimit)
	for offset := int64(0); offset < int64(w.size) && err == nil; offset += int64(len(buffer)) {
		var n int
		if n, err = io.ReadFull(content, buffer); err == nil || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			clear(buffer[n:])
			_, err = file.WriteAt(ctx, buffer, offset)
		}
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, w.dir.FS.Remove(w.temp()))
	}
	return w.dir.FS.Rename(ctx, w.temp(), w.path(name))
}

// installCopy copies a segment to pg_wal, and closes it.
func (w pgWAL) installCopy(ctx context.Context, name string, segment wal.Segment) error {
	content, err := w.content(ctx, segment, 0)
	if err != nil {
		return err
	}
	return errors.Join(w.install(ctx, name, content), content.Close())
}

// installFetched puts a file that a command has fetched in pg_wal, by a link if
// it can. The server writes into old segments, so a file that the command has
// itself linked from the archive is copied.
func (w pgWAL) installFetched(ctx context.Context, name, path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if have, err := os.Lstat(w.path(name)); err == nil && os.SameFile(have, info) {
		return nil
	}
	if err := w.dir.FS.Remove(w.temp()); err != nil {
		return err
	}
	const ownerWrites = 0o200
	ours := info.Mode().IsRegular() && info.Mode()&ownerWrites != 0 && info.Sys().(*syscall.Stat_t).Nlink == 1
	if !ours || w.dir.FS.Link(path, w.temp()) != nil {
		if err := w.dir.FS.CopyFile(ctx, path, w.temp()); err != nil {
			return err
		}
	}
	return w.dir.FS.Rename(ctx, w.temp(), w.path(name))
}

// holdsMore reports whether pg_wal's copy of a segment has more WAL than the file at path.
func (w pgWAL) holdsMore(name, path string) (bool, error) {
	_, start, ok := w.size.ParseName(name)
	if !ok || !w.begun(walFile{name: name, start: start}) {
		return false, nil
	}
	ours, err := walsource.Extent(wal.Segment{Path: w.path(name)}, start)
	if err != nil {
		return false, err
	}
	theirs, err := walsource.Extent(wal.Segment{Path: path}, start)
	return ours > theirs, err
}

// writePages writes a writer's pages into pg_wal, each durable before the next,
// so that a power loss leaves no valid page behind an invalid one.
func (w pgWAL) writePages(ctx context.Context, tli wal.Timeline, pages *walfmt.Writer) error {
	for at, data := pages.Bytes(); len(data) > 0; at, data = at+walfmt.PageSize, data[walfmt.PageSize:] {
		name, offset := w.size.Name(tli, at), int64(at-w.size.Start(at))
		info, err := os.Stat(w.path(name))
		switch {
		case offset == 0 && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0):
			err = w.install(ctx, name, bytes.NewReader(nil))
		case err == nil && info.Size() < int64(w.size):
			err = os.Truncate(w.path(name), int64(w.size))
		case errors.Is(err, fs.ErrNotExist):
			err = fmt.Errorf("cannot append to the WAL: %w", err)
		}
		if err != nil {
			return err
		}
		if err := w.dir.writeInPlace(ctx, w.path(name), data[:walfmt.PageSize], offset); err != nil {
			return err
		}
	}
	return nil
}
