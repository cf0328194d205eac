package wal

// CheckAheadAtOnce makes the early checks that a Reader offers always happen.
func (r *Reader) CheckAheadAtOnce() { r.feed.spawn = func(check func()) { check() } }

// WasVouchedFor reports whether an early check covered the last record.
func (r *Reader) WasVouchedFor() bool {
	e := &r.chunk.check
	return e.from == r.next && r.prev > r.chunk.start
}

// LongBytes is the memory that long records take outside the heap.
func (r *Reader) LongBytes() (n int) {
	for _, l := range r.long {
		n += len(l.arena.Bytes())
	}
	return n
}
