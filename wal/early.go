package wal

import (
	"sync"

	"github.com/pgahead/pgahead/internal/pg/walfmt"
)

// checksAhead is how many chunks ahead of the Reader are offered for checking.
// More would have left the shared cache by the time that it gets there.
const checksAhead = 4

// earlyCheck is the verification of a chunk's records by another goroutine. It is
// only an offer: what nobody has taken up when the Reader arrives, it checks itself.
type earlyCheck struct {
	offered bool

	mu   sync.Mutex // held while checking
	open *chunk     // set while the offer stands
	// The record that follows the one ending at from has a correct checksum,
	// and so have those after it, up to to.
	from, to LSN
}

// offerChecks offers those of the next chunks that have been read.
func (f *feed) offerChecks() {
	if f.spawn == nil {
		return
	}
	for _, c := range f.queue[:min(len(f.queue), checksAhead)] {
		if c.check.offered || c.inFlight && !c.op.Done() {
			continue
		}
		c.wait()
		e, size := &c.check, f.opt.SegmentSize
		e.mu.Lock()
		e.offered, e.open = true, c
		e.mu.Unlock()
		f.spawn(func() { e.run(size) })
	}
}

func (e *earlyCheck) run(size SegmentSize) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if c := e.open; c != nil {
		from, to := walfmt.SoundRun(c.data, walfmt.HeaderSize(c.start, uint32(size)))
		e.from, e.to, e.open = c.start+LSN(from), c.start+LSN(to), nil
	}
}

// withdraw returns once no other goroutine uses the chunk, or will.
func (e *earlyCheck) withdraw() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.open = nil
}

// vouches reports whether the checksum is known to be right of the record that
// ends at end, and follows one that ends at after.
func (e *earlyCheck) vouches(after, end LSN) bool {
	if after != e.from || end > e.to {
		return false
	}
	e.from = end
	return true
}
