package bufpool

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/pgahead/pgahead/aio"
)

// A combinedRead is one asynchronous read of adjacent pages into a pool. It pins
// their buffers until it is finished, whether by its owner or by somebody who
// waits for one of the pages, and can then be used again.
type combinedRead struct {
	mu       sync.Mutex // held from prepare through submit, and while finishing
	op       aio.Op
	file     *File
	segment  *segment
	buffers  []*Buffer // none unless it is in flight
	verdicts []error   // of the leading buffers, if a worker has verified them
}

// prepare claims buffers as lookahead.Reader.Prepare describes. It returns with
// r.mu held if pages is not 0.
func (r *combinedRead) prepare(f *File, blocks []Block) (covered, pages int, err error) {
	p := f.pool
	limit := p.engine.CombineLimit() / p.pageSize
	for _, end := range aio.Runs(blocks, limit, limit, f.options.SegmentBlocks) {
		blocks = blocks[:end]
		break
	}
	if !f.addressable(blocks[0]) {
		return 1, 0, ErrBeyondEnd
	}
	segment, offset, err := f.borrow(blocks[0])
	if err != nil {
		return 1, 0, err
	}
	r.mu.Lock()
	if len(r.buffers) > 0 {
		panic("bufpool: a read was prepared while in flight")
	}
	r.file, r.segment = f, segment
	if covered, err = r.claim(blocks); covered == 0 {
		r.mu.Unlock()
		f.giveBack(segment)
		return 1, 0, err
	}
	r.op.File, r.op.Offset, r.op.Buffers = segment.file, offset, r.op.Buffers[:0]
	for _, b := range r.buffers {
		r.op.Buffers = append(r.op.Buffers, b.bytes)
	}
	if r.op.Finish == nil && p.engine.Config().FinishInWorker {
		r.op.Finish = r.verifyAll
	}
	return covered, len(r.buffers), nil
}

// claim takes the buffers of the first blocks and of the gaps between them, and
// returns how many of blocks it got.
func (r *combinedRead) claim(blocks []Block) (covered int, err error) {
	f, p := r.file, r.file.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.closed.Load() || p.closed {
		return 0, os.ErrClosed
	}
	wanted := 0 // buffers up to the last of blocks that is covered
	for block := blocks[0]; covered < len(blocks); block++ {
		b := p.find(f, block)
		if b == nil {
			b = p.assign(f, block, true)
		} else if b.getState() == empty {
			b.pins++
		} else {
			b = nil
		}
		if b == nil {
			break
		}
		r.buffers = append(r.buffers, b)
		for covered < len(blocks) && blocks[covered] <= block {
			covered, wanted = covered+1, len(r.buffers)
		}
	}
	for _, b := range r.buffers[wanted:] {
		p.unpin(b)
	}
	r.buffers = r.buffers[:wanted]
	for _, b := range r.buffers {
		p.memory.give(b)
		b.read = r
		b.setState(reading)
	}
	p.stats.PagesRead += int64(wanted)
	p.stats.IOs += int64(min(wanted, 1))
	return covered, nil
}

// submit starts prepared reads together, and counts those that blocked.
func (p *Pool) submit(ctx context.Context, reads []*combinedRead) (blocked int) {
	var space [32]*aio.Op
	for len(reads) > 0 {
		batch, ops := reads[:min(len(reads), len(space))], space[:0]
		reads = reads[len(batch):]
		for _, r := range batch {
			if r.file.content == nil {
				ops = append(ops, &r.op)
			}
		}
		p.engine.Submit(ctx, ops...)
		for _, r := range batch {
			if r.file.content == nil && r.op.Waited() > 0 {
				blocked++
			}
			r.mu.Unlock()
		}
	}
	return blocked
}

// wait finishes the read. What became of each page is for Buffer.Wait to say.
func (r *combinedRead) wait() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.buffers) > 0 {
		r.publish(r.outcome())
	}
}

// Poll finishes the read if that needs no waiting, and reports whether it is finished.
func (r *combinedRead) Poll() bool {
	if !r.mu.TryLock() {
		return false
	}
	defer r.mu.Unlock()
	if len(r.buffers) > 0 && (r.file.content != nil || r.op.Done()) {
		r.publish(r.outcome())
	}
	return len(r.buffers) == 0
}

// outcome waits for the engine's read, or does one from a file's content.
func (r *combinedRead) outcome() (n int, err error) {
	if r.file.content == nil {
		return r.op.Wait()
	}
	for _, b := range r.op.Buffers {
		got, err := r.file.content.ReadAt(b, r.op.Offset+int64(n))
		if n += got; got < len(b) && err == io.EOF {
			return n, err
		} else if got < len(b) {
			return n, &os.PathError{Op: "read", Path: r.file.path, Err: err}
		}
	}
	return n, nil
}

func (r *combinedRead) verifyAll(op *aio.Op) error {
	for _, b := range r.buffers[:op.Transferred()/r.file.pool.pageSize] {
		r.verdicts = append(r.verdicts, r.file.verify(b.block, b.bytes))
	}
	return nil
}

// publish passes the outcome of the I/O on to the buffers and lets go of them.
func (r *combinedRead) publish(n int, err error) {
	p := r.file.pool
	r.file.giveBack(r.segment)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, b := range r.buffers {
		b.read = nil
		switch {
		case i < len(r.verdicts):
			b.completeRead(r.verdicts[i])
		case i < n/p.pageSize:
			b.setState(unverified)
		case err == io.EOF:
			b.completeRead(ErrBeyondEnd)
		case len(r.buffers) > 1 || cancelled(err):
			b.setState(empty)
		default:
			b.completeRead(err)
		}
		p.unpin(b)
	}
	r.buffers, r.verdicts = r.buffers[:0], r.verdicts[:0]
}

// cancelled reports whether err is the issuer's own affair, and no verdict on the page.
func cancelled(err error) bool {
	var fromFile *os.PathError
	return !errors.As(err, &fromFile)
}
