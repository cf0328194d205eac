package bufpool

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/aio"
)

// segments holds the descriptors of all of a pool's files. Beyond its limit it
// keeps only those that are being read, and opens the others again when needed.
type segments struct {
	limit int

	mu   sync.Mutex
	open map[segmentName]*segment
}

type segmentName struct {
	file *File
	n    int64
}

type segment struct {
	file  *aio.File
	reads int // in flight
}

// segmentLimit is a quarter of the descriptors that the process may have, up to 1024.
func segmentLimit() int {
	allowed := unix.Rlimit{Cur: 256}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &allowed) // without an answer, the lowest usual limit stands
	return int(min(allowed.Cur/4, 1024))
}

// borrow returns a block's segment, which stays open until giveBack, and its offset there.
func (f *File) borrow(block Block) (*segment, int64, error) {
	if f.content != nil {
		return new(segment), int64(block) * int64(f.pool.pageSize), nil
	}
	n, within := f.locate(block)
	all := &f.pool.segments
	all.mu.Lock()
	defer all.mu.Unlock()
	if f.closed.Load() {
		return nil, 0, os.ErrClosed
	}
	s := all.open[segmentName{f, n}]
	if s == nil {
		all.trim()
		file, err := f.pool.engine.Open(f.segmentPath(n), os.O_RDONLY, 0)
		if err != nil {
			return nil, 0, err
		}
		s = &segment{file: file}
		all.open[segmentName{f, n}] = s
	}
	s.reads++
	return s, int64(within) * int64(f.pool.pageSize), nil
}

func (f *File) giveBack(s *segment) {
	all := &f.pool.segments
	all.mu.Lock()
	defer all.mu.Unlock()
	s.reads--
}

// trim closes idle segments to make room for another. It picks them at random,
// since a reader that takes many files in turn wants the oldest next.
func (all *segments) trim() {
	for name, s := range all.open {
		if len(all.open) < all.limit {
			return
		}
		if s.reads == 0 {
			s.file.Close() // it was only read, so nothing can be lost
			delete(all.open, name)
		}
	}
}

// close closes the segments of f, once their reads have ended.
func (all *segments) close(f *File) (err error) {
	var files []*aio.File
	all.mu.Lock()
	for name, s := range all.open {
		if name.file == f {
			files = append(files, s.file)
			delete(all.open, name)
		}
	}
	all.mu.Unlock()
	for _, file := range files {
		err = errors.Join(err, file.Close())
	}
	return err
}
