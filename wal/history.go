package wal

// Branch is the stretch of WAL that one timeline adds to a history.
type Branch struct {
	Timeline Timeline
	Start    LSN // where it forked from the branch before; 0 for the first
}

// History is a timeline and its ancestors, oldest first. To read within one
// timeline, History{{Timeline: tli}} is enough.
type History []Branch

// At returns the timeline that holds the byte at lsn. h must not be empty.
func (h History) At(lsn LSN) Timeline { return h[h.index(lsn)].Timeline }

func (h History) index(lsn LSN) int {
	i := len(h) - 1
	for i > 0 && h[i].Start > lsn {
		i--
	}
	return i
}

// admits reports whether a page of tli may lie in this history's files. One
// from before the oldest known branch may: a timeline's first segment starts
// as a copy of its parent's.
func (h History) admits(tli Timeline) bool {
	for _, b := range h {
		if b.Timeline == tli {
			return true
		}
	}
	return tli != 0 && tli < h[0].Timeline
}
