package basefiles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/pagestore"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/page"
)

const (
	chunkSize = aio.LargestCombineLimit
	// JobMemory lets a job fill one chunk while the last is being written.
	JobMemory = 2 * chunkSize
)

// storing says which of a segment's pages are written.
type storing int

const (
	storeNone storing = iota
	storeChanged
	storeHeld // all that replay has not written
	storeAll
)

func storeIf(all bool) storing {
	if all {
		return storeAll
	}
	return storeNone
}

// Merge writes the held files with the store's changes in them.
func (s *Set) Merge(ctx context.Context, o *pagestore.Overlay) error {
	s.flushes.Add(1)
	if err := s.endEarly(); err != nil {
		return err
	}
	if !s.Discards() {
		if err := s.fetch(ctx, s.pick(func(*segment) bool { return true }), o, storeAll); err != nil {
			return err
		}
		clear(s.held) // what is left has been reported as damaged
		return s.cfg.To.Merged(ctx)
	}
	needed := map[*segment]bool{}
	for id, block := range o.Waiting() {
		if g, n := s.locate(id, block); g != nil && g.holds(n) {
			needed[g] = true
		}
	}
	how := storeChanged
	if s.last {
		how = storeNone
	}
	return s.fetch(ctx, needed, o, how)
}

// pick returns some of the held segments.
func (s *Set) pick(wanted func(*segment) bool) map[*segment]bool {
	picked := map[*segment]bool{}
	for _, g := range s.held {
		if wanted(g) {
			picked[g] = true
		}
	}
	return picked
}

// fetch reads held segments from the backup.
func (s *Set) fetch(ctx context.Context, left map[*segment]bool, o *pagestore.Overlay, how storing) error {
	if len(left) == 0 {
		return nil
	}
	want := func(e repo.Entry) (bool, error) {
		g := s.segmentOf(e)
		defer delete(left, g)
		return left[g], nil
	}
	err := s.walk(ctx, want, func(ctx context.Context, e repo.Entry, content io.Reader) error {
		return s.copySegment(ctx, e, content, o, how)
	})
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	for g := range left {
		gone := &repo.DamageError{Object: g.path, Problem: "was in the backup when the restore began, and is not now"}
		if s.cfg.Damaged == nil {
			return gone
		}
		s.cfg.Damaged(gone)
	}
	return nil
}

// walk goes through the backup. Provisional files count as finished only once it has
// ended well: a later run would not read them again, whatever was wrong with their bytes.
func (s *Set) walk(ctx context.Context, want func(repo.Entry) (bool, error), read func(context.Context, repo.Entry, io.Reader) error) error {
	s.provisional = map[string]Suspects{}
	err := s.cfg.Backup.Walk(ctx, repo.Visitor{Want: want, Read: read, Jobs: s.cfg.Jobs, Damaged: s.cfg.Damaged})
	if err == nil && ctx.Err() == nil {
		for path, found := range s.provisional {
			s.finish(path, found)
		}
	}
	s.provisional = nil
	return err
}

