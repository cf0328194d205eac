package archive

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
	listing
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
	form    form
	done    chan struct{}
	content []byte
	err     error
}

// OpenDir returns a source that reads an archive directory in place and writes
// nothing. A segment may be plain or compressed with gzip, lz4 or zstd, and
// whole or partial; a whole one wins. Files that appear later are seen.
func OpenDir(e *aio.Engine, path string, size wal.SegmentSize, opts Options) (Source, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("cannot open the archive: %v", err)
	} else if !info.IsDir() {
		return nil, fmt.Errorf("the archive %s is not a directory: name the directory that holds the segments", path)
	}
	d := &dir{listing: listing{path: path}, engine: e, size: size, follow: opts.Follow, plain: opts.PlainOnly, ahead: map[segmentID]*expansion{}}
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

func (d *dir) find(id segmentID) (form, error) {
	if _, err := os.Lstat(d.file(id)); d.plain && isAbsent(err) {
		return form{}, absentError(d.file(id) + " does not exist")
	}
	if d.only == "" {
		return findSegment(d.file(id))
	}
	if name, partial, _ := SegmentName(d.only); name == d.size.Name(id.timeline, id.start) {
		return form{filepath.Join(d.path, d.only), partial}, nil
	}
	return form{}, absentError(d.file(id) + " is not the file named")
}

func (d *dir) Open(ctx context.Context, tli wal.Timeline, start wal.LSN) (wal.Segment, error) {
	id := segmentID{tli, start}
	segment, err := d.open(ctx, id)
	switch {
	case isAbsent(err):
		// A file can vanish between two looks, as when it is compressed.
		if segment, err = d.open(ctx, id); isAbsent(err) {
			if _, gone := os.Stat(d.path); gone != nil {
				return segment, fmt.Errorf("the archive has gone: %v", gone)
			}
		}
	case d.follow && isShort(err):
		if later, _ := d.later(id, d.size); len(later) == 0 {
			return segment, absentError(d.file(id) + " is not complete yet")
		}
		return d.open(ctx, id) // it may have been completed before the next appeared
	}
	return segment, err
}

func (d *dir) file(id segmentID) string {
	return filepath.Join(d.path, d.size.Name(id.timeline, id.start))
}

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
	f, err := d.find(id)
	if err != nil {
		return wal.Segment{}, err
	}
	head, length, err := readHead(f.path, 4)
	switch {
	case err != nil:
		return wal.Segment{}, err
	case formatOf(head) == nil:
		if length > int64(d.size) || length < int64(d.size) && !f.partial {
			return wal.Segment{}, wrongSize(f.path, length, d.size)
		}
		return wal.Segment{Path: f.path, Partial: f.partial}, nil
	case d.plain:
		return wal.Segment{}, fmt.Errorf("%s is compressed: make restore_command pass it through %s -dc", f.path, formatOf(head).program)
	case d.depth == 0:
		s, err := d.stream(d.ctx, f)
		if err != nil {
			return wal.Segment{}, err
		}
		return wal.Segment{Path: f.path, Content: s, Partial: f.partial}, nil
	}
	x = d.expand(f)
	d.lookAhead(id)
	return d.await(ctx, x)
}

func (d *dir) stream(ctx context.Context, f form) (*segmentStream, error) {
	s, err := openStream(ctx, d.engine, f.path)
	return &segmentStream{stream: s, ctx: ctx, form: f, size: d.size}, err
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
		path, _ := findWhole(d.file(next))
		if head, _, _ := readHead(path, 4); formatOf(head) == nil {
			return
		}
		d.ahead[next] = d.expand(form{path: path})
	}
}

func (d *dir) expand(f form) *expansion {
	x := &expansion{form: f, done: make(chan struct{})}
	d.workers.Go(func() {
		defer close(x.done)
		var s *segmentStream
		if s, x.err = d.stream(d.ctx, f); x.err != nil {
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
	return wal.Segment{Path: x.form.path, Content: content, Partial: x.form.partial}, nil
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
	path, err := findWhole(filepath.Join(d.path, name))
	if err != nil {
		return nil, err
	} else if path == "" || d.plain && filepath.Base(path) != name {
		return nil, absentError(filepath.Join(d.path, name) + " does not exist")
	}
	s, err := openStream(ctx, d.engine, path)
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
