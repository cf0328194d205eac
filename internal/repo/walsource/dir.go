package walsource

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/wal"
)

const (
	defaultMemory = 256 << 20
	// heldByReader is how many expanded segments a reader keeps open at once.
	heldByReader = 2
)

type dir struct {
	finder
	engine *aio.Engine
	size   wal.SegmentSize
	follow bool
	plain  bool
	only   string // the one file to see, if set

	depth   int // segments to expand ahead; 0 if memory allows only streaming
	ahead   map[segmentID]*expansion
	spare   chan []byte
	ctx     context.Context // of the background work
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// expansion is a compressed segment on its way into memory.
type expansion struct {
	file    File
	done    chan struct{}
	content []byte
	err     error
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
	d := &dir{finder: finder{l, path, map[string]*listing{}}, engine: e, size: size, follow: opts.Follow, plain: opts.PlainOnly, ahead: map[segmentID]*expansion{}}
	room := int(cmp.Or(opts.Memory, defaultMemory)/int64(size)) - heldByReader
	d.depth = max(0, min(room, 2*cmp.Or(opts.Jobs, runtime.GOMAXPROCS(0))))
	d.spare = make(chan []byte, d.depth+heldByReader)
	d.ctx, d.stop = context.WithCancel(context.Background())
	return d, nil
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
	x := d.ahead[id]
	delete(d.ahead, id)
	d.dropBehind(id)
	if x != nil {
		// One that failed is tried afresh: it may have been half copied then.
		if segment, err := d.await(ctx, x); err == nil {
			d.lookAhead(id)
			return segment, nil
		}
	}
	f, err := d.locate(d.name(id))
	if err != nil {
		return wal.Segment{}, err
	}
	head, length, err := readHead(f.Path, magicLength)
	switch {
	case err != nil:
		return wal.Segment{}, unreadable(f.Path, err)
	case formatOf(head) == nil && f.sha1 == "":
		if length > int64(d.size) || length < int64(d.size) && f.kind != partial {
			return wal.Segment{}, wrongSize(f.Path, length, d.size)
		}
		return wal.Segment{Path: f.Path, Partial: f.kind == partial}, nil
	case d.plain:
		return wal.Segment{}, fmt.Errorf("%s is compressed: make restore_command pass it through %s -dc", f.Path, formatOf(head).program)
	case d.depth == 0:
		s, err := openSegment(d.ctx, d.engine, f, d.size)
		if err != nil {
			return wal.Segment{}, err
		}
		return wal.Segment{Path: f.Path, Content: s, Partial: f.kind == partial}, nil
	}
	x = d.expand(f)
	d.lookAhead(id)
	return d.await(ctx, x)
}

// dropBehind forgets the work that a reader now at id will not ask for.
func (d *dir) dropBehind(id segmentID) {
	for other, x := range d.ahead {
		if !other.within(d.depth, id, d.size) {
			<-x.done
			d.recycle(x.content)
			delete(d.ahead, other)
		}
	}
}

// lookAhead starts on the whole, compressed segments that follow id.
func (d *dir) lookAhead(id segmentID) {
	for i := 1; i <= d.depth && d.only == ""; i++ {
		next := id.plus(i, d.size)
		if d.ahead[next] != nil {
			continue
		}
		f, err := d.locate(d.name(next))
		if err != nil || f.kind != whole {
			return
		}
		if head, _, _ := readHead(f.Path, magicLength); formatOf(head) == nil && f.sha1 == "" {
			return
		}
		d.ahead[next] = d.expand(f)
	}
}

func (d *dir) expand(f File) *expansion {
	x := &expansion{file: f, done: make(chan struct{})}
	d.workers.Go(func() {
		defer close(x.done)
		var s *segmentStream
		if s, x.err = openSegment(d.ctx, d.engine, f, d.size); x.err != nil {
			return
		}
		defer s.Close()
		select {
		case x.content = <-d.spare:
		default:
			x.content = make([]byte, d.size)
		}
		var n int
		n, x.err = s.fill(x.content[:d.size])
		x.content = x.content[:n]
	})
	return x
}

func (d *dir) await(ctx context.Context, x *expansion) (wal.Segment, error) {
	select {
	case <-ctx.Done():
		return wal.Segment{}, ctx.Err()
	case <-x.done:
	}
	if x.err != nil {
		d.recycle(x.content)
		return wal.Segment{}, x.err
	}
	content := &expanded{bytes.NewReader(x.content), sync.OnceFunc(func() { d.recycle(x.content) })}
	return wal.Segment{Path: x.file.Path, Content: content, Partial: x.file.kind == partial}, nil
}

func (d *dir) recycle(buf []byte) {
	if buf != nil {
		select {
		case d.spare <- buf:
		default:
		}
	}
}

// expanded lends a buffer to the reader until it is closed.
type expanded struct {
	*bytes.Reader
	release func()
}

func (e *expanded) Close() error {
	e.Reset(nil)
	e.release()
	return nil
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
	d.stop()
	d.workers.Wait()
	clear(d.ahead)
	return nil
}
