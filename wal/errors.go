package wal

import (
	"errors"
	"fmt"
)

// ErrForeign matches the error for a segment that belongs to another cluster, or
// to a version or build of PostgreSQL that the Reader cannot read.
var ErrForeign = errors.New("not this cluster's WAL")

// ErrTimeline matches the error for a [Dir] that has no record at Options.Start in
// Options.History, but has that segment on another timeline.
var ErrTimeline = errors.New("wrong timeline")

// Tail describes the place where reading stopped.
type Tail struct {
	// End is where the last valid record ends.
	End LSN
	// Resume is where PostgreSQL would write next after a crash: End, or
	// the page at which a record of several pages broke off.
	Resume LSN
	// Abandoned is where that broken record starts, or 0.
	Abandoned LSN
	// File is the path of the segment in which reading failed, or just its name
	// if it is missing.
	File string
	// Cause says how reading failed, for programs. Reason says it for people.
	Cause  Cause
	Reason string
}

// Cause is what a Reader found in place of a record. It does not tell the end
// of the log from damage: the error of [Reader.Next] does.
type Cause uint8

// The causes. The zero value means that reading has not stopped yet.
const (
	CauseInvalid   Cause = iota + 1 // a page header or a record that fails a check
	CauseZeros                      // zeros where a page or a record should start
	CauseMissing                    // no file for the segment
	CauseShort                      // the end of a file that is shorter than a segment
	CauseUnflushed                  // the position that Options.Flushed gave
	CauseError                      // any other error, which Next has returned
)

// String is one word for c: none, invalid, zeros, missing, short, unflushed or error.
func (c Cause) String() string {
	if c > CauseError {
		return fmt.Sprintf("cause%d", uint8(c))
	}
	return [...]string{"none", "invalid", "zeros", "missing", "short", "unflushed", "error"}[c]
}

// DamageError means that the log breaks off before its end: a record or file
// is damaged or missing, and valid WAL follows or a file is cut short.
type DamageError struct {
	Tail
	// Beyond is about how many bytes of valid WAL follow, from the page at
	// Next up to Last. It is 0 if a file is cut short and nothing follows.
	Beyond     int64
	Next, Last LSN
}

// Error says where the log breaks off, why, and how much lies beyond.
func (e *DamageError) Error() string {
	text := fmt.Sprintf("WAL breaks off at %s in %s: %s", e.End, e.File, e.Reason)
	if e.Beyond == 0 {
		return text
	}
	return fmt.Sprintf("%s; %d bytes of valid WAL lie beyond, from %s to %s", text, e.Beyond, e.Next, e.Last)
}

// invalid is a failed check. Whether it is the end of the log or damage
// depends on what lies beyond.
type invalid struct {
	cause     Cause
	reason    string
	truncated bool // a whole segment is short, which is never the end
}

func (e *invalid) Error() string { return e.reason }

func invalidf(format string, args ...any) error {
	return &invalid{cause: CauseInvalid, reason: fmt.Sprintf(format, args...)}
}

func zerosf(format string, args ...any) error {
	return &invalid{cause: CauseZeros, reason: fmt.Sprintf(format, args...)}
}
