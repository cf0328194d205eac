package aio

import (
	"errors"
	"io"
	"time"
)

// A Call is one request of the engine to the file system. An Op makes several
// if it is split or continued.
type Call struct {
	Kind    Kind
	Path    string
	Flag    int      // of an Open
	Offset  int64    // of a Read or Write; the new size for Truncate and Extend
	Length  int      // of a Read or Write
	Buffers [][]byte // of a Read or Write: Length bytes, valid until the interceptor returns
}

// An Interceptor sees every Call, for tests that inject faults. It passes the
// call on with next, which returns when the engine's method has carried it out.
// It may instead fail the call, lower c.Length to shorten it, block before or
// after next to delay it, or report success and lose a write. It returns the
// bytes moved, where a read of 0 is the end of the file. The engine adds the
// file's name to its error.
//
// Package recovery also shows it each rename, link, mkdir and removal, as a Call
// of a Kind that has no name here. Pass such a call on as it is, or fail it.
//
// It is called from many goroutines. Unless the engine is synchronous each
// submitted Op has its own, so delays reorder completions.
type Interceptor func(c Call, next func(Call) (int, error)) (int, error)

// call does something other than an Op, through the interceptor if there is one.
func (e *Engine) call(c Call, do func() error) (err error) {
	if e.config.Intercept == nil {
		err = do()
	} else {
		_, err = e.config.Intercept(c, func(Call) (int, error) { return 0, do() })
	}
	return pathError(c.Kind, c.Path, err)
}

func (e *Engine) submitIntercepted(op *Op) {
	if e.workers == nil || e.config.Concurrency == Synchronous {
		e.performIntercepted(op)
		return
	}
	go func() {
		op.intercept()
		if op.finishesInWorker() {
			op.finish()
		}
		op.complete()
	}()
}

func (e *Engine) performIntercepted(op *Op) {
	start := time.Now()
	op.intercept()
	op.blocked(start)
	op.complete()
}

// intercept is perform with each transfer shown to the interceptor.
func (op *Op) intercept() {
	for !op.transferred() {
		if op.err = op.ctx.Err(); op.err != nil {
			return
		}
		c := Call{Kind: op.Kind, Path: op.File.Name(), Offset: op.position(), Length: op.nextLength()}
		c.Buffers = cut(op.Buffers, op.moved, c.Length)
		n, err := op.engine.config.Intercept(c, op.passOn)
		if op.Kind == Fsync && (err == nil || !errors.Is(err, op.ctx.Err())) {
			err = op.File.synced(err)
		}
		if n = min(max(n, 0), c.Length); err == nil {
			op.advance(n)
			continue
		}
		op.moved += n
		op.fail(err)
	}
}

// passOn does one transfer on op's behalf by the engine's method.
func (op *Op) passOn(c Call) (int, error) {
	e := op.engine
	part := &Op{Kind: op.Kind, File: op.File, Offset: c.Offset, Buffers: cut(c.Buffers, 0, c.Length), Cache: op.Cache}
	part.reset(op.ctx, e)
	part.once = true
	if !e.takeFromCache(part) {
		e.pause(op.ctx, e.charge(part))
		if e.workers == nil {
			e.performHere(part)
		} else {
			e.dispatch([]*Op{part})
		}
	}
	n, err := part.Wait()
	if err == io.EOF {
		err = nil
	}
	return n, err
}

// cut returns length bytes of buffers, starting skip bytes in.
func cut(buffers [][]byte, skip, length int) (part [][]byte) {
	for _, b := range buffers {
		from := min(skip, len(b))
		to := min(from+length, len(b))
		if to > from {
			part = append(part, b[from:to])
			length -= to - from
		}
		skip -= from
	}
	return part
}
