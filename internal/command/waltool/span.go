package waltool

import (
	"cmp"
	"math"
	"slices"

	"github.com/pgahead/pgahead/wal"
)

func compareFiles(a, b file) int {
	return cmp.Or(cmp.Compare(a.timeline, b.timeline), cmp.Compare(a.start, b.start))
}

// between returns a timeline's files that start at from or later, and before to.
func (l *Log) between(tli wal.Timeline, from, to wal.LSN) []file {
	i, _ := slices.BinarySearchFunc(l.files, file{tli, from}, compareFiles)
	n, _ := slices.BinarySearchFunc(l.files[i:], file{tli, to}, compareFiles)
	return l.files[i : i+n]
}

// branchEnd is where a history leaves its i-th timeline.
func branchEnd(h wal.History, i int) wal.LSN {
	if i+1 < len(h) {
		return h[i+1].Start
	}
	return math.MaxUint64
}

// span returns the start of the first segment that the directory has of a
// history from a position on, and the end of the last; or zeros.
func (l *Log) span(h wal.History, from wal.LSN) (first, end wal.LSN) {
	for i, b := range h {
		files := l.between(b.Timeline, l.size.Start(max(from, b.Start)), branchEnd(h, i))
		if len(files) == 0 {
			continue
		}
		if end == 0 || files[0].start < first {
			first = files[0].start
		}
		end = max(end, files[len(files)-1].start+wal.LSN(l.size))
	}
	return first, end
}
