package walsource

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/sys/checksum"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// folderCodecs are those that a server's restore_command can undo as well.
var folderCodecs = []*codec.Codec{codec.BySuffix(".gz"), codec.BySuffix(".lz4"), codec.BySuffix(".zst"), codec.BySuffix(".bz2"), codec.BySuffix(".xz")}

// codecOf returns nil for a file that is not compressed. It goes by the first bytes
// and not by the name, since some archivers add no suffix.
func codecOf(head []byte) *codec.Codec {
	if c := codec.ByContent(head); slices.Contains(folderCodecs, c) {
		return c
	}
	return nil
}

// readHead returns up to n bytes from the start of a file, and the file's size.
func readHead(path string, n int) ([]byte, int64, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, 0, err
	}
	head := make([]byte, n)
	if n, err = f.ReadAt(head, 0); err == io.EOF {
		err = nil
	}
	return head[:n], info.Size(), err
}

// stream yields the content of a file, decompressed if need be.
type stream struct {
	io.Reader
	file    *aio.File
	decoder io.Closer
}

func openStream(ctx context.Context, e *aio.Engine, path string) (*stream, error) {
	file, err := e.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, unreadable(path, err)
	}
	in := bufio.NewReaderSize(durable.NewReader(ctx, file, 0), 512<<10)
	s := &stream{Reader: in, file: file}
	head, err := in.Peek(codec.MagicLength)
	if err != nil && err != io.EOF {
		file.Close()
		return nil, err
	}
	if f := codecOf(head); f != nil {
		decoder, err := f.Open(in)
		if err != nil {
			s.Reader = failedReader{err}
			return s, nil
		}
		s.Reader, s.decoder = decoder, decoder
	}
	return s, nil
}

func (s *stream) Close() error {
	if s.decoder != nil {
		s.decoder.Close() // repeats the error of the last Read, if any
	}
	return s.file.Close()
}

// FirstHeader returns the page header with which a segment's file begins, once
// decompressed, or nil if it has none or cannot be read.
func FirstHeader(ctx context.Context, e *aio.Engine, path string) walfmt.Header {
	s, err := openStream(ctx, e, path)
	if err != nil {
		return nil
	}
	defer s.Close()
	head := make(walfmt.Header, walfmt.LongHeaderSize)
	if _, err := io.ReadFull(s, head); err != nil {
		return nil
	}
	return head
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// segmentStream holds a stream to the size of a segment. A partial one may end
// early, even inside its compressed data.
type segmentStream struct {
	*stream
	ctx        context.Context
	source     File
	size       wal.SegmentSize
	mayBeShort bool
	sum        hash.Hash // of the content, if the file's name gives one
	read       int64
}

func openSegment(ctx context.Context, e *aio.Engine, f File, size wal.SegmentSize) (*segmentStream, error) {
	in, err := openStream(ctx, e, f.Path)
	if err != nil {
		return nil, err
	}
	s := &segmentStream{stream: in, ctx: ctx, source: f, size: size, mayBeShort: f.kind == partial}
	if f.sha1 != "" {
		s.sum = checksum.NewSHA1()
		in.Reader = io.TeeReader(in.Reader, s.sum)
	}
	return s, nil
}

func (s *segmentStream) Read(p []byte) (int, error) {
	left := int64(s.size) - s.read
	if left == 0 {
		return 0, io.EOF
	}
	n, err := s.stream.Read(p[:min(int64(len(p)), left)])
	s.read += int64(n)
	if err == nil && int64(n) == left {
		// Reading on makes the decoder check its own checksum.
		var extra [1]byte
		if _, err = io.ReadFull(s.stream, extra[:]); err == nil {
			return 0, &FileError{Path: s.source.Path, Problem: fmt.Sprintf("holds more than the %d bytes of a segment", s.size)}
		}
	}
	cut := errors.Is(err, io.ErrUnexpectedEOF) || err != io.EOF && errors.Is(err, io.EOF)
	switch {
	case err == nil:
		return n, nil
	case s.ctx.Err() != nil:
		return 0, s.ctx.Err()
	case err == io.EOF && s.read == int64(s.size) && s.sum != nil && hex.EncodeToString(s.sum.Sum(nil)) != s.source.sha1:
		return 0, &FileError{Path: s.source.Path, Problem: "does not have the SHA-1 checksum that its name gives"}
	case s.mayBeShort && (cut || err == io.EOF), err == io.EOF && s.read == int64(s.size):
		return n, io.EOF
	case err == io.EOF:
		return 0, wrongSize(s.source.Path, s.read, s.size)
	}
	return 0, &FileError{Path: s.source.Path, Problem: fmt.Sprintf("cannot be read past byte %d of its content (%v)", s.read, err), short: cut}
}

// PeekHeader is like FirstHeader for an open segment, which stays unread.
func PeekHeader(s *wal.Segment) walfmt.Header {
	var head []byte
	if s.Content == nil {
		head, _, _ = readHead(s.Path, walfmt.LongHeaderSize)
	} else {
		in := bufio.NewReaderSize(s.Content, walfmt.LongHeaderSize)
		s.Content = struct {
			io.Reader
			io.Closer
		}{in, s.Content}
		head, _ = in.Peek(walfmt.LongHeaderSize)
	}
	if len(head) < walfmt.LongHeaderSize {
		return nil
	}
	return head
}
