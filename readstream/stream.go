// Package readstream reads ahead for a consumer who knows which blocks come next.
//
// A [Source] names blocks in any order, repeats allowed, and a [Stream] delivers
// their pages in that order from a buffer pool. Meanwhile it
//
//   - combines neighbours into one read, whether they come ascending, descending
//     or shuffled, and bridges small gaps between them;
//   - keeps as many reads in flight as it takes for the consumer not to wait;
//   - starts with one page, so that a consumer who stops early wastes little;
//   - gets out of the way while every page is in the pool.
//
// An error concerns one block, and the stream goes on after it. A stream is for
// one goroutine at a time; any number of streams can share a pool.
package readstream

import (
	"cmp"
	"context"
	"io"
	"iter"
	"math"
	"os"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/sys/lookahead"
)

const (
	// Everything, as Options.Expect, says that the consumer will read to the end.
	Everything = math.MaxInt64

	// NoGap, as Options.MaxGap, keeps a stream from reading any block that was not asked for.
	NoGap = -1

	// defaultGapBytes is about what a fast disk transfers in the time of one request.
	defaultGapBytes = 16 << 10
)

// Options adjust a Stream. The zero value is a good choice.
type Options struct {
	// Expect is how many blocks the consumer thinks it will take, repeats
	// included. The stream makes large reads from the start, and looks no further
	// until the consumer has gone past the estimate. Zero means unknown.
	Expect int64

	// MaxPins bounds the different blocks held ahead of the consumer; 1 turns
	// look-ahead off. The default is what the engine's concurrency and combine
	// limit can use, up to a quarter of the pool. A stream also keeps to its
	// share of a pool that others use.
	MaxPins int

	// MaxGap is the most unwanted blocks in a row that are read to save an I/O.
	// The default is 16 kB's worth.
	MaxGap int

	// Once says that pages will not be wanted again soon. The pool then forgets each
	// when the stream lets go of it, and uses the same little memory over and over.
	Once bool
}

// An Item is one block of a stream.
type Item[T any] struct {
	Block Block
	Data  T // what the source gave with it

	// Buffer holds the page, or is nil if the item came with an error. The stream
	// releases it at the next call of Next, Reset or Close; Retain it to keep it.
	Buffer *bufpool.Buffer
}

// A Stream delivers the pages that its source names.
type Stream[T any] struct {
	file   *bufpool.File
	reader lookahead.Reader[Block, *bufpool.Buffer]
	source Source[T]
	policy policy
	stats  Stats
	once   bool

	parent context.Context
	ctx    context.Context // of the reads since the last Reset
	cancel context.CancelFunc

	window   fifo[entry[T]]
	held     entry[T] // named by the source, but not yet pinned
	holding  bool
	paused   bool
	closed   bool
	current  *bufpool.Buffer // the consumer's
	inFlight fifo[lookahead.Read]
}

type entry[T any] struct {
	Item[T]
	missed bool
}

// New makes a stream over a file. It does nothing until Next, and must be closed.
// Cancelling ctx ends it.
func New[T any](ctx context.Context, file *bufpool.File, source Source[T], options Options) *Stream[T] {
	pool := file.Pool()
	e := pool.Engine()
	combine := e.CombineLimit() / pool.PageSize()
	pins := options.MaxPins
	if pins <= 0 {
		pins = min((e.Concurrency()+1)*combine, pool.Pages()/4)
	}
	pins = max(min(pins, pool.Pages()), 1)
	gap := min(max(cmp.Or(options.MaxGap, defaultGapBytes/pool.PageSize()), 0), combine)
	s := &Stream[T]{file: file, source: source, parent: ctx, once: options.Once, stats: Stats{Capacity: pins}}
	s.policy = newPolicy(newLimits(pins, e.Concurrency(), combine, gap, e.Config().Concurrency == aio.Synchronous))
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.Expect(options.Expect)
	s.reader = file.LookAhead(lookahead.Key{})
	return s
}

// Next returns the next block. Its error is io.EOF when the source has ended or
// paused and all that it named has been delivered, the context's error once that
// is cancelled, os.ErrClosed after Close, and otherwise a *bufpool.PageError for
// the item's block alone.
func (s *Stream[T]) Next() (Item[T], error) {
	s.releaseCurrent()
	if s.closed {
		return Item[T]{}, os.ErrClosed
	}
	if err := s.parent.Err(); err != nil {
		return Item[T]{}, err
	}
	if s.window.len == 0 {
		if !s.ask() {
			return Item[T]{}, io.EOF
		}
		e, hit, err := s.pinHeld(false)
		if err != nil || hit && s.policy.cached() && e.Buffer.Ready() {
			s.holding = false
			s.policy.pass()
			s.stats.delivered(hit, 1)
			return s.deliver(e.Item, err)
		}
		s.enqueue(e, hit)
	}
	waited := s.startReads(s.lookAhead())
	e := s.window.pop()
	var err error
	if !e.Buffer.Ready() {
		start := time.Now()
		err = e.Buffer.Wait(s.ctx)
		s.stats.IOTime += time.Since(start)
		s.stats.Waits++
		waited = true
	}
	s.stats.delivered(!e.missed, len(s.policy.window))
	s.policy.take(e.Block, waited)
	return s.deliver(e.Item, err)
}

