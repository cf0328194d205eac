package aio

import (
	"sync"

	"golang.org/x/sys/unix"
)

// With a device's read_ahead_kb at 0, Linux serves a buffered read of any length
// one 4 kB page after another. It still acts on advice, in requests as large as the
// device takes, so on such a device each read that will miss is announced first.
// Elsewhere that would only replace the kernel's read-ahead by a costlier one.

// adviceSizes remembers, by device, how many bytes one piece of advice may cover, or
// 0 if the device needs none.
type adviceSizes struct {
	mu       sync.Mutex
	byDevice map[uint64]int
}

func (a *adviceSizes) of(device uint64) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	size, known := a.byDevice[device]
	if !known {
		if size = neededAdvice(device); a.byDevice == nil {
			a.byDevice = map[uint64]int{}
		}
		a.byDevice[device] = size
	}
	return size
}

// adviceSize is the size of the advice that f's buffered reads need, or 0.
func (f *File) adviceSize() int {
	f.advice.once.Do(func() {
		var stat unix.Stat_t
		if unix.Fstat(f.fd, &stat) == nil {
			f.advice.size = f.engine.advice.of(uint64(stat.Dev))
		}
	})
	return f.advice.size
}

// announce tells the kernel to start on a read that needs it.
func (op *Op) announce() {
	if op.unannounced && op.ctx.Err() == nil {
		op.advise(op.File.adviceSize())
	}
}

// advise asks for the rest of a read to be brought into the page cache, size bytes at a time.
func (op *Op) advise(size int) {
	size = min(size, op.engine.config.CombineLimit)
	for at := op.moved; at < op.length; at += size {
		adviseWillNeed(op.File.fd, op.Offset+int64(at), min(op.length-at, size))
	}
	op.unannounced = false
}
