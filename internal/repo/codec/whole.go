package codec

import (
	"io"
)

// OpenWhole is Open with the promises of [Whole].
func (c *Codec) OpenWhole(r io.Reader) (io.ReadCloser, error) { return Whole(r, c.Open) }

// Whole opens a decoder or a cipher over r, and makes up for what some of those leave
// undone. An error of r comes back as it is, and not as the decoder has reworded it. And
// io.EOF comes only after r's own, so that r has made its checks, and never for an empty r.
func Whole(r io.Reader, open func(io.Reader) (io.ReadCloser, error)) (io.ReadCloser, error) {
	in := &latched{Reader: r}
	decoder, err := open(in)
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, in.cause(err)
	}
	return &whole{latched{Reader: decoder}, decoder, in}, nil
}

// latched repeats its first error.
type latched struct {
	io.Reader
	began bool // it has given a byte
	err   error
}

func (l *latched) Read(p []byte) (n int, err error) {
	if l.err == nil {
		n, l.err = l.Reader.Read(p)
		l.began = l.began || n > 0
	}
	return n, l.err
}

// cause returns the reader's own failure, or else err.
func (l *latched) cause(err error) error {
	if l.err != nil && l.err != io.EOF {
		return l.err
	}
	return err
}

type whole struct {
	out latched
	io.Closer
	in *latched
}

func (w *whole) Read(p []byte) (int, error) {
	n, err := w.out.Read(p)
	if err == io.EOF && !w.in.began {
		err = io.ErrUnexpectedEOF // even no bytes are encoded as some
	} else if err == io.EOF {
		_, _ = io.Copy(io.Discard, w.in) // it keeps the error
	}
	if err != nil {
		err = w.in.cause(err)
	}
	return n, err
}
