package bufpool

import (
	"context"
	"sync"
	"sync/atomic"
)

// state is how far a buffer's page has come:
//
//	empty -> reading -> unverified -> valid
//	  ^-------' |            |
//	            '-> failed <-'
//
// A read that fails for several pages together leaves them empty, and each is
// then tried alone. A failure is forgotten when the last pin goes.
type state uint32

const (
	empty state = iota
	reading
	unverified
	valid
	failed
)

// A Buffer is a pinned page. It must not be used after its Release.
type Buffer struct {
	pool      *Pool
	state     atomic.Uint32
	err       error // set before the state becomes failed
	verifying sync.Mutex

	// Changed under pool.mu.
	bytes []byte // nil until it is first read into
	page  int    // of the arena, if bytes is not nil
	file  *File
	block Block
	pins  int
	read  *combinedRead // while reading
	chain *Buffer
	usage
}

func (b *Buffer) getState() state  { return state(b.state.Load()) }
func (b *Buffer) setState(s state) { b.state.Store(uint32(s)) }

// Block returns the page's number.
func (b *Buffer) Block() Block { return b.block }

// Bytes returns the page, which is valid until Release. It is shared and must
// not be changed. After [File.Pin], call Bytes only once Wait has succeeded.
func (b *Buffer) Bytes() []byte { return b.bytes }

// Retain adds a pin, which needs a Release of its own, and returns b.
func (b *Buffer) Retain() *Buffer {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	if b.pins == 0 {
		panic("bufpool: Retain of a buffer that is not pinned")
	}
	b.pins++
	return b
}

// Release drops one pin. It panics if there is none.
func (b *Buffer) Release() {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	b.pool.unpin(b)
}

// Ready reports whether Wait would return without waiting for I/O.
func (b *Buffer) Ready() bool {
	if b.getState() == reading {
		if r := b.currentRead(); r != nil {
			r.Poll()
		}
	}
	return b.getState() > reading
}

// Wait returns when the page is there and verified. It joins a read in flight,
// or else does one. Its error is a *PageError or the context's. The buffer stays
// pinned in any case.
func (b *Buffer) Wait(ctx context.Context) error {
	for {
		switch b.getState() {
		case valid:
			return nil
		case failed:
			return b.err
		case unverified:
			b.verify()
		case reading:
			if r := b.currentRead(); r != nil {
				r.wait()
			}
		case empty:
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := b.readAlone(ctx); err != nil {
				return err
			}
		}
	}
}

func (b *Buffer) currentRead() *combinedRead {
	b.pool.mu.Lock()
	defer b.pool.mu.Unlock()
	return b.read
}

func (b *Buffer) readAlone(ctx context.Context) error {
	r := b.pool.reads.Get().(*combinedRead)
	defer b.pool.reads.Put(r)
	_, pages, err := r.prepare(b.file, []Block{b.block})
	if pages > 0 {
		defer r.mu.Unlock()
		if b.file.content != nil {
			r.publish(r.outcome())
		} else {
			r.publish(b.pool.engine.Do(ctx, &r.op))
		}
	}
	if err != nil {
		return b.file.pageError(b.block, err)
	}
	return nil
}

func (b *Buffer) verify() {
	b.verifying.Lock()
	defer b.verifying.Unlock()
	if b.getState() == unverified {
		b.completeRead(b.file.verify(b.block, b.bytes))
	}
}

// completeRead makes the page valid, or failed for the given cause.
func (b *Buffer) completeRead(cause error) {
	if cause == nil {
		b.setState(valid)
		return
	}
	b.err = b.file.pageError(b.block, cause)
	b.setState(failed)
}
