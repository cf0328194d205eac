package aio

import (
	"context"
	"sync"
	"time"
)

// burst is how much unused quota a throttle remembers. It absorbs oversleeping
// and is too short for a volume's own accounting to notice.
const burst = 20 * time.Millisecond

// A throttle spaces I/O out so that it stays under two rates.
type throttle struct {
	iops, bandwidth float64 // zero for no cap

	mu   sync.Mutex
	free time.Time // when the I/O so far will have been paid for
}

func newThrottle(iops int, bandwidth int64) *throttle {
	if iops == 0 && bandwidth == 0 {
		return nil
	}
	return &throttle{iops: float64(iops), bandwidth: float64(bandwidth)}
}

// reserve books I/O and returns how long after now it may start.
func (t *throttle) reserve(now time.Time, transfers, bytes int) time.Duration {
	var seconds float64
	if t.iops > 0 {
		seconds = float64(transfers) / t.iops
	}
	if t.bandwidth > 0 {
		seconds = max(seconds, float64(bytes)/t.bandwidth)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if earliest := now.Add(-burst); t.free.Before(earliest) {
		t.free = earliest
	}
	t.free = t.free.Add(time.Duration(seconds * float64(time.Second)))
	return max(t.free.Sub(now), 0)
}

// charge books what remains of op against the caps and returns the delay that they ask for.
func (e *Engine) charge(op *Op) time.Duration {
	if e.throttle == nil || op.Kind == Fsync {
		return 0
	}
	bytes, limit := op.length-op.moved, e.config.CombineLimit
	return e.throttle.reserve(time.Now(), (bytes+limit-1)/limit, bytes)
}

// Pace counts I/O that the engine does not do itself, such as requests over a network,
// against MaxIOPS and MaxBandwidth. It waits as long as they ask, or until ctx ends.
func (e *Engine) Pace(ctx context.Context, requests, bytes int) {
	if e.throttle != nil {
		e.pause(ctx, e.throttle.reserve(time.Now(), max(requests, 0), max(bytes, 0)))
	}
}

// pause sleeps for d, or until ctx is cancelled.
func (e *Engine) pause(ctx context.Context, d time.Duration) {
	const slice = 20 * time.Millisecond // sleeping in slices needs no timer to be allocated
	if d <= 0 {
		return
	}
	start := time.Now()
	for left := d; left > 0 && ctx.Err() == nil; left = d - time.Since(start) {
		time.Sleep(min(left, slice))
	}
	e.counters.throttleTime.Add(int64(time.Since(start)))
}
