package pgbackrest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/bits"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
)

// chunkSize is how much of an object is read at a time.
const chunkSize = 256 << 10

var errClosed = errors.New("read after close")

// A buffer is pooled memory, of a capacity that is a power of two.
type buffer struct{ bytes []byte }

var buffers [bits.UintSize]sync.Pool

func newBuffer(size int64) *buffer {
	class := bits.Len64(uint64(max(size, 4<<10) - 1))
	b, ok := buffers[class].Get().(*buffer)
	if !ok {
		b = &buffer{make([]byte, 1<<class)}
	}
	b.bytes = b.bytes[:size]
	return b
}

func (b *buffer) release() {
	if b != nil {
		buffers[bits.Len(uint(cap(b.bytes)-1))].Put(b)
	}
}

// An extent is a range of an object's bytes.
type extent struct {
	object         string
	offset, length int64 // the length may be blob.ToEnd
}

func (e extent) end() int64 { return e.offset + e.length }

func compareExtents(a, b extent) int {
	return cmp.Or(strings.Compare(a.object, b.object), cmp.Compare(a.offset, b.offset))
}

// join returns the extent from e's start to next's end, if at most gap bytes part them.
func (e extent) join(next extent, gap int64) (extent, bool) {
	if e.object != next.object || next.offset < e.end() || next.offset-e.end() > gap {
		return e, false
	}
	return extent{e.object, e.offset, next.end() - e.offset}, true
}

// A stream reads an extent one chunk ahead of its user, from the moment it is made.
type stream struct {
	chunks <-chan chunk
	cancel context.CancelFunc
	chunk        // the one in use
	at     int64 // in the object, of the next byte
}

type chunk struct {
	buf    *buffer
	unread []byte
	err    error // follows the bytes
}

func fetch(ctx context.Context, store blob.Store, e extent, size int64) *stream {
	if e.length != blob.ToEnd {
		size = min(size, e.length+1) // one more, to meet the end in the same chunk
	}
	ctx, cancel := context.WithCancel(ctx)
	chunks := make(chan chunk)
	go func() {
		defer close(chunks)
		r, err := store.Open(ctx, e.object, e.offset, e.length)
		if err != nil {
			chunks <- chunk{err: err}
			return
		}
		defer r.Close()
		for err == nil {
			buf, n := newBuffer(size), 0
			if err = ctx.Err(); err == nil {
				n, err = repo.Fill(r, buf.bytes)
			}
			chunks <- chunk{buf, buf.bytes[:n], err}
		}
	}()
	return &stream{chunks: chunks, cancel: cancel, at: e.offset}
}

// wait returns once the next Read need not wait.
func (s *stream) wait() {
	for len(s.unread) == 0 && s.err == nil {
		s.buf.release()
		s.chunk = <-s.chunks
	}
}

func (s *stream) Read(p []byte) (int, error) {
	if s.wait(); len(s.unread) == 0 {
		return 0, s.err
	}
	n := copy(p, s.unread)
	s.unread, s.at = s.unread[n:], s.at+int64(n)
	return n, nil
}

// cause returns the store's failure if there was one, and otherwise err. A decoder
// may report a lost connection in words of its own, which would pass for damage.
func (s *stream) cause(err error) error {
	if s.err != nil && s.err != io.EOF {
		return s.err
	}
	return err
}

func (s *stream) Close() error {
	s.cancel()
	s.buf.release()
	for c := range s.chunks {
		c.buf.release()
	}
	s.chunk = chunk{err: errClosed}
	return nil
}

// A cache is extents that were read whole, in order. One that could not be is left
// out, so that each file in it meets its own error, or none, by asking the store.
type cache []cached

type cached struct {
	extent
	buf *buffer
}

// load adds extents, reading several at once. Its error is never one of damage.
func (c *cache) load(ctx context.Context, store blob.Store, extents ...extent) error {
	pieces := make([]cached, len(extents))
	g, ctx := requests(ctx, store)
	for i, e := range extents {
		g.Go(func() error {
			r, err := store.Open(ctx, e.object, e.offset, e.length)
			if err == nil {
				defer r.Close()
				buf := newBuffer(e.length)
				if _, err = io.ReadFull(r, buf.bytes); err == nil {
					pieces[i] = cached{e, buf}
				}
			}
			if isDamage(explain(e.object, cutShort(err))) {
				return nil
			}
			return err
		})
	}
	err := g.Wait()
	*c = append(*c, slices.DeleteFunc(pieces, func(p cached) bool { return p.buf == nil })...)
	slices.SortFunc(*c, func(a, b cached) int { return compareExtents(a.extent, b.extent) })
	return err
}

func (c cache) find(e extent) ([]byte, bool) {
	i, found := slices.BinarySearchFunc(c, e, func(p cached, e extent) int { return compareExtents(p.extent, e) })
	if !found {
		i--
	}
	if i < 0 || e.length == blob.ToEnd || c[i].object != e.object || c[i].end() < e.end() {
		return nil, false
	}
	return c[i].buf.bytes[e.offset-c[i].offset:][:e.length], true
}

func (c cache) release() {
	for _, p := range c {
		p.buf.release()
	}
}

// requests returns a group for as many requests at once as are worth making.
func requests(ctx context.Context, store blob.Store) (*errgroup.Group, context.Context) {
	g, ctx := errgroup.WithContext(ctx)
	if g.SetLimit(1); store.Remote() {
		g.SetLimit(requestsAtOnce)
	}
	return g, ctx
}
