package aio

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// timingStride is how many operations there are to one that is timed. Timing
// ties a worker to its thread, which would slow what it measures.
const timingStride = 7

// workers is a pool that grows on demand, behind a bounded queue. It is the
// Worker method, and under IOUring it takes what the ring cannot finish.
//
// Whoever would only wait does the work instead: an issuer who finds the queue
// full, and a waiter who finds the operation still in it. So many readers are
// never held to the pace of a few workers, whatever the queue's size.
type workers struct {
	engine  *Engine
	running sync.WaitGroup
	worked  atomic.Int64

	mu            sync.Mutex
	arrived       sync.Cond
	queue         []*Op // oldest first
	started, idle int   // idle leaves out those who have been signalled
	closed        bool
}

func newWorkers(e *Engine) *workers {
	w := &workers{engine: e, queue: make([]*Op, 0, e.config.QueueSize)}
	w.arrived.L = &w.mu
	return w
}

// offer queues op unless the queue is full.
func (w *workers) offer(op *Op) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == cap(w.queue) {
		return false
	}
	w.queue = append(w.queue, op)
	if w.idle > 0 {
		w.idle--
		w.arrived.Signal()
		w.engine.counters.wakeups.Add(1)
	} else if w.started < w.engine.config.Workers {
		w.started++
		w.running.Go(w.run)
	}
	return true
}

// withdraw takes op out of the queue, if it is there and need not finish on a worker.
func (w *workers) withdraw(op *Op) bool {
	if w == nil || op.finishesInWorker() {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.Index(w.queue, op)
	if i >= 0 {
		w.queue = slices.Delete(w.queue, i, i+1)
	}
	return i >= 0
}

// take waits for an operation. It returns nil once the pool is closed.
func (w *workers) take() *Op {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) == 0 {
		if w.closed {
			return nil
		}
		w.idle++
		w.arrived.Wait()
	}
	op := w.queue[0]
	w.queue = slices.Delete(w.queue, 0, 1)
	return op
}

func (w *workers) run() {
	for op := w.take(); op != nil; op = w.take() {
		w.work(op)
		op.complete()
	}
}

// work does what remains of op, short of completing it.
func (w *workers) work(op *Op) {
	if w.engine.config.TimeWorkers && w.worked.Add(1)%timingStride == 0 {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		start := threadCPU()
		defer func() { w.engine.counters.workerCPU.Add(timingStride * int64(threadCPU()-start)) }()
	}
	op.perform()
	if op.finishesInWorker() {
		op.finish()
	}
}

// close stops the workers. Nothing may be in flight.
func (w *workers) close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.arrived.Broadcast()
	w.running.Wait()
}

// threadCPU returns the processor time that the calling thread has used.
func threadCPU() time.Duration {
	var t unix.Timespec
	if unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) != nil {
		return 0
	}
	return time.Duration(t.Nano())
}