// All returns an iterator over what Next would return, up to io.EOF. It goes on
// after an error about one block, and ends after any other.
func (s *Stream[T]) All() iter.Seq2[Item[T], error] {
	return func(yield func(Item[T], error) bool) {
		for {
			item, err := s.Next()
			_, oneBlock := err.(*bufpool.PageError)
			if err == io.EOF || !yield(item, err) || err != nil && !oneBlock {
				return
			}
		}
	}
}

// Expect replaces Options.Expect, counting from the next block.
func (s *Stream[T]) Expect(blocks int64) { s.policy.expect(blocks) }

// Pause stops the stream from calling its source. Blocks that it has named are
// still delivered. A source that returns false has the same effect.
func (s *Stream[T]) Pause() { s.paused = true }

// Resume lets the stream call its source again, at the distance that it had reached.
func (s *Stream[T]) Resume() { s.paused = false }

// Reset drops the blocks that have not been delivered, and waits for reads that
// the kernel already has. The stream then asks its source as if it were new,
// with no estimate.
func (s *Stream[T]) Reset() {
	if s.inFlight.len > 0 && !s.closed {
		s.cancel()
		s.ctx, s.cancel = context.WithCancel(s.parent)
	}
	s.releaseCurrent()
	for s.inFlight.len > 0 {
		s.retire()
	}
	for s.window.len > 0 {
		s.window.pop().Buffer.Release()
	}
	s.held, s.holding, s.paused = entry[T]{}, false, false
	s.policy.reset()
}

// Close releases all that the stream holds. Stats still works afterwards.
func (s *Stream[T]) Close() {
	if !s.closed {
		s.reader.Leave()
	}
	s.closed = true
	s.cancel()
	s.Reset()
}

// Stats returns the stream's figures.
func (s *Stream[T]) Stats() Stats { return s.stats }

func (s *Stream[T]) releaseCurrent() {
	if s.current != nil && s.once {
		s.reader.Discard(s.current)
	} else if s.current != nil {
		s.current.Release()
	}
	s.current = nil
}

// deliver verifies an item's page, unless it has already failed, and gives it to the consumer.
func (s *Stream[T]) deliver(item Item[T], err error) (Item[T], error) {
	s.current = item.Buffer
	if err == nil {
		err = item.Buffer.Wait(s.ctx)
	}
	if err != nil {
		item.Buffer = nil
	}
	return item, err
}

// ask makes sure that a block from the source is held, if there is one.
func (s *Stream[T]) ask() bool {
	if !s.holding && !s.paused {
		if s.held.Block, s.held.Data, s.holding = s.source(); !s.holding {
			s.paused = true
		}
	}
	return s.holding
}

func (s *Stream[T]) pinHeld(ahead bool) (e entry[T], hit bool, err error) {
	if e = s.held; ahead {
		e.Buffer, hit, err = s.reader.PinAhead(e.Block)
	} else {
		e.Buffer, hit, err = s.file.Pin(e.Block)
	}
	return e, hit, err
}

func (s *Stream[T]) enqueue(e entry[T], hit bool) {
	s.holding = false
	e.missed = s.policy.add(e.Block, hit)
	s.window.push(e)
}

// lookAhead fills the window. A block that cannot be pinned stays held, and if
// that is still so when its turn comes, the consumer gets the error.
func (s *Stream[T]) lookAhead() supply {
	for share := s.reader.Share(); s.policy.wantsMore() && s.ask(); {
		if len(s.policy.window) >= share {
			return cramped
		}
		e, hit, err := s.pinHeld(true)
		if err != nil {
			return cramped
		}
		s.enqueue(e, hit)
	}
	if s.paused && !s.holding {
		return dry
	}
	return flowing
}

// startReads starts what the policy plans, the consumer's next block included,
// and reports whether that blocked.
func (s *Stream[T]) startReads(supply supply) (waited bool) {
	for {
		for s.inFlight.len > 0 && s.inFlight.front().Poll() {
			s.retire()
		}
		if run := s.policy.plan(supply); run != nil {
			waited = s.submit(run, supply) || waited
		}
		if !s.policy.urgent() {
			return waited
		}
		// Splits have used up the slots before the block that is needed now.
		start := time.Now()
		s.retire()
		s.stats.IOTime += time.Since(start)
	}
}

// submit starts run and whatever the policy plans after it, as one batch.
func (s *Stream[T]) submit(run []Block, supply supply) (waited bool) {
	start := time.Now()
	for ; run != nil; run = s.policy.plan(supply) {
		read, covered, pages := s.reader.Prepare(run)
		s.policy.started(run[:covered], pages > 0)
		if pages > 0 {
			s.inFlight.push(read)
			s.stats.IOs++
			s.stats.Reads += int64(pages)
			s.stats.Bridged += int64(pages - covered)
		}
	}
	blocked := s.reader.Submit(s.ctx)
	s.stats.Waits += int64(blocked)
	s.stats.IOTime += time.Since(start)
	return blocked > 0
}

// retire finishes the oldest read and frees its slot.
func (s *Stream[T]) retire() {
	s.reader.Retire(s.inFlight.pop())
	s.policy.finished()
}
