package aio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Kind is what an operation does.
type Kind int

// An Op is a Read, a Write or an Fsync. The other kinds occur only in a [Call].
const (
	Read Kind = iota
	Write
	Fsync
	Open
	Truncate
	Extend
)

var kindNames = []string{"read", "write", "fsync", "open", "truncate", "extend"}

// String returns the kind's name in lower case.
func (k Kind) String() string { return nameOf(kindNames, k) }

// An Op is one read, write or sync. The caller owns it, and may change and
// submit it again once Wait has returned. Its methods are for one goroutine at
// a time, which need not be the one that submitted it.
type Op struct {
	Kind    Kind
	File    *File
	Offset  int64
	Buffers [][]byte // consecutive in the file; the engine does not change the list

	// Cache sends the operation through the page cache under DirectAuto, because
	// the data will be wanted again.
	Cache bool

	// Finish, if set, runs once after the operation has succeeded or has met the
	// end of the file (see Transferred): in Wait, or on a worker if
	// Config.FinishInWorker is set. Wait returns its error.
	Finish func(*Op) error

	progress
	inRing  atomic.Bool // the kernel has it, or its completion has yet to be collected
	done    atomic.Bool
	pending sync.WaitGroup
}

// progress is the state of one submission.
type progress struct {
	engine *Engine
	ctx    context.Context
	length int // of all buffers
	moved  int
	err    error
	waited time.Duration

	buffered    bool // the data is in the page cache, or on its way there
	unannounced bool // a buffered read that the kernel has to be advised of
	postponed   bool // the waiter is to do the I/O
	synced      bool // an Fsync has succeeded
	finished    bool // Finish has run
	once        bool // stop after one transfer, and leave its error as it is
}

// Wait blocks until the operation is complete and returns the bytes moved. A
// read that meets the end of the file returns fewer than asked, and io.EOF.
// A failure of the file system is an *fs.PathError; an operation that was
// cancelled gives the context's error. Calling Wait again returns the same.
func (op *Op) Wait() (n int, err error) {
	switch {
	case op.engine == nil:
		return 0, nil
	case op.postponed:
		op.postponed = false
		if op.enter() {
			op.engine.performHere(op)
		} else {
			op.fail(ErrClosed)
			op.signal()
		}
	case op.Done():
	case op.engine.workers.withdraw(op):
		op.engine.performHere(op)
	default:
		start := time.Now()
		ring := op.engine.ring
		if ring.lead(op); !op.done.Load() {
			ring.sleep()
			op.pending.Wait()
			ring.awake()
		}
		op.blocked(start)
	}
	op.pending.Wait()
	op.finish()
	return op.moved, op.err
}

// Done reports whether the I/O is over, so that Wait will not block. Do not
// loop on it: under the Sync method a read happens only when it is waited for.
func (op *Op) Done() bool {
	if op.engine == nil || op.done.Load() {
		return true
	}
	if ring := op.engine.ring; ring != nil {
		ring.poll()
	}
	return op.done.Load()
}

// Transferred returns the bytes moved. It is for Finish, or after Wait.
func (op *Op) Transferred() int { return op.moved }

// Waited returns how long the caller was blocked on this operation, in Wait or
// by doing the I/O itself. It is zero if the data was cached or came in time.
func (op *Op) Waited() time.Duration { return op.waited }

func (op *Op) reset(ctx context.Context, e *Engine) {
	if op.engine != nil && !op.done.Load() {
		panic("aio: an Op was submitted again before Wait")
	}
	op.progress = progress{engine: e, ctx: ctx}
	if op.Kind != Fsync {
		for _, b := range op.Buffers {
			op.length += len(b)
		}
	}
	op.done.Store(false)
	op.pending.Add(1)
}

func (op *Op) check() error {
	switch {
	case op.File == nil || op.File.engine != op.engine:
		return errors.New("aio: an Op needs a file that its engine opened")
	case op.Kind < Read || op.Kind > Fsync:
		return fmt.Errorf("aio: %v is not a kind of Op", op.Kind)
	case op.Offset < 0 || op.Offset > math.MaxInt64-int64(op.length):
		return op.File.pathError(op.Kind, fmt.Errorf("offset %d: %w", op.Offset, fs.ErrInvalid))
	}
	return op.ctx.Err()
}

// enter keeps the engine and the file open until leave.
func (op *Op) enter() bool {
	if !op.engine.inFlight.enter() {
		return false
	}
	if !op.File.inFlight.enter() {
		op.engine.inFlight.leave()
		return false
	}
	return true
}

func (op *Op) leave() {
	op.File.inFlight.leave()
	op.engine.inFlight.leave()
}

// transferred reports whether no I/O remains to be done.
func (op *Op) transferred() bool {
	if op.Kind == Fsync {
		return op.err != nil || op.synced
	}
	return op.err != nil || op.moved == op.length || op.once && op.moved > 0
}

// position is the file offset of the next byte to move.
func (op *Op) position() int64 { return op.Offset + int64(op.moved) }

// nextLength is the most that the next transfer may move.
func (op *Op) nextLength() int { return min(op.length-op.moved, op.engine.config.CombineLimit) }

func (op *Op) fail(cause error) {
	switch {
	case op.once:
		op.err = cause
	case op.Kind == Fsync:
		op.err = op.File.pathError(op.Kind, cause)
	default:
		op.err = op.File.pathError(op.Kind, fmt.Errorf("offset %d: %w", op.position(), cause))
	}
}

func (op *Op) finishesInWorker() bool {
	return op.Finish != nil && op.engine.config.FinishInWorker && op.engine.workers != nil
}

func (op *Op) finish() {
	if op.Finish == nil || op.finished || op.err != nil && op.err != io.EOF {
		return
	}
	op.finished = true
	if err := op.Finish(op); err != nil {
		op.err = err
	}
}

// blocked records that the caller has been waiting since start.
func (op *Op) blocked(start time.Time) {
	d := max(time.Since(start), 1)
	op.waited += d
	if !op.once {
		op.engine.counters.waits.Add(1)
		op.engine.counters.waitTime.Add(int64(d))
	}
}

// complete gives an admitted operation back to its owner.
func (op *Op) complete() {
	e, f, held := op.engine, op.File, !op.once
	op.signal()
	if held {
		f.inFlight.leave()
		e.inFlight.leave()
	}
}

// signal wakes the waiter. The engine must not touch op afterwards.
func (op *Op) signal() {
	op.done.Store(true)
	op.pending.Done()
}
