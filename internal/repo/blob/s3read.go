package blob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
)

const (
	// partSize is what one request reads ahead. It hides the wait for a request
	// behind the bytes of a few others.
	partSize   = 4 << 20
	partsAhead = 6 // of one reader
	// directParts is how many one request covers when no memory is free.
	directParts = 4
	// committed is how much a reader must take before anything is read ahead for it.
	committed = 256 << 10
)

var errReplaced = lasting{errors.New("it was replaced while it was being read: run again")}

// version is one state of an object.
type version struct {
	etag     string
	size     int64
	modified int64
}

// get requests the bytes from one offset up to another, of the version with that
// ETag if one is given.
func (b *bucket) get(ctx context.Context, key, etag string, from, to int64) (io.ReadCloser, version, error) {
	var opts minio.GetObjectOptions
	opts.Set("Range", fmt.Sprintf("bytes=%d-%d", from, to-1))
	if etag != "" {
		opts.Set("If-Match", `"`+etag+`"`)
	}
	body, info, header, err := b.client.GetObject(ctx, b.name, key, opts)
	if hasStatus(err, http.StatusPreconditionFailed) {
		return nil, version{}, errReplaced
	} else if err != nil {
		return nil, version{}, err
	}
	first, last, size := int64(0), info.Size-1, info.Size
	if sent := header.Get("Content-Range"); sent != "" {
		_, err = fmt.Sscanf(sent, "bytes %d-%d/%d", &first, &last, &size)
	}
	if err != nil || size < 0 || size > 0 && first != from {
		body.Close()
		return nil, version{}, lasting{errors.New("the server does not send the range of bytes that is asked for: check any proxy in between")}
	}
	return body, version{info.ETag, size, info.LastModified.Unix()}, nil
}

func hasStatus(err error, status int) bool {
	answer, ok := errors.AsType[minio.ErrorResponse](err)
	return ok && answer.StatusCode == status
}

// span reads a stretch of one version of an object. When its connection breaks
// it asks for the rest.
type span struct {
	*bucket
	ctx     context.Context
	key     string
	version version
	at, end int64
	body    io.ReadCloser // nil between connections
}

func (s *span) Read(p []byte) (n int, err error) {
	if s.at >= s.end {
		return 0, io.EOF
	}
	err = s.retry(s.ctx, func() (err error) {
		n, err = s.readOnce(p[:min(int64(len(p)), s.end-s.at)])
		return err
	})
	if err != nil {
		return 0, s.accessError(s.ctx, s.key, err)
	}
	return n, nil
}

func (s *span) readOnce(p []byte) (int, error) {
	if s.body == nil {
		body, now, err := s.get(s.ctx, s.key, s.version.etag, s.at, s.end)
		if err != nil {
			return 0, err
		}
		if s.body = body; !now.same(s.version) { // not every server heeds If-Match
			s.close()
			return 0, errReplaced
		}
	}
	n, err := s.body.Read(p)
	s.at += int64(n)
	s.read.Add(int64(n))
	if err != nil {
		s.close()
	}
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (v version) same(other version) bool {
	return v.etag == other.etag && v.size == other.size && (v.etag != "" || v.modified == other.modified)
}

func (s *span) close() {
	if s.body != nil {
		s.body.Close()
		s.body = nil
	}
}

// part is a span that is read into one of the store's buffers.
type part struct {
	buffer []byte
	unread []byte
	err    error
	done   chan struct{}
}

// objectReader reads a range as a row of spans. It reads the first directly and the
// next ones ahead, as far as the store has buffers free. It never waits for one, so
// any number of readers can be open.
type objectReader struct {
	direct span // comes before parts
	parts  []*part
	next   int64 // the first byte that neither covers
	end    int64
	taken  int64
	last   error // what Read returns at end
	failed error
	cancel context.CancelFunc
}

func (b *bucket) openRange(ctx context.Context, key string, offset, length int64) (*objectReader, error) {
	ctx, cancel := context.WithCancel(ctx)
	r := &objectReader{direct: span{bucket: b, ctx: ctx, key: key, at: offset, end: offset + partSize}, last: io.EOF, cancel: cancel}
	first := &r.direct
	if length != ToEnd {
		first.end = offset + min(max(length, 1), partSize) // S3 has no empty range
	}
	err := b.retry(ctx, func() (err error) {
		first.body, first.version, err = b.get(ctx, key, "", first.at, first.end)
		return err
	})
	if err != nil && !hasStatus(err, http.StatusRequestedRangeNotSatisfiable) { // the object ends before the range begins
		cancel()
		return nil, err
	}
	if r.end = max(first.version.size, offset); length > r.end-offset {
		r.last = io.ErrUnexpectedEOF
	} else if length != ToEnd {
		r.end = offset + length
	}
	first.end = min(first.end, r.end)
	r.next = first.end
	return r, nil
}

func (r *objectReader) Read(p []byte) (n int, _ error) {
	if r.failed == nil && len(p) > 0 {
		n, r.failed = r.read(p)
		r.taken += int64(n)
	}
	return n, r.failed
}

func (r *objectReader) read(p []byte) (int, error) {
	if r.direct.at == r.direct.end && len(r.parts) == 0 {
		if r.direct.close(); r.next == r.end {
			return 0, r.last
		}
		r.direct = r.cut(directParts * partSize)
	}
	if r.taken >= committed {
		r.readAhead()
	}
	if r.direct.at < r.direct.end {
		return r.direct.Read(p)
	}
	first := r.parts[0]
	if <-first.done; first.err != nil {
		return 0, first.err
	}
	n := copy(p, first.unread)
	if first.unread = first.unread[n:]; len(first.unread) == 0 {
		r.direct.buffers <- first.buffer
		r.parts = r.parts[1:]
	}
	return n, nil
}

// cut returns the span of the next bytes.
func (r *objectReader) cut(length int64) span {
	s := r.direct
	s.at, s.end, s.body = r.next, min(r.next+length, r.end), nil
	r.next = s.end
	return s
}

func (r *objectReader) readAhead() {
	for len(r.parts) < partsAhead && r.next < r.end {
		select {
		case buffer := <-r.direct.buffers:
			p := &part{buffer: buffer, done: make(chan struct{})}
			r.parts = append(r.parts, p)
			go p.fill(r.cut(partSize))
		default:
			return
		}
	}
}

func (p *part) fill(s span) {
	defer close(p.done)
	defer s.close()
	if p.buffer == nil {
		p.buffer = make([]byte, partSize)
	}
	p.unread = p.buffer[:s.end-s.at]
	_, p.err = io.ReadFull(&s, p.unread)
}

func (r *objectReader) Close() error {
	r.direct.close()
	r.cancel()
	for _, p := range r.parts {
		<-p.done
		r.direct.buffers <- p.buffer
	}
	r.parts, r.failed = nil, errors.New("the object has been closed")
	return nil
}
