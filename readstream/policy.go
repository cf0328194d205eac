package readstream

import "slices"

// limits are fixed when a stream is made. All but ios count blocks.
type limits struct {
	pins     int // different blocks in the window
	ios      int // reads in flight
	combine  int // span of one read
	gap      int // unwanted blocks that a read may bridge at a time
	distance int // the most that the distance may grow to
}

func newLimits(pins, ios, combine, gap int, synchronous bool) limits {
	// Gathering the next read must leave room for the one in flight.
	l := limits{pins: pins, ios: ios, combine: min(combine, max(pins/2, 1)), gap: gap, distance: 1}
	if !synchronous {
		l.distance = pins - l.combine + 1
	}
	return l
}

// entriesPerPin bounds the window when blocks repeat.
const entriesPerPin = 8

// A policy decides how far a stream looks ahead and what it reads together. It
// does no I/O and knows no time: it is told what happened and asked what to do.
//
// The window is the blocks that the source has named and the consumer has not
// taken. It has two parts:
//
//	consumer <- [ distance: being read ][ combine-1: gathering ] <- source
//
// A missing block waits in the far part for neighbours, above or below it and in
// any order, and is read with them when it crosses into the near part. The far
// part grows with every missing block, since combining always pays. The near part
// grows only when the consumer has had to wait.
type policy struct {
	limits limits

	distance, combine int
	holdOff           int // hits to go before those two shrink

	window  map[Block]place
	pending fifo[Block] // missing blocks in order of arrival; the first is not started
	missing int         // blocks in the window that were missing when they came
	ios     int

	added, taken int64 // entries, repeats included
	arrivals     int64 // blocks that were new to the window
	expected     int64 // the value of taken at which the consumer means to stop; 0 if unknown

	run []Block // plan's result
}

// place is what a policy knows of a block in its window.
type place struct {
	copies  int
	entry   int64 // the value of added when it came
	arrival int64 // the value of arrivals when it came
	missed  bool  // it was missing, and no copy has been taken
	pending bool  // it is missing, and no read has been started
}

// supply says whether more blocks could join the window just now.
type supply int

const (
	flowing supply = iota
	cramped        // the pool has no buffer to spare
	dry            // the source has ended or paused
)

func newPolicy(l limits) policy {
	return policy{limits: l, distance: 1, combine: 1, window: map[Block]place{}}
}

// reset forgets everything but the limits.
func (p *policy) reset() {
	clear(p.window)
	p.pending.len = 0
	*p = policy{limits: p.limits, distance: 1, combine: 1, window: p.window, pending: p.pending, run: p.run}
}

// expect notes that the consumer means to take n more entries.
func (p *policy) expect(n int64) {
	p.expected = 0
	if n > 0 {
		p.expected = p.taken + min(n, Everything-p.taken)
		p.combine = int(min(n, int64(p.limits.combine)))
		p.holdOff = p.limits.pins
	}
}

// cached reports whether there is nothing to manage: the window is empty and recent blocks were hits.
func (p *policy) cached() bool { return p.added == p.taken && p.distance == 1 && p.combine == 1 }

// pass records a hit that went straight to the consumer, while cached is true.
func (p *policy) pass() {
	p.added++
	p.advance()
}

// wantsMore reports whether to ask the source for another block.
func (p *policy) wantsMore() bool {
	return p.added == p.taken || len(p.window) < p.distance+p.combine-1 && !p.full() && !p.satisfied()
}

func (p *policy) full() bool { return p.added-p.taken >= int64(p.limits.pins)*entriesPerPin }

func (p *policy) satisfied() bool { return p.expected > 0 && p.added >= p.expected }

// add appends a block to the window, and reports whether it needs a read of its own.
func (p *policy) add(block Block, hit bool) (missed bool) {
	at, repeat := p.window[block]
	if !repeat {
		at = place{entry: p.added, arrival: p.arrivals, missed: !hit, pending: !hit}
		p.arrivals++
		if missed = !hit; missed {
			p.pending.push(block)
			p.missing++
		}
	}
	at.copies++
	p.window[block] = at
	p.added++
	return missed
}

// urgent reports whether the consumer's next block has yet to be started.
func (p *policy) urgent() bool {
	return p.pending.len > 0 && p.window[p.pending.front()].entry == p.taken
}

// plan returns the blocks of the next read to start, in ascending order, or none.
func (p *policy) plan(s supply) []Block {
	if p.pending.len == 0 || p.ios >= p.limits.ios {
		return nil
	}
	oldest := p.pending.front()
	at, gather := p.window[oldest], p.combine
	switch {
	case s == dry || p.satisfied() || at.entry == p.taken:
		gather = 0
	case s == cramped || p.full():
		gather = min(gather, len(p.window)/2)
	}
	if p.arrivals-at.arrival < int64(gather) {
		return nil
	}
	return p.gather(oldest)
}

// gather grows a run outwards from a block, nearest neighbours first, so that a
// straggler behind it is not left to a read of its own.
func (p *policy) gather(from Block) []Block {
	p.run = append(p.run[:0], from)
	low, high := from, from
	reach, span := Block(p.limits.gap+1), Block(p.limits.combine)
	for step := Block(1); ; step++ {
		below, above := from-step, from+step
		down, up := low-below <= reach && high-below < span, above-high <= reach && above-low < span
		if !down && !up {
			break
		}
		if down && p.window[below].pending {
			p.run, low = append(p.run, below), below
		}
		if up && above-low < span && p.window[above].pending {
			p.run, high = append(p.run, above), above
		}
	}
	slices.Sort(p.run)
	return p.run
}

// started records that planned blocks have been dealt with, by a read if io is set.
func (p *policy) started(blocks []Block, io bool) {
	for _, block := range blocks {
		at := p.window[block]
		at.pending = false
		p.window[block] = at
	}
	for p.pending.len > 0 && !p.window[p.pending.front()].pending {
		p.pending.pop()
	}
	if io {
		p.ios++
	}
}

// finished records that a read is no longer in flight.
func (p *policy) finished() { p.ios-- }

// take records that the consumer has got the window's first block, which has been started.
func (p *policy) take(block Block, waited bool) {
	at := p.window[block]
	if waited {
		p.distance = min(2*p.distance, p.limits.distance)
	}
	switch {
	case at.missed:
		p.missing--
		p.combine = min(p.combine+1, p.limits.combine) // which doubles it with each read
		p.holdOff = p.limits.pins
	case waited || p.missing > 0:
	case p.holdOff > 0:
		p.holdOff--
	default:
		p.distance, p.combine = max(p.distance-1, 1), max(p.combine-1, 1)
	}
	if at.copies--; at.copies == 0 {
		delete(p.window, block)
	} else {
		at.missed = false
		p.window[block] = at
	}
	p.advance()
}

func (p *policy) advance() {
	if p.taken++; p.taken == p.expected {
		// Whoever goes past their own estimate may still stop at any moment.
		p.expected, p.distance, p.combine = 0, 1, 1
	}
}