// copySegment checks a segment's pages, lays the store's over them, and writes some.
func (s *Set) copySegment(ctx context.Context, e repo.Entry, content io.Reader, o *pagestore.Overlay, how storing) error {
	var (
		g       = s.segmentOf(e)
		found   Suspects
		changed []bool
		spans   []span
		id      = effect.ForkID{Relation: g.relation}
		base    = page.Number(g.number) * s.segmentPages()
	)
	edit := func(c chunk) ([]span, error) {
		data := c.data[:max(0, min(int64(len(c.data)), g.keep-c.offset))]
		first, count := page.Number(c.offset/page.Size), len(data)/page.Size
		spans, changed = spans[:0], slices.Grow(changed[:0], count)[:count]
		// Pages that replay has written since an earlier flush have a later state than these.
		for from, to := 0, 0; from < count; from = to + 1 {
			for to = from; to < count && g.holds(first+page.Number(to)); to++ {
			}
			if err := o.Apply(ctx, id, base+first+page.Number(from), data[from*page.Size:to*page.Size], changed[from:to]); err != nil {
				return nil, err
			}
			for i := from; i < to; i++ {
				if n := first + page.Number(i); !changed[i] {
					s.check(&found, (*page.Page)(data[i*page.Size:]), base, n)
				} else if s.Discards() {
					g.markWritten(n)
				}
				if how == storeHeld || how == storeChanged && changed[i] {
					spans = appendPage(spans, i)
				}
			}
		}
		if how == storeAll {
			spans = append(spans, span{0, len(data)})
		}
		return spans, nil
	}
	buffers := s.buffers
	if o != nil && o.Buffers != nil {
		buffers = o.Buffers
	}
	err := s.withFile(g.path, func(file *aio.File) error { return s.stream(ctx, buffers, file, content, edit) })
	s.suspect(g.path, found)
	if err == nil && how >= storeHeld {
		s.mu.Lock()
		defer s.mu.Unlock()
		if delete(s.held, g.segmentID); e.Provisional {
			s.provisional[g.path] = found
		} else {
			s.finish(g.path, found)
		}
	}
	return err
}

// chunk is a stretch of a file.
type chunk struct {
	offset int64
	data   []byte
}

// span is a range of a chunk's bytes. Its end may lie past the chunk's.
type span struct{ from, to int }

var whole = []span{{0, chunkSize}}

func appendPage(spans []span, i int) []span {
	if n := len(spans); n > 0 && spans[n-1].to == i*page.Size {
		spans[n-1].to += page.Size
		return spans
	}
	return append(spans, span{i * page.Size, (i + 1) * page.Size})
}

// stream reads content to its end, and writes those parts of each chunk that edit returns.
// A chunk is edited and written while the next is read. What came before an error is
// written too, for a caller that keeps damaged files.
func (s *Set) stream(ctx context.Context, buffers chan []byte, file *aio.File, content io.Reader, edit func(chunk) ([]span, error)) (err error) {
	buffer := <-buffers
	size := len(buffer) / 2
	var halves [2]errgroup.Group
	var editing sync.Mutex // taken in the chunks' order
	defer func() {
		err = cmp.Or(halves[0].Wait(), halves[1].Wait(), err)
		buffers <- buffer
	}()
	for offset, half := int64(0), 0; err == nil; offset, half = offset+int64(size), 1-half {
		if err := cmp.Or(halves[half].Wait(), context.Cause(ctx)); err != nil {
			return err
		}
		var n int
		n, err = repo.Fill(content, buffer[half*size:][:size])
		c := chunk{offset, buffer[half*size:][:n]}
		editing.Lock()
		halves[half].Go(func() error {
			spans, err := edit(c)
			writes := s.writesOf(file, c, spans)
			editing.Unlock()
			if bad, ok := errors.AsType[*pagestore.PageError](err); ok {
				return &repo.DamageError{Object: "the backup", Problem: fmt.Sprintf("cannot be replayed: %v", bad)}
			}
			s.cfg.Engine.Submit(ctx, writes...)
			for _, op := range writes {
				_, failed := op.Wait()
				err = cmp.Or(err, failed)
			}
			s.advance(int64(len(c.data)))
			return err
		})
	}
	if err == io.EOF {
		return nil
	}
	return err
}

func (s *Set) writesOf(file *aio.File, c chunk, spans []span) (writes []*aio.Op) {
	limit := s.cfg.Engine.CombineLimit()
	for _, sp := range spans {
		for at, end := sp.from, min(sp.to, len(c.data)); at < end; at += limit {
			writes = append(writes, &aio.Op{
				Kind: aio.Write, File: file, Offset: c.offset + int64(at), Buffers: [][]byte{c.data[at:min(at+limit, end)]},
				Cache: c.offset == 0 && len(c.data) <= durable.SmallFile,
			})
		}
	}
	return writes
}
