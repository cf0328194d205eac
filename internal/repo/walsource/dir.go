package walsource

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/wal"
)

type dir struct {
	finder
	engine *aio.Engine
	size   wal.SegmentSize
	follow bool
	plain  bool
	only   string // the one file to see, if set
	memory *expander
}

// OpenDir returns a source that reads an archive directory in place and writes
// nothing. A segment may be plain or compressed with gzip, lz4, zstd, bzip2
// or xz, and whole or partial; a whole one wins. The directory may be laid out
// by Barman or pgBackRest. Files that appear later are seen.
func OpenDir(e *aio.Engine, path string, size wal.SegmentSize, opts Options) (Source, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("cannot open the archive: %v", err)
	} else if !info.IsDir() {
		return nil, fmt.Errorf("the archive %s is not a directory: name the directory that holds the segments", path)
	}
	l, err := layout{roots: []string{path}}, error(nil)
	if !opts.PlainOnly {
		if l, err = findLayout(path); err != nil {
			return nil, err
		}
	}
	return &dir{finder: finder{l, path, map[string]*listing{}}, engine: e, size: size, follow: opts.Follow, plain: opts.PlainOnly, memory: newExpander(size, opts)}, nil
}

// OpenFile is like OpenDir for the directory that holds path, but sees no
// segment other than that file.
func OpenFile(e *aio.Engine, path string, size wal.SegmentSize, opts Options) (Source, error) {
	src, err := OpenDir(e, filepath.Dir(path), size, opts)
	if err == nil {
		src.(*dir).only = filepath.Base(path)
	}
	return src, err
}

// locate is find, within what the options let the source see.
func (d *dir) locate(name string) (File, error) {
	path := filepath.Join(d.path, name)
	switch {
	case d.plain:
		return fileAt(path), checkFile(path)
	case d.only == "" || len(name) != segmentLength:
		return d.find(name)
	case stem(d.only) == name:
		return fileAt(filepath.Join(d.path, d.only)), nil
	}
	return File{}, absentError(path + " is not the file named")
}

func (d *dir) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	id := segmentID{tli, start}
	segment, err := d.open(ctx, id)
	switch {
	case isAbsent(err):
		// A file can vanish between two looks, as when it is compressed.
		segment, err = d.open(ctx, id)
	case d.follow && isShort(err):
		if later, _ := d.later(id, d.size); len(later) == 0 {
			return segment, absentError(d.name(id) + " is not complete yet in " + d.path)
		}
		return d.open(ctx, id) // it may have been completed before the next appeared
	}
	return segment, d.unlessGone(err)
}

// unlessGone keeps the loss of the whole archive from passing for that of one file.
func (d *dir) unlessGone(err error) error {
	if err != nil {
		if _, gone := os.Stat(d.roots[0]); gone != nil {
			return fmt.Errorf("the archive has gone: %v", gone)
		}
	}
	return err
}

func (d *dir) name(id segmentID) string { return d.size.Name(id.timeline, id.start) }

func (d *dir) open(ctx context.Context, id segmentID) (wal.Segment, error) {
	f, err := d.locate(d.name(id))
	if err != nil {
		return wal.Segment{}, err
	}
	head, length, err := readHead(f.Path, codec.MagicLength)
	switch {
	case err != nil:
		return wal.Segment{}, unreadable(f.Path, err)
	case codecOf(head) == nil && f.sha1 == "":
		if length > int64(d.size) || length < int64(d.size) && f.kind != partial {
			return wal.Segment{}, wrongSize(f.Path, length, d.size)
		}
		return wal.Segment{Path: f.Path, Partial: f.kind == partial}, nil
	case d.plain:
		return wal.Segment{}, fmt.Errorf("%s is compressed: make restore_command pass it through %s -dc", f.Path, codecOf(head).Program)
	case d.memory.depth == 0:
		s, err := openSegment(d.memory.ctx, d.engine, f, d.size)
		if err != nil {
			return wal.Segment{}, err
		}
		return wal.Segment{Path: f.Path, Content: s, Partial: f.kind == partial}, nil
	}
	return d.memory.open(ctx, id, d.pack(f), d.following)
}

// following returns a segment that is whole, and compressed or has a checksum.
func (d *dir) following(id segmentID) (packed, bool) {
	f, err := d.locate(d.name(id))
	if err != nil || f.kind != whole || d.only != "" {
		return packed{}, false
	}
	head, _, _ := readHead(f.Path, codec.MagicLength)
	return d.pack(f), codecOf(head) != nil || f.sha1 != ""
}

func (d *dir) pack(f File) packed {
	return packed{path: f.Path, partial: f.kind == partial, open: func(ctx context.Context) (io.ReadCloser, error) {
		return openSegment(ctx, d.engine, f, d.size)
	}}
}

func (d *dir) Later(_ context.Context, tli wal.Timeline, start wal.LSN) ([]wal.LSN, error) {
	if d.only != "" {
		return nil, nil
	}
	return d.later(segmentID{tli, start}, d.size)
}

func (d *dir) ReadFile(ctx context.Context, name string) ([]byte, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	f, err := d.locate(name)
	if err != nil {
		return nil, d.unlessGone(err)
	}
	return readHistory(ctx, d.engine, f.Path)
}

func readHistory(ctx context.Context, e *aio.Engine, path string) ([]byte, error) {
	if err := checkFile(path); err != nil {
		return nil, err
	}
	s, err := openStream(ctx, e, path)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	return readSmall(path, s)
}

func readSmall(path string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSmallFile+1))
	if err != nil {
		return nil, &FileError{Path: path, Problem: fmt.Sprintf("cannot be read (%v)", err)}
	} else if len(data) > maxSmallFile {
		return nil, &FileError{Path: path, Problem: "is far too large for a history file"}
	}
	return data, nil
}

func (d *dir) Close() error {
	d.memory.close()
	return nil
}

// folderFiles lets a probe read a folder.
type folderFiles struct {
	engine *aio.Engine
	size   wal.SegmentSize
}

func (d folderFiles) history(ctx context.Context, f File) ([]byte, error) {
	if !f.Readable() {
		return nil, f.NotUnderstood()
	}
	return readHistory(ctx, d.engine, f.Path)
}

func (d folderFiles) head(ctx context.Context, f File) ([]byte, error) {
	if err := checkFile(f.Path); err != nil {
		return nil, err
	}
	head, _, err := readHead(f.Path, walfmt.LongHeaderSize)
	if codecOf(head) != nil {
		head = FirstHeader(ctx, d.engine, f.Path)
	}
	return head, unreadable(f.Path, err)
}

func (d folderFiles) content(ctx context.Context, f File) (io.ReadCloser, error) {
	s, err := openSegment(ctx, d.engine, f, d.size)
	if err != nil {
		return nil, err
	}
	s.mayBeShort = f.kind != whole || s.decoder == nil
	return s, nil
}
