package aio

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// ErrClosed is the cause of failure when an engine or a file has been closed.
var ErrClosed = errors.New("aio: already closed")

// An Engine carries out I/O by one method, within its limits, and counts it.
type Engine struct {
	config   Config // with defaults filled in and Method chosen
	fallback error
	workers  *workers // nil under Sync
	ring     *ring    // nil unless the method is IOUring
	throttle *throttle
	directs  directSet
	advice   adviceSizes
	inFlight gate
	counters counters
}

// New starts an engine. A setting that is out of range is an error, and so is
// naming a method that cannot start; Auto falls back to Worker and keeps the
// reason for [Engine.Fallback].
func New(c Config) (*Engine, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	e := &Engine{config: c.withDefaults(), throttle: newThrottle(c.MaxIOPS, c.MaxBandwidth)}
	e.directs.limit = directDescriptorLimit()
	if c.Method == Sync {
		return e, nil
	}
	e.workers = newWorkers(e)
	if c.Method == Worker {
		return e, nil
	}
	ring, err := newRing(e)
	switch {
	case err == nil:
		e.ring, e.config.Method = ring, IOUring
	case c.Method == Auto:
		e.fallback, e.config.Method = err, Worker
	default:
		return nil, fmt.Errorf("%w; use the worker method, or auto", err)
	}
	return e, nil
}

// Close waits for operations in flight and stops the engine. Later operations
// fail with ErrClosed. Files must still be closed, before or afterwards.
func (e *Engine) Close() error {
	if !e.inFlight.close(e.ring) {
		return nil
	}
	var err error
	if e.ring != nil {
		err = e.ring.close()
	}
	if e.workers != nil {
		e.workers.close()
	}
	return err
}

// Method returns the method in use, which is never Auto.
func (e *Engine) Method() Method { return e.config.Method }

// Config returns the settings in force, with defaults filled in.
func (e *Engine) Config() Config { return e.config }

// Fallback returns why Auto did not get io_uring, or nil.
func (e *Engine) Fallback() error { return e.fallback }

// CombineLimit returns the size of the largest single read or write in bytes, a
// multiple of 8 kB. It never changes.
func (e *Engine) CombineLimit() int { return e.config.CombineLimit }

// Concurrency returns how many operations a stream should keep in flight. It is
// 1 for a Synchronous engine.
func (e *Engine) Concurrency() int { return max(e.config.Concurrency, 1) }

// batchSize is the most operations that are handed to a method at once.
const batchSize = 32

// Submit starts ops, as one batch where the method has batches. Every failure,
// a cancelled ctx included, is reported by [Op.Wait]. Submit blocks while it
// copies cached data, keeps to a cap, or does I/O that the method has no room for.
// It panics if one of ops is still in flight.
func (e *Engine) Submit(ctx context.Context, ops ...*Op) {
	var space [batchSize]*Op
	batch := space[:0]
	for _, op := range ops {
		if !e.admit(ctx, op) {
			continue
		}
		if e.config.Intercept != nil {
			e.submitIntercepted(op)
			continue
		}
		if e.takeFromCache(op) {
			continue
		}
		delay := e.charge(op)
		if delay > 0 || len(batch) == batchSize {
			e.dispatch(batch)
			batch = batch[:0]
			e.pause(ctx, delay)
		}
		batch = append(batch, op)
	}
	e.dispatch(batch)
}

// Do carries out op in the calling goroutine and returns what Wait would. It is
// cheaper than Submit and Wait when there is nothing to do in between.
func (e *Engine) Do(ctx context.Context, op *Op) (int, error) {
	switch {
	case !e.admit(ctx, op):
	case e.config.Intercept != nil:
		e.performIntercepted(op)
	case !e.takeFromCache(op):
		e.pause(ctx, e.charge(op))
		e.performHere(op)
	}
	return op.Wait()
}

// admit readies op and reports whether there is I/O to do. If not, op is complete.
func (e *Engine) admit(ctx context.Context, op *Op) bool {
	op.reset(ctx, e)
	if op.err = op.check(); op.err == nil && !op.transferred() {
		if op.enter() {
			return true
		}
		op.fail(ErrClosed)
	}
	op.signal()
	return false
}

// dispatch hands admitted operations to the method.
func (e *Engine) dispatch(ops []*Op) {
	for _, op := range ops {
		op.announce()
	}
	if e.ring != nil && e.config.Concurrency != Synchronous {
		ops = e.ring.submit(ops)
	}
	for _, op := range ops {
		switch {
		case e.config.Concurrency == Synchronous:
			e.performHere(op)
		case e.workers == nil && op.Kind == Read:
			e.postpone(op)
		case e.workers == nil:
			e.performHere(op)
		case !e.workers.offer(op):
			e.counters.overflows.Add(1)
			e.performHere(op)
		}
	}
}

// performHere does op in the issuer, which counts as a wait.
func (e *Engine) performHere(op *Op) {
	start := time.Now()
	op.announce()
	op.perform()
	op.blocked(start)
	op.complete()
}

// postpone leaves a read of the Sync method to its waiter, after telling the
// kernel to start on it. Until then it is not in flight, so that closing the
// file or the engine does not wait for it.
func (e *Engine) postpone(op *Op) {
	if !op.wantsDirect() {
		op.advise(e.config.CombineLimit)
	}
	op.postponed = true
	op.leave()
}

// A gate counts the users of something that can be closed.
type gate struct {
	mu     sync.RWMutex
	users  sync.WaitGroup
	closed bool
}

func (g *gate) enter() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if !g.closed {
		g.users.Add(1)
	}
	return !g.closed
}

func (g *gate) leave() { g.users.Done() }

// close keeps new users out, waits for the others, whose I/O may be in r, and
// reports whether the gate was open.
func (g *gate) close(r *ring) bool {
	g.mu.Lock()
	wasOpen := !g.closed
	g.closed = true
	g.mu.Unlock()
	r.sleep()
	defer r.awake()
	g.users.Wait()
	return wasOpen
}
