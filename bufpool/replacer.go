package bufpool

// burstLength is how many pins of other pages must pass before a second use of a
// page counts as a sign of more to come. A scan that wavers between neighbouring
// pages uses each several times in a burst, and then never again.
const burstLength = 64

// A replacer orders the unpinned buffers for eviction, as a segmented LRU list.
// A page starts on probation and is protected once it is used again. Eviction
// takes from probation, so a scan only ever displaces its own pages and others
// that were used once.
type replacer struct {
	free, probation, protected list
	unmade                     int // buffers that count as free, and that the pool has yet to make

	protectedLimit int
	clock          uint64 // counts pins
}

// usage is a replacer's part of a Buffer.
type usage struct {
	list       *list // nil while pinned
	prev, next *Buffer
	firstUse   uint64 // the clock then; 0 if it has only been read ahead
	reused     bool
}

func (r *replacer) init(buffers int) {
	r.protectedLimit, r.unmade = buffers*3/4, buffers
}

func (r *replacer) freeLen() int { return r.free.len + r.unmade }

func (r *replacer) len() int { return r.freeLen() + r.probation.len + r.protected.len }

// use notes that somebody has asked for b, which is then not to be evicted.
func (r *replacer) use(b *Buffer) {
	if b.list != nil {
		b.list.remove(b)
	}
	r.clock++
	if b.firstUse == 0 {
		b.firstUse = r.clock
	} else if r.clock-b.firstUse > burstLength {
		b.reused = true
	}
}

// keep takes back a buffer that holds a page.
func (r *replacer) keep(b *Buffer) {
	if !b.reused {
		r.probation.pushBack(b)
		return
	}
	r.protected.pushBack(b)
	if r.protected.len > r.protectedLimit {
		oldest := r.protected.front
		r.protected.remove(oldest)
		oldest.reused = false
		r.probation.pushBack(oldest)
	}
}

// discard takes back a buffer that holds nothing.
func (r *replacer) discard(b *Buffer) {
	if b.list != nil {
		b.list.remove(b)
	}
	r.free.pushBack(b)
}

// victim returns the least valuable page if one should go: always when no buffer
// is free, and from probation while no more than slack are.
func (r *replacer) victim(slack int) *Buffer {
	switch {
	case r.freeLen() <= slack && r.probation.len > 0:
		return r.probation.front
	case r.freeLen() == 0:
		return r.protected.front
	}
	return nil
}

// takeFree gives up a buffer that holds nothing. There must be one that is made.
func (r *replacer) takeFree() *Buffer {
	b := r.free.front
	r.free.remove(b)
	b.usage = usage{}
	return b
}

// A list links buffers, oldest first.
type list struct {
	front, back *Buffer
	len         int
}

func (l *list) pushBack(b *Buffer) {
	b.list, b.prev, b.next = l, l.back, nil
	if l.back == nil {
		l.front = b
	} else {
		l.back.next = b
	}
	l.back = b
	l.len++
}

func (l *list) remove(b *Buffer) {
	if b.prev == nil {
		l.front = b.next
	} else {
		b.prev.next = b.next
	}
	if b.next == nil {
		l.back = b.prev
	} else {
		b.next.prev = b.prev
	}
	b.list, b.prev, b.next = nil, nil, nil
	l.len--
}
