package bufpool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/pgahead/pgahead/aio"
)

// ErrBeyondEnd is the cause of a PageError for a block that the file does not wholly contain.
var ErrBeyondEnd = errors.New("the file ends before this block does")

// A PageError says why one page could not be read or was not accepted.
type PageError struct {
	Path  string // of the segment
	Block Block
	Err   error // from the engine or from Verify, or ErrBeyondEnd or ErrExhausted
}

// Error names the file, the block and the cause.
func (e *PageError) Error() string { return fmt.Sprintf("%s: block %d: %v", e.Path, e.Block, e.Err) }

// Unwrap returns the cause.
func (e *PageError) Unwrap() error { return e.Err }

// FileOptions describe a File. The zero value is one plain file.
type FileOptions struct {
	// SegmentBlocks, if not zero, is the number of blocks in each segment.
	SegmentBlocks Block

	// SegmentPath names segment n. The default is path, path.1, path.2 and so on.
	SegmentPath func(path string, n int64) string

	// Verify, if set, checks each page that has been read. It runs in the first
	// goroutine that waits for the page, or on a worker if the engine has
	// FinishInWorker. It must not change the page or use the pool.
	Verify func(block Block, page []byte) error
}

// A File is a sequence of pages that nobody changes while it is open.
type File struct {
	pool    *Pool
	id      uint64
	path    string
	content io.ReaderAt // nil if path is to be read
	options FileOptions
	closed  atomic.Bool // set under pool.mu
}

// Open opens the first segment of a file for reading. The others are opened when
// needed. A pool may have any number of files: it keeps to a quarter of the
// process's descriptors, and opens a segment again if it had to close it.
func (p *Pool) Open(path string, options FileOptions) (*File, error) {
	if options.SegmentBlocks < 0 {
		return nil, fmt.Errorf("%s: a segment cannot have %d blocks", path, options.SegmentBlocks)
	}
	f := p.OpenContent(path, nil, options)
	s, _, err := f.borrow(0)
	if err != nil {
		return nil, err
	}
	f.giveBack(s)
	return f, nil
}

// OpenContent is like Open for pages that are in no file. Block n lies in content
// at n times the page size, whatever the segments, and name serves for errors.
// Those who wait for pages read them, so content must allow concurrent reads.
func (p *Pool) OpenContent(name string, content io.ReaderAt, options FileOptions) *File {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.files++
	return &File{pool: p, id: p.files, path: name, content: content, options: options}
}

// Pool returns the pool that opened the file.
func (f *File) Pool() *Pool { return f.pool }

// Blocks returns the file's length in whole pages. The file ends with the first segment
// that is not full. Content has a length only if it has the method Size() int64.
func (f *File) Blocks() (Block, error) {
	pageSize, full := int64(f.pool.pageSize), f.options.SegmentBlocks
	if sized, ok := f.content.(interface{ Size() int64 }); ok {
		return Block(sized.Size() / pageSize), nil
	} else if f.content != nil {
		return 0, fmt.Errorf("%s: its content tells no size: %w", f.path, errors.ErrUnsupported)
	}
	for first := Block(0); ; first += full {
		s, _, err := f.borrow(first)
		if first > 0 && errors.Is(err, os.ErrNotExist) {
			return first, nil
		} else if err != nil {
			return 0, err
		}
		size, err := s.file.Size()
		f.giveBack(s)
		switch n := Block(size / pageSize); {
		case err != nil:
			return 0, err
		case full == 0 || n < full:
			return first + n, nil
		case n > full:
			return 0, fmt.Errorf("%s has %d blocks, and a segment at most %d", s.file.Name(), n, full)
		}
	}
}

// Get returns a block's page, pinned and verified, and reads it if need be.
// Its error is a *PageError or the context's, and then nothing is pinned.
func (f *File) Get(ctx context.Context, block Block) (*Buffer, error) {
	b, _, err := f.Pin(block)
	if err != nil {
		return nil, err
	}
	if err := b.Wait(ctx); err != nil {
		b.Release()
		return nil, err
	}
	return b, nil
}

// Pin pins a block's buffer and does no I/O; hit reports whether the page is
// there or is being read. Pin and then [Buffer.Wait] do what Get does. Its error
// is a *PageError.
func (f *File) Pin(block Block) (b *Buffer, hit bool, err error) { return f.pin(block, false) }

// pin with ahead set is lookahead.Reader.PinAhead.
func (f *File) pin(block Block, ahead bool) (b *Buffer, hit bool, err error) {
	p := f.pool
	if !f.addressable(block) {
		return nil, false, f.pageError(block, ErrBeyondEnd)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.closed.Load() || p.closed {
		return nil, false, f.pageError(block, os.ErrClosed)
	}
	switch b = p.find(f, block); {
	case b == nil:
		b = p.assign(f, block, ahead)
	case b.pins == 0 && ahead && p.scarce():
		b = nil
	default:
		b.pins++
		if hit = b.getState() != empty; hit {
			p.stats.Hits++
		}
	}
	switch {
	case b != nil:
		p.idle.use(b)
		return b, hit, nil
	case ahead:
		return nil, false, ErrExhausted
	}
	return nil, false, f.pageError(block, ErrExhausted)
}

// Close forgets the file's pages and closes its segments. Buffers that are
// pinned stay valid until they are released.
func (f *File) Close() (err error) {
	p := f.pool
	p.mu.Lock()
	f.closed.Store(true)
	for _, buffers := range p.buffers {
		for i := range buffers {
			if b := &buffers[i]; b.file == f && b.pins == 0 {
				p.drop(b)
			}
		}
	}
	p.mu.Unlock()
	return p.segments.close(f)
}

// addressable reports whether a block's offset can be expressed at all.
func (f *File) addressable(block Block) bool {
	return block >= 0 && block < math.MaxInt64/aio.LargestCombineLimit
}

// locate returns the segment of a block and its place there.
func (f *File) locate(block Block) (n int64, within Block) {
	if size := f.options.SegmentBlocks; size > 0 && block > 0 {
		return int64(block / size), block % size
	}
	return 0, block
}

func (f *File) segmentPath(n int64) string {
	switch {
	case f.options.SegmentPath != nil:
		return f.options.SegmentPath(f.path, n)
	case n == 0:
		return f.path
	}
	return f.path + "." + strconv.FormatInt(n, 10)
}

func (f *File) verify(block Block, page []byte) error {
	if f.options.Verify == nil {
		return nil
	}
	return f.options.Verify(block, page)
}

func (f *File) pageError(block Block, cause error) error {
	n, _ := f.locate(block)
	return &PageError{Path: f.segmentPath(n), Block: block, Err: cause}
}
