package tarfile

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/pgahead/pgahead/internal/repo/blob"
)

// open also reports whether the codec or the cipher has a checksum of the content.
func (t Tar) open(ctx context.Context) (_ input, checked bool, err error) {
	if t.Seekable() {
		return &cursor{ctx: ctx, tar: t, buffer: bufio.NewReaderSize(nil, 16<<10)}, false, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &stream{cancel: cancel}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	object, err := t.Store.Open(ctx, t.Name, 0, blob.ToEnd)
	if err != nil {
		return nil, false, err
	}
	s.push(object)
	s.push(readAhead(ctx, s.top))
	if t.Decrypt != nil {
		if s.top, err = t.Decrypt(s.top); err != nil {
			return nil, false, err
		}
		checked = true
	}
	if t.Codec != nil {
		encoded := bufio.NewReaderSize(s.top, 64<<10)
		head, err := encoded.Peek(5)
		if err != nil {
			return nil, false, err
		}
		checked = checked || t.Codec.Checked || flagsChecksum(head)
		decoder, err := t.Codec.OpenWhole(encoded)
		if err != nil {
			return nil, false, err
		}
		s.push(decoder)
	}
	s.push(readAhead(ctx, s.top))
	return s, checked, nil
}

// flagsChecksum reads the first frame of lz4 or zstd, which have the flag in one place.
func flagsChecksum(head []byte) bool {
	magic := string(head[:4])
	return (magic == "\x04\x22\x4d\x18" || magic == "\x28\xb5\x2f\xfd") && head[4]&0x04 != 0
}

// stream is the decoded bytes of a tar.
type stream struct {
	top    io.Reader
	stages []io.Closer
	cancel context.CancelFunc
	read   int64
}

func (s *stream) push(r io.ReadCloser) { s.top, s.stages = r, append(s.stages, r) }
func (s *stream) position() int64      { return s.read }

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.top.Read(p)
	s.read += int64(n)
	return n, err
}

// Close goes from the top down, so that no stage is closed while it is being read.
func (s *stream) Close() error {
	s.cancel()
	for i := len(s.stages) - 1; i >= 0; i-- {
		s.stages[i].Close()
	}
	return nil
}

const (
	chunkSize = 256 << 10
	chunks    = 8
)

// ahead reads on a goroutine of its own, which ends with the context.
type ahead struct {
	filled, free chan []byte
	err          error // set before filled is closed
	chunk, rest  []byte
}

func readAhead(ctx context.Context, r io.Reader) *ahead {
	a := &ahead{filled: make(chan []byte, chunks), free: make(chan []byte, chunks)}
	for range chunks {
		a.free <- nil
	}
	go func() {
		defer close(a.filled)
		for a.err == nil {
			select {
			case chunk := <-a.free:
				if chunk == nil {
					chunk = make([]byte, chunkSize)
				}
				a.filled <- chunk[:a.fill(r, chunk[:chunkSize])]
			case <-ctx.Done():
				a.err = ctx.Err()
			}
		}
	}()
	return a
}

// fill is not io.ReadFull, which would make a proper end look like a cut.
func (a *ahead) fill(r io.Reader, chunk []byte) (filled int) {
	for n := 0; filled < len(chunk) && a.err == nil; filled += n {
		n, a.err = r.Read(chunk[filled:])
	}
	return filled
}

func (a *ahead) Read(p []byte) (int, error) {
	for len(a.rest) == 0 {
		if a.chunk != nil {
			a.free <- a.chunk
		}
		if a.chunk = <-a.filled; a.chunk == nil {
			return 0, a.err
		}
		a.rest = a.chunk
	}
	n := copy(p, a.rest)
	a.rest = a.rest[n:]
	return n, nil
}

// Close waits for the goroutine, whose context must have been cancelled.
func (a *ahead) Close() error {
	for range a.filled {
	}
	return nil
}

// A cursor asks for a small range after a jump, and for ever longer ones while it reads on.
const (
	firstWindow = 64 << 10
	lastWindow  = 64 << 20
	// remoteGap is how much it is quicker to read through than to ask anew.
	remoteGap = 2 << 20
)

// cursor is the bytes of a plain tar. archive/tar seeks in it to pass over a member.
type cursor struct {
	ctx    context.Context
	tar    Tar
	at     int64 // of the next Read
	window io.ReadCloser
	buffer *bufio.Reader
	// The buffer gives the bytes from next to end, of a window that had this length.
	next, end, length int64
}

func (c *cursor) position() int64 { return c.at }

func (c *cursor) Seek(offset int64, whence int) (int64, error) {
	if whence != io.SeekCurrent || offset < 0 {
		return 0, errors.ErrUnsupported
	}
	c.at += min(offset, c.tar.Size-c.at)
	return c.at, nil
}

func (c *cursor) Read(p []byte) (int, error) {
	if c.at >= c.tar.Size {
		return 0, io.EOF
	}
	if err := c.reach(); err != nil {
		return 0, err
	}
	n, err := c.buffer.Read(p)
	c.at += int64(n)
	if c.next = c.at; err == io.EOF {
		if err = nil; c.at < c.end {
			err = io.ErrUnexpectedEOF
		}
	}
	return n, err
}

// reach makes the buffer give the byte at the cursor next.
func (c *cursor) reach() (err error) {
	gap := c.at - c.next
	near := gap <= int64(c.buffer.Size()) || c.tar.Store.Remote() && gap <= remoteGap
	if c.window != nil && near && c.at < c.end {
		n, err := c.buffer.Discard(int(gap))
		c.next += int64(n)
		if err == io.EOF {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	c.Close()
	if !near {
		c.length = 0
	}
	c.length = min(max(4*c.length, firstWindow), lastWindow, c.tar.Size-c.at)
	if c.window, err = c.tar.Store.Open(c.ctx, c.tar.Name, c.at, c.length); err != nil {
		c.window = nil
		return err
	}
	c.buffer.Reset(c.window)
	c.next, c.end = c.at, c.at+c.length
	return nil
}

func (c *cursor) Close() error {
	if c.window != nil {
		c.window.Close()
		c.window = nil
	}
	return nil
}
