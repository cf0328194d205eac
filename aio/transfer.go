package aio

import (
	"io"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxVectors bounds the pieces of memory in one transfer. It is below IOV_MAX,
// and enough for the largest direct transfer however its memory is scattered.
const maxVectors = LargestCombineLimit / Alignment

// vectors appends to iov the memory of the next transfer, joining neighbours,
// and reports whether the transfer is aligned for direct I/O.
func (op *Op) vectors(iov []unix.Iovec) (_ []unix.Iovec, aligned bool) {
	skip, left := op.moved, op.nextLength()
	bits, end := uintptr(op.position()), uintptr(0)
	for _, b := range op.Buffers {
		if skip >= len(b) {
			skip -= len(b)
			continue
		}
		b = b[skip:min(len(b), skip+left)]
		skip, left = 0, left-len(b)
		address := uintptr(unsafe.Pointer(&b[0]))
		if address == end {
			last := &iov[len(iov)-1]
			last.SetLen(int(last.Len) + len(b))
		} else {
			iov = append(iov, unix.Iovec{Base: &b[0]})
			iov[len(iov)-1].SetLen(len(b))
		}
		bits |= address | uintptr(len(b))
		end = address + uintptr(len(b))
		if left == 0 || len(iov) == maxVectors {
			break
		}
	}
	return iov, bits%Alignment == 0
}

// perform does what remains of op with blocking system calls.
func (op *Op) perform() {
	var space [maxVectors]unix.Iovec
	for !op.transferred() {
		if op.err = op.ctx.Err(); op.err != nil {
			return
		}
		if op.Kind == Fsync {
			op.record(route{}, 0, op.File.sync())
			continue
		}
		iov, aligned := op.vectors(space[:0])
		r, _ := op.File.acquire(op, aligned, true)
		n, err := transfer(op.Kind, r.fd, iov, op.position())
		op.File.release(r)
		op.record(r, n, err)
	}
}

// record takes in the result of one transfer. If some of op is left afterwards,
// there is more to move or the transfer is to be tried again.
func (op *Op) record(r route, n int, err error) {
	switch {
	case err == unix.EINTR && op.Kind != Fsync:
	case err == unix.EINVAL && r.direct:
		// Some file systems accept O_DIRECT when a file is opened and refuse it here.
		op.File.refusesDirect.Store(true)
	case err != nil:
		op.fail(err)
	default:
		op.engine.counters.count(op.Kind, n, r.direct)
		op.advance(n)
	}
}

// advance notes that a transfer succeeded and moved n bytes.
func (op *Op) advance(n int) {
	switch {
	case op.Kind == Fsync:
		op.synced = true
	case n > 0:
		op.moved += n
	case op.Kind == Read:
		op.err = io.EOF
	default:
		op.fail(io.ErrShortWrite)
	}
}

// wantsDirect reports whether op's aligned transfers should bypass the page cache.
func (op *Op) wantsDirect() bool {
	c := &op.engine.config
	switch {
	case c.Direct == DirectOff || op.buffered || op.File.refusesDirect.Load():
		return false
	case c.Direct == DirectOn:
		return true
	}
	return !op.Cache && (op.Kind == Write || c.Method != Sync)
}

// residency is how much of a range of a file the page cache holds.
type residency int

const (
	absent   residency = iota // some of it is missing: read it directly
	resident                  // all of it
	mixed                     // it is unknown, or a direct read would have to write pages out first
)

// takeFromCache copies what the page cache holds of a read without blocking,
// and completes op if that was all.
func (e *Engine) takeFromCache(op *Op) bool {
	if op.Kind != Read {
		return false
	}
	known := false
	if op.wantsDirect() {
		if e.config.Direct == DirectOn {
			return false
		}
		// Ask before trying: a non-blocking read that misses starts the kernel's
		// read-ahead, and the device would deliver the data twice.
		state := op.File.residency(op.Offset, op.length)
		if state == absent {
			return false
		}
		op.buffered, known = true, state == resident
	}
	if !known && op.File.adviceSize() > 0 {
		op.unannounced = op.File.residency(op.Offset, op.length) != resident
	}
	if op.unannounced || op.finishesInWorker() {
		return false
	}
	var space [maxVectors]unix.Iovec
	for !op.transferred() {
		iov, _ := op.vectors(space[:0])
		n, err := readCached(op.File.fd, iov, op.position(), known)
		if err != nil || n == 0 {
			// Linux 5.9 and 5.10 return 0 for a miss, so only a blocking read finds the end.
			return false
		}
		op.record(route{}, n, nil)
		e.counters.inline.Add(1)
	}
	op.complete()
	return true
}
