package aio

import "iter"

// Runs divides block numbers in ascending order among I/Os. It yields each
// range [i, j) of sorted that one I/O covers: it spans at most limit blocks,
// skips at most gap blocks at a time, and does not cross a multiple of segment
// (zero for no segments). A repeated block stays in the run of its first copy.
func Runs[B ~uint32 | ~int64](sorted []B, limit, gap int, segment B) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for i := 0; i < len(sorted); {
			j := i + firstRun(sorted[i:], limit, gap, segment)
			if !yield(i, j) {
				return
			}
			i = j
		}
	}
}

// firstRun returns how many of sorted the first I/O covers.
func firstRun[B ~uint32 | ~int64](sorted []B, limit, gap int, segment B) int {
	first, span := sorted[0], int64(max(limit, 1))
	if segment > 0 {
		span = min(span, int64(segment-first%segment))
	}
	n := 1
	for n < len(sorted) && int64(sorted[n]-first) < span && int64(sorted[n]-sorted[n-1])-1 <= int64(gap) {
		n++
	}
	return n
}
