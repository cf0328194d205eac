package wal

// WasIndexed reports whether the last record came from an index.
func (r *Reader) WasIndexed() bool {
	x := r.chunk.index
	return x != nil && len(x.rest) < len(x.all) && x.next == r.next
}

// LongBytes is the memory that long records take outside the heap.
func (r *Reader) LongBytes() (n int) {
	for _, l := range r.long {
		n += len(l.arena.Bytes())
	}
	return n
}
