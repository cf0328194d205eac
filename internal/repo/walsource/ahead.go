package walsource

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/wal"
)

const (
	defaultMemory = 256 << 20
	// heldByReader is how many expanded segments a reader keeps open at once.
	heldByReader = 1
)

// packed is a segment that has to be decoded or checked before it is read.
type packed struct {
	path    string
	version string // differs if the file under that path has changed, as far as is known
	partial bool
	// open returns at most a segment's bytes, and io.EOF only if they are sound.
	open func(context.Context) (io.ReadCloser, error)
}

// expander reads packed segments into memory, ahead of a reader that goes
// through them in order. One that jumps about gets only what it asks for.
type expander struct {
	size wal.SegmentSize
	room int  // how many segments the memory holds
	jobs int  // CPUs
	keep bool // a whole segment stays after it has been read, until its place is needed

	depth      int // how far ahead it may work
	distance   int // how far ahead it works now
	last       wal.LSN
	clock      int // counts the uses of expansions
	expansions map[segmentID]*expansion
	spare      chan []byte
	decoding   *semaphore.Weighted // more decoders than this would push each other out of the caches
	ctx        context.Context     // of the background work
	stop       context.CancelFunc
}

// expansion is a segment on its way into memory, or there.
type expansion struct {
	packed
	used   int // by the expander's clock
	cancel context.CancelFunc
	done   chan struct{}

	content []byte
	err     error
	holders atomic.Int32 // of content: the expander, and each open reader
}

func newExpander(size wal.SegmentSize, opts Options) *expander {
	e := &expander{size: size, room: int(cmp.Or(opts.Memory, defaultMemory) / int64(size)), jobs: cmp.Or(opts.Jobs, runtime.GOMAXPROCS(0))}
	e.expansions, e.spare = map[segmentID]*expansion{}, make(chan []byte, min(e.room, 2*e.jobs+heldByReader))
	e.decoding = semaphore.NewWeighted(int64(2 * e.jobs))
	e.ctx, e.stop = context.WithCancel(context.Background())
	e.setWaiting(0)
	return e
}

// setWaiting allows for as many more segments as may be waiting for a network.
func (e *expander) setWaiting(n int) { e.depth = max(0, min(e.room-heldByReader, 2*e.jobs+n)) }

// open returns a segment from memory. following names the whole segments that come
// after it, and reports false for one that is not worth starting on.
func (e *expander) open(ctx context.Context, id segmentID, p packed, following func(segmentID) (packed, bool)) (wal.Segment, error) {
	e.pace(id)
	x := e.expansions[id]
	early := x != nil && x.path == p.path && x.version == p.version
	if !early {
		x = e.start(id, p, id)
	}
	e.lookAhead(id, following)
	e.clock++
	x.used = e.clock
	select {
	case <-ctx.Done():
		e.drop(id)
		return wal.Segment{}, ctx.Err()
	case <-x.done:
	}
	if x.err != nil {
		if e.drop(id); early {
			return e.open(ctx, id, p, following) // it may have been half copied then
		}
		return wal.Segment{}, x.err
	}
	x.holders.Add(1)
	content := &expanded{bytes.NewReader(x.content), sync.OnceFunc(func() { e.release(x) })}
	if !e.keep || p.partial {
		e.drop(id)
	}
	return wal.Segment{Path: p.path, Content: content, Partial: p.partial}, nil
}

// pace works further ahead with each segment that follows on the last.
func (e *expander) pace(id segmentID) {
	switch id.start {
	case e.last:
	case e.last + wal.LSN(e.size):
		e.distance = min(max(2*e.distance, e.jobs), e.depth)
	default:
		e.distance = 0
	}
	e.last = id.start
}

func (e *expander) lookAhead(id segmentID, following func(segmentID) (packed, bool)) {
	for i := 1; i <= e.distance; i++ {
		next := id.plus(i, e.size)
		if e.expansions[next] == nil {
			p, ok := following(next)
			if !ok {
				return
			}
			e.start(next, p, id)
		}
		e.expansions[next].used = e.clock
	}
}

// start expands a segment in the background, for a reader that is now at another.
func (e *expander) start(id segmentID, p packed, reader segmentID) *expansion {
	e.drop(id)
	e.makeRoom(reader)
	ctx, cancel := context.WithCancel(e.ctx)
	x := &expansion{packed: p, cancel: cancel, done: make(chan struct{})}
	x.holders.Store(1)
	e.expansions[id] = x
	go func() {
		defer close(x.done)
		x.err = e.fill(ctx, x)
	}()
	return x
}

// makeRoom drops the expansion that was used longest ago, if the memory is full.
func (e *expander) makeRoom(reader segmentID) {
	if len(e.expansions) < e.depth+heldByReader {
		return
	}
	oldest, used := segmentID{}, e.clock+1
	for id, x := range e.expansions {
		if x.used < used && !id.within(e.distance, reader, e.size) {
			oldest, used = id, x.used
		}
	}
	e.drop(oldest)
}

func (e *expander) fill(ctx context.Context, x *expansion) error {
	in, err := x.open(ctx)
	if err != nil {
		return err
	}
	defer in.Close()
	if err := e.decoding.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.decoding.Release(1)
	select {
	case x.content = <-e.spare:
	default:
		x.content = make([]byte, e.size)
	}
	n, err := readToEnd(in, x.content[:e.size])
	x.content = x.content[:n]
	return err
}

// readToEnd reads a stream that fits in buf. Unlike io.ReadFull it does not drop
// an error that comes with the last bytes, or after them.
func readToEnd(in io.Reader, buf []byte) (int, error) {
	n, err := repo.Fill(in, buf)
	if err == nil {
		_, err = io.Copy(io.Discard, in)
	} else if err == io.EOF {
		err = nil
	}
	return n, err
}

func (e *expander) drop(id segmentID) {
	if x := e.expansions[id]; x != nil {
		delete(e.expansions, id)
		x.cancel()
		<-x.done
		e.release(x)
	}
}

func (e *expander) release(x *expansion) {
	if x.holders.Add(-1) == 0 && x.content != nil {
		select {
		case e.spare <- x.content:
		default:
		}
	}
}

func (e *expander) close() {
	e.stop()
	for id := range e.expansions {
		e.drop(id)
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
