package wal

// A digest sees each record of an index as it is made, and reports whether its owner will
// want to skip that record.
type digest = interface {
	Reset()
	Take(*Record) bool
}

// A digester is a Source of pgahead's own replay, which takes most records on the cores
// that check them. It is given two functions for the Reader's goroutine. The first returns
// the digest that has seen the next record, or nil, and how many it saw before. The second
// passes over so many records of that digest, which are retained, with the digest, as if they
// had been returned.
type digester interface {
	NewDigest() digest
	Attach(upcoming func() (digest, int), skip func(records int))
}

func (r *Reader) upcoming() (digest, int) {
	x := r.indexAtHand()
	if x == nil || len(r.held) >= r.maxHeld {
		return nil, 0
	}
	return x.digest, len(x.all) - len(x.rest)
}

func (r *Reader) skip(records int) {
	x := r.chunk.index
	r.pass(x, records)
	r.prev, r.next, r.chunk.lastEnd = x.prev, x.next, x.next
}
