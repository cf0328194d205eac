package repo

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/pgahead/pgahead/internal/repo/blob"
)

// Blame returns an error from reading or decoding an object as a *DamageError, unless it
// says that the object could not be reached. It passes nil and io.EOF through.
func Blame(object string, err error) error {
	_, unreachable := errors.AsType[*blob.AccessError](err)
	_, blamed := errors.AsType[*DamageError](err)
	switch {
	case err == nil, err == io.EOF, unreachable, blamed, errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return err
	case errors.Is(err, fs.ErrNotExist):
		return Damaged(object, "is missing")
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return Damaged(object, "is cut short")
	}
	return Damaged(object, "cannot be decoded (%v)", err)
}

// Fill is io.ReadFull, but keeps r's own error: only its io.EOF vouches for the bytes.
func Fill(r io.Reader, p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = r.Read(p[n:])
		n += more
	}
	return n, err
}

// Verified returns a reader of exactly size bytes of r. At their end it makes sure that
// r has no more, and then calls check, if that is set. Its errors have passed Blame.
func Verified(object string, r io.Reader, size int64, check func() error) io.Reader {
	return &verified{object: object, in: r, size: size, check: check}
}

type verified struct {
	object     string
	in         io.Reader
	size, read int64
	check      func() error
	err        error
}

func (v *verified) Read(p []byte) (n int, err error) {
	if v.err != nil {
		return 0, v.err
	}
	if left := v.size - v.read; left > 0 {
		n, err = v.in.Read(p[:min(int64(len(p)), left)])
		v.read += int64(n)
	}
	if err == nil && v.read == v.size {
		// Reading on also makes a decoder check its own checksum.
		if _, err = io.ReadFull(v.in, make([]byte, 1)); err == nil {
			err = Damaged(v.object, "holds more than the %d bytes that it should", v.size)
		}
	}
	switch {
	case err != io.EOF:
	case v.read < v.size:
		err = Damaged(v.object, "holds %d bytes, and should hold %d", v.read, v.size)
	case v.check != nil:
		if bad := v.check(); bad != nil {
			err = bad
		}
	}
	v.err = Blame(v.object, err)
	return n, v.err
}
