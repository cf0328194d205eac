package aio

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/sys/uring"
)

const (
	ringSlots = 1024 // operations in the kernel at once

	// A buffered read is sent to the kernel's threads when it is this large or
	// has this many ahead of it. Left alone, the kernel would copy it in the
	// issuer's thread, and the copying would overlap with nothing.
	asyncBytes = 32 << 10
	asyncDepth = 4
)

// ring is the IOUring method. Any goroutine submits. Any goroutine that asks
// after an operation also collects all completions, so a busy program needs no
// thread switch. One that waits alone leads: it mutes the reaper, sleeps in the
// kernel and collects for itself. Any other sleeps in Go and relies on the reaper.
//
// The reaper stays muted until somebody needs it, so whatever blocks until an
// operation completes must do so between sleep and awake.
//
// The ring does only the first transfer of an operation. The rare rest (after a
// short transfer, an interruption, or a cancellation because the submitting
// thread has ended) goes to the workers. So do syncs, which take turns.
type ring struct {
	engine *Engine
	kernel *uring.Ring
	reaper sync.WaitGroup

	submitting sync.Mutex // guards the submission queue
	reaping    sync.Mutex // guards the completion queue

	waiting        sync.Mutex // guards the next two lines
	sleepers       int
	leading, muted bool

	mu    sync.Mutex
	slots [ringSlots]slot
	free  []uint32
}

// A slot keeps a transfer's memory reachable while the kernel has only its
// addresses. The collector does not move what is on the heap.
type slot struct {
	op    *Op
	route route
	iov   []unix.Iovec
}

func newRing(e *Engine) (*ring, error) {
	kernel, err := uring.New(batchSize, ringSlots)
	if err != nil {
		return nil, err
	}
	r := &ring{engine: e, kernel: kernel, free: make([]uint32, ringSlots)}
	for i := range r.free {
		r.free[i] = uint32(ringSlots - 1 - i)
	}
	r.reaper.Go(func() {
		kernel.Watch(func() {
			e.counters.wakeups.Add(1)
			r.collect()
		})
	})
	return r, nil
}

func (r *ring) close() error {
	r.kernel.Unwatch()
	r.reaper.Wait()
	r.waiting.Lock()
	r.muted = false // so that a late sleep leaves the kernel alone
	r.waiting.Unlock()
	r.reaping.Lock()
	defer r.reaping.Unlock()
	r.submitting.Lock()
	defer r.submitting.Unlock()
	return r.kernel.Close()
}

// submit gives at most batchSize operations to the kernel. It returns, in the
// memory of ops, those that it could not.
func (r *ring) submit(ops []*Op) []*Op {
	if len(ops) == 0 {
		return nil
	}
	rest := ops[:0]
	r.submitting.Lock()
	defer r.submitting.Unlock()
	for _, op := range ops {
		if op.Kind == Fsync || op.ctx.Err() != nil || op.transferred() || !r.stage(op) {
			rest = append(rest, op)
		}
	}
	for _, tag := range r.kernel.Submit() {
		op, route := r.vacate(uint32(tag))
		op.File.release(route)
		rest = append(rest, op)
	}
	return rest
}

// stage puts op's first transfer in the submission queue, if it can at once.
func (r *ring) stage(op *Op) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.free) == 0 {
		return false
	}
	index := r.free[len(r.free)-1]
	s := &r.slots[index]
	var aligned, ok bool
	s.iov, aligned = op.vectors(s.iov[:0])
	if s.route, ok = op.File.acquire(op, aligned, false); !ok {
		clear(s.iov)
		return false
	}
	request := uring.Request{Op: uring.Writev, FD: s.route.fd, Vectors: s.iov, Offset: op.position(), Tag: uint64(index)}
	if op.Kind == Read {
		request.Op = uring.Readv
		request.Async = !s.route.direct && (op.nextLength() >= asyncBytes || ringSlots-len(r.free) >= asyncDepth)
	}
	s.op, r.free = op, r.free[:len(r.free)-1]
	op.inRing.Store(true)
	r.kernel.Stage(request)
	return true
}

func (r *ring) vacate(index uint32) (*Op, route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &r.slots[index]
	op, route := s.op, s.route
	op.inRing.Store(false)
	clear(s.iov)
	*s = slot{iov: s.iov[:0]}
	r.free = append(r.free, index)
	return op, route
}

// lead collects completions until op has left the ring, unless somebody else is
// waiting. It may return before op is complete.
func (r *ring) lead(op *Op) {
	if r == nil || r.engine.config.FinishInWorker { // which should not wait for a waiter
		return
	}
	r.waiting.Lock()
	if r.leading || r.sleepers > 0 || !op.inRing.Load() {
		r.waiting.Unlock()
		return
	}
	if r.leading = true; !r.muted {
		r.muted = true
		r.kernel.Mute(true)
	}
	r.waiting.Unlock()

	r.reaping.Lock()
	defer r.reaping.Unlock()
	for r.reap(); op.inRing.Load() && r.kernel.Await() == nil; {
		r.reap()
	}
	r.waiting.Lock()
	r.leading = false
	r.waiting.Unlock()
	r.reap() // for whoever has gone to sleep meanwhile
}

// sleep sees to it that completions are collected until awake is called. The
// caller must hold no file's lock.
func (r *ring) sleep() {
	if r == nil {
		return
	}
	r.waiting.Lock()
	r.sleepers++
	unheard := r.muted && !r.leading
	if r.muted {
		r.muted = false
		r.kernel.Mute(false)
	}
	r.waiting.Unlock()
	if unheard {
		r.collect()
	}
}

func (r *ring) awake() {
	if r != nil {
		r.waiting.Lock()
		r.sleepers--
		r.waiting.Unlock()
	}
}

func (r *ring) collect() {
	r.reaping.Lock()
	defer r.reaping.Unlock()
	r.reap()
}

// poll collects completions, unless somebody else is doing so.
func (r *ring) poll() {
	if r.reaping.TryLock() {
		r.reap()
		r.reaping.Unlock()
	}
}

// reap collects completions. The caller holds r.reaping.
func (r *ring) reap() {
	for c, ok := r.kernel.Next(); ok; c, ok = r.kernel.Next() {
		op, route := r.vacate(uint32(c.Tag))
		op.File.release(route)
		switch n, err := c.Result(); err {
		case unix.EAGAIN, unix.ECANCELED, unix.EFAULT:
			// These come from the ring and not from the file. A worker tries again.
		default:
			op.record(route, n, err)
		}
		r.conclude(op)
	}
}

// conclude completes op or passes it on. It never blocks.
func (r *ring) conclude(op *Op) {
	w := r.engine.workers
	switch {
	case op.transferred() && !op.finishesInWorker():
		op.complete()
	case !w.offer(op):
		go func() {
			w.work(op)
			op.complete()
		}()
	}
}
