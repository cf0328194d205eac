package aio

import (
	"sync/atomic"
	"time"
)

// Stats counts what an engine has done. A read or write is one successful
// request to the kernel that moved data, however many buffers it had.
type Stats struct {
	Reads, Writes, Syncs      int64
	BytesRead, BytesWritten   int64
	DirectReads, DirectWrites int64 // those that bypassed the page cache
	InlineReads               int64 // those copied from the page cache by the issuer

	Waits        int64         // operations for which the caller was blocked
	WaitTime     time.Duration // summed over all callers
	ThrottleTime time.Duration // spent keeping to MaxIOPS and MaxBandwidth

	Wakeups   int64         // times that an idle worker, or the ring's reaper, was woken
	Overflows int64         // operations that the issuer did because the queue was full
	WorkerCPU time.Duration // used by workers on operations; needs Config.TimeWorkers
}

type counters struct {
	reads, writes, syncs, bytesRead, bytesWritten atomic.Int64
	directReads, directWrites, inline             atomic.Int64
	waits, waitTime, throttleTime                 atomic.Int64
	wakeups, overflows, workerCPU                 atomic.Int64
}

// Stats returns the counters since New.
func (e *Engine) Stats() Stats {
	c := &e.counters
	return Stats{
		Reads: c.reads.Load(), Writes: c.writes.Load(), Syncs: c.syncs.Load(),
		BytesRead: c.bytesRead.Load(), BytesWritten: c.bytesWritten.Load(),
		DirectReads: c.directReads.Load(), DirectWrites: c.directWrites.Load(), InlineReads: c.inline.Load(),
		Waits: c.waits.Load(), WaitTime: time.Duration(c.waitTime.Load()), ThrottleTime: time.Duration(c.throttleTime.Load()),
		Wakeups: c.wakeups.Load(), Overflows: c.overflows.Load(), WorkerCPU: time.Duration(c.workerCPU.Load()),
	}
}

func (c *counters) count(kind Kind, n int, direct bool) {
	calls, bytes, directs := &c.reads, &c.bytesRead, &c.directReads
	switch {
	case kind == Fsync:
		c.syncs.Add(1)
		return
	case n == 0:
		return
	case kind == Write:
		calls, bytes, directs = &c.writes, &c.bytesWritten, &c.directWrites
	}
	calls.Add(1)
	bytes.Add(int64(n))
	if direct {
		directs.Add(1)
	}
}
