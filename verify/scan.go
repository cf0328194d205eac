package verify

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// spanSize is how much of a file a worker takes at a time: little enough that
// all finish together, and enough that opening the file costs nothing.
const spanSize = 16 << 20

// A span is a stretch of whole pages in one file.
type span struct {
	file       *datadir.File
	start, end int64
}

// scanner shares the files out among workers.
type scanner struct {
	*checker
	total int64
	done  atomic.Int64

	mu     sync.Mutex
	rest   []datadir.File
	offset int64 // in rest[0]
}

// scan reads every page once.
func (c *checker) scan(ctx context.Context) (suspects []suspect, err error) {
	s := &scanner{checker: c, rest: c.files}
	for i := range c.files {
		s.total += s.wholePages(&c.files[i])
	}
	size := c.Engine.CombineLimit()
	buffers := int(max(c.Memory/int64(size), 1))
	workers := make([]worker, min(c.Jobs, buffers))
	depth := max(min(c.Engine.Concurrency(), buffers)/len(workers), 1)
	arena, err := aio.NewArena(len(workers) * depth * size)
	if err != nil {
		return nil, err
	}
	defer arena.Close()

	group, ctx := errgroup.WithContext(ctx)
	for i := range workers {
		w := &workers[i]
		w.init(s, arena.Bytes()[i*depth*size:][:depth*size], size)
		group.Go(func() error { return w.run(ctx) })
	}
	err = group.Wait()
	for i := range workers {
		suspects = append(suspects, workers[i].suspects...)
		c.zeros = append(c.zeros, workers[i].zeros...)
		maps.Copy(c.roots, workers[i].roots)
		c.result.Pages += workers[i].pages
		c.result.EmptyPages += workers[i].empty
	}
	c.zeros = joinZeros(c.zeros)
	return suspects, err
}

// wholePages is how many bytes of a file there are to read.
func (s *scanner) wholePages(f *datadir.File) int64 {
	return min(f.Size, s.segmentBytes()) &^ (page.Size - 1)
}

func (s *scanner) next() (span, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.rest) > 0; s.rest, s.offset = s.rest[1:], 0 {
		if start, size := s.offset, s.wholePages(&s.rest[0]); start < size {
			s.offset = min(start+spanSize, size)
			return span{&s.rest[0], start, s.offset}, true
		}
	}
	return span{}, false
}

func (s *scanner) advance(bytes int64) {
	if s.Progress != nil {
		s.Progress(s.done.Add(bytes), s.total)
	}
}

// A read is one I/O and its memory.
type read struct {
	aio.Op
	memory []byte
	file   *datadir.File
}

// A worker keeps reads in flight and checks the pages that they bring.
//
// A read that the page cache served at once is checked at once, and its memory
// is used for the next. A cached cluster so passes through one buffer for each
// core, which stays in that core's cache.
type worker struct {
	*scanner
	free   []*read    // a stack
	flying chan *read // oldest first
	users  map[*aio.File]int

	pages, empty int64
	suspects     []suspect
	zeros        []suspect
	roots        map[effect.ForkID]wal.LSN
}

func (w *worker) init(s *scanner, memory []byte, size int) {
	w.scanner, w.flying, w.users = s, make(chan *read, len(memory)/size), map[*aio.File]int{}
	w.roots = map[effect.ForkID]wal.LSN{}
	for ; len(memory) > 0; memory = memory[size:] {
		w.free = append(w.free, &read{Op: aio.Op{Kind: aio.Read, Buffers: make([][]byte, 1)}, memory: memory[:size]})
	}
}

func (w *worker) run(ctx context.Context) (err error) {
	for sp, ok := w.next(); ok && err == nil; sp, ok = w.next() {
		err = w.submit(ctx, sp)
	}
	for len(w.flying) > 0 {
		w.retire(ctx, <-w.flying)
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}

func (w *worker) submit(ctx context.Context, sp span) error {
	file, err := w.Engine.Open(w.dir.Join(sp.file.Path), os.O_RDONLY, 0)
	if err != nil {
		if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM) {
			return err // which says nothing about the file
		}
		w.advance(sp.end - sp.start)
		if n := len(w.suspects); n == 0 || w.suspects[n-1].file != sp.file || w.suspects[n-1].kind != unopenable {
			w.suspects = append(w.suspects, suspect{file: sp.file, kind: unopenable, first: w.blockAt(sp.file, sp.start),
				reason: "the file cannot be opened: " + cause(err)})
		}
		return nil
	}
	w.users[file]++
	defer w.release(file)
	for offset := sp.start; offset < sp.end && ctx.Err() == nil; {
		if len(w.free) == 0 {
			w.retire(ctx, <-w.flying)
		}
		r := w.free[len(w.free)-1]
		w.free = w.free[:len(w.free)-1]
		r.file, r.File, r.Offset = sp.file, file, offset
		r.Buffers[0] = r.memory[:min(int64(len(r.memory)), sp.end-offset)]
		offset += int64(len(r.Buffers[0]))
		w.users[file]++
		if w.Engine.Submit(ctx, &r.Op); r.Done() {
			w.retire(ctx, r)
		} else {
			w.flying <- r
		}
	}
	return ctx.Err()
}

func (w *worker) release(file *aio.File) {
	if w.users[file]--; w.users[file] == 0 {
		delete(w.users, file)
		file.Close()
	}
}

func (w *worker) blockAt(f *datadir.File, offset int64) page.Number {
	return w.firstBlock(f) + page.Number(offset/page.Size)
}

// retire waits for a read and checks its pages. If it failed, they are read one
// by one, so that a bad sector costs only its own page.
func (w *worker) retire(ctx context.Context, r *read) {
	got, failure := r.Wait()
	data := r.Buffers[0]
	for at := 0; at < len(data) && ctx.Err() == nil; at += page.Size {
		p, offset := (*page.Page)(data[at:]), r.Offset+int64(at)
		var err error
		if at+page.Size > got {
			if err = failure; err != io.EOF {
				_, err = r.File.ReadAt(ctx, p[:], offset)
			}
		}
		if err == nil {
			w.check(r.file, p, w.blockAt(r.file, offset))
			continue
		}
		w.suspects = append(w.suspects, suspect{file: r.file, first: w.blockAt(r.file, offset), reason: "the page cannot be read: " + cause(err)})
		if err == io.EOF {
			break
		}
	}
	w.advance(int64(len(data)))
	w.release(r.File)
	w.free = append(w.free, r)
}

func (w *worker) check(f *datadir.File, p *page.Page, n page.Number) {
	w.pages++
	if err := w.checkPage(p, n); err != nil {
		w.suspects = append(w.suspects, suspect{file: f, first: n, blocks: 1, reason: err.Error()})
	} else if p.IsNew() {
		w.empty++
		w.zeros = addZeros(w.zeros, f, n, 1)
	} else if isBtreeRoot(p) {
		w.roots[forkOf(f)] = p.LSN()
	}
}

// cause spells an I/O error without the file's name, which a Problem has already.
func cause(err error) string {
	if err == io.EOF {
		return "the file has become shorter"
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err.Error()
	}
	return err.Error()
}
