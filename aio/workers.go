package aio

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// workers is a pool that grows on demand, behind a bounded queue. It is the
// Worker method, and under IOUring it takes what the ring cannot finish.
type workers struct {
	engine  *Engine
	queue   chan *Op
	load    atomic.Int32 // operations queued or being done
	started atomic.Int32
	running sync.WaitGroup
}

func newWorkers(e *Engine) *workers {
	return &workers{engine: e, queue: make(chan *Op, e.config.QueueSize)}
}

// offer queues op unless the queue is full.
func (w *workers) offer(op *Op) bool {
	wanted := min(w.load.Add(1), int32(w.engine.config.Workers))
	for n := w.started.Load(); n < wanted; n = w.started.Load() {
		if w.started.CompareAndSwap(n, n+1) {
			w.running.Go(w.run)
		}
	}
	select {
	case w.queue <- op:
		return true
	default:
		w.load.Add(-1)
		return false
	}
}

func (w *workers) run() {
	for {
		var op *Op
		select {
		case op = <-w.queue:
		default:
			if op = <-w.queue; op != nil {
				w.engine.counters.wakeups.Add(1)
			}
		}
		if op == nil {
			return
		}
		w.work(op)
		w.load.Add(-1)
		op.complete()
	}
}

// work does what remains of op, short of completing it.
func (w *workers) work(op *Op) {
	if w.engine.config.TimeWorkers {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		start := threadCPU()
		defer func() { w.engine.counters.workerCPU.Add(int64(threadCPU() - start)) }()
	}
	op.perform()
	if w.engine.config.FinishInWorker {
		op.finish()
	}
}

// close stops the workers. Nothing may be in flight.
func (w *workers) close() {
	close(w.queue)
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
