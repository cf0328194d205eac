package durable

import (
	"context"
	"io"

	"github.com/pgahead/pgahead/aio"
)

// NewReader reads a file from an offset on. Closing the reader closes the file.
func NewReader(ctx context.Context, file *aio.File, offset int64) io.ReadCloser {
	return &reader{file, ctx, offset}
}

type reader struct {
	*aio.File
	ctx    context.Context
	offset int64
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.ReadAt(r.ctx, p, r.offset)
	r.offset += int64(n)
	return n, err
}
