package walsource

import (
	"context"
	"hash/maphash"
	"io"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/wal"
)

// pieceSize is how much of a segment that is too large for memory is held at once.
const pieceSize = 1 << 20

// twoPasses reads segments that do not fit in memory. The first pass reaches the
// checksum, and notes a hash of each piece. The second hands out only pieces that
// have the same hash again.
type twoPasses struct {
	seed   maphash.Seed
	recent []checked // the last two, the newest last
}

// checked is what the first pass has seen of a segment.
type checked struct {
	path, version string
	pieces        []piece
}

type piece struct {
	length int
	hash   uint64
}

// open makes the first pass within ctx. The second lasts until background ends.
func (t *twoPasses) open(ctx, background context.Context, p packed) (wal.Segment, error) {
	buf := make([]byte, pieceSize)
	pieces, err := t.check(ctx, p, buf)
	if err != nil {
		return wal.Segment{}, err
	}
	in, err := p.open(background)
	if err != nil {
		return wal.Segment{}, err
	}
	return wal.Segment{Path: p.path, Partial: p.partial, Content: &secondPass{ReadCloser: in, path: p.path, seed: t.seed, pieces: pieces, buf: buf}}, nil
}

func (t *twoPasses) check(ctx context.Context, p packed, buf []byte) (pieces []piece, err error) {
	for _, c := range t.recent {
		if c.path == p.path && c.version == p.version && !p.partial {
			return c.pieces, nil
		}
	}
	in, err := p.open(ctx)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	for err == nil {
		var n int
		if n, err = repo.Fill(in, buf); n > 0 {
			pieces = append(pieces, piece{n, maphash.Bytes(t.seed, buf[:n])})
		}
	}
	if err != io.EOF {
		return nil, err
	}
	t.recent = append(t.recent[max(0, len(t.recent)-1):], checked{p.path, p.version, pieces})
	return pieces, nil
}

type secondPass struct {
	io.ReadCloser
	path       string
	seed       maphash.Seed
	pieces     []piece // that are still to come
	buf, ready []byte
	err        error
}

func (s *secondPass) Read(p []byte) (int, error) {
	if len(s.ready) == 0 && s.err == nil {
		s.ready, s.err = s.next()
	}
	n := copy(p, s.ready)
	s.ready = s.ready[n:]
	return n, s.err
}

func (s *secondPass) next() ([]byte, error) {
	if len(s.pieces) == 0 {
		return nil, io.EOF
	}
	want := s.pieces[0]
	s.pieces = s.pieces[1:]
	n, err := repo.Fill(s.ReadCloser, s.buf[:want.length])
	if err != nil && err != io.EOF {
		return nil, err
	} else if (piece{n, maphash.Bytes(s.seed, s.buf[:n])}) != want {
		return nil, fromRepository(s.path, repo.Damaged(s.path, "has changed while it was being read"))
	}
	return s.buf[:n], nil
}
