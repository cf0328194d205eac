package aio

import "context"

// A Queue keeps a bounded number of operations in flight and retires them in
// the order of submission. Each carries a value of the caller's, such as the
// memory that it uses. A Queue is for one goroutine at a time.
//
//	for more() {
//		if q.Full() {
//			use(q.Wait())
//		}
//		fill(q.Next())
//		q.Submit(ctx)
//	}
//	for q.Len() > 0 {
//		use(q.Wait())
//	}
type Queue[T any] struct {
	engine     *Engine
	entries    []Entry[T]
	head, used int
}

// An Entry is a place in a Queue. It keeps its contents when its turn comes
// again, so Buffers and Value can be reused.
type Entry[T any] struct {
	Op
	Index int // among the queue's entries, from 0 to its depth less one
	Value T
}

// NewQueue returns a queue for depth operations, or if depth is not positive
// for the engine's concurrency.
func NewQueue[T any](e *Engine, depth int) *Queue[T] {
	if depth <= 0 {
		depth = e.Concurrency()
	}
	q := &Queue[T]{engine: e, entries: make([]Entry[T], depth)}
	for i := range q.entries {
		q.entries[i].Index = i
	}
	return q
}

// Len returns the number of operations submitted and not yet waited for.
func (q *Queue[T]) Len() int { return q.used }

// Full reports whether Wait must be called before Next.
func (q *Queue[T]) Full() bool { return q.used == len(q.entries) }

// Next returns the entry that Submit will start, for the caller to fill in. It
// panics if the queue is full.
func (q *Queue[T]) Next() *Entry[T] {
	if q.Full() {
		panic("aio: Next on a full Queue")
	}
	return &q.entries[(q.head+q.used)%len(q.entries)]
}

// Submit starts the entry that Next returns.
func (q *Queue[T]) Submit(ctx context.Context) {
	q.engine.Submit(ctx, &q.Next().Op)
	q.used++
}

// Wait retires the oldest operation and returns what [Op.Wait] does. The entry is
// the caller's until Next returns it again. Wait panics if the queue is empty.
func (q *Queue[T]) Wait() (entry *Entry[T], n int, err error) {
	if q.used == 0 {
		panic("aio: Wait on an empty Queue")
	}
	entry = &q.entries[q.head]
	q.head, q.used = (q.head+1)%len(q.entries), q.used-1
	n, err = entry.Wait()
	return entry, n, err
}

// Drain waits for all operations and returns the first error among them. Call
// it before giving up on a queue whose buffers are to be freed or used again.
func (q *Queue[T]) Drain() (err error) {
	for q.used > 0 {
		if _, _, failure := q.Wait(); err == nil {
			err = failure
		}
	}
	return err
}
