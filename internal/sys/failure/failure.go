// Package failure sorts errors into kinds, which scripts see in the JSON of a
// failed command, and which decide whether a server may be started after one.
package failure

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// Kind is a stable word for a cause of failure.
type Kind string

// The kinds. Each is listed in docs/cli.md.
const (
	Usage             Kind = "usage"
	NotDataDirectory  Kind = "not_data_directory"
	Unsupported       Kind = "unsupported"
	Running           Kind = "running"
	LockLost          Kind = "lock_lost"
	Configuration     Kind = "configuration"
	Managed           Kind = "managed"
	DamagedWAL        Kind = "damaged_wal"
	ForeignWAL        Kind = "foreign_wal"
	EndInDoubt        Kind = "end_in_doubt"
	Inconsistent      Kind = "inconsistent"
	TargetNotReached  Kind = "target_not_reached"
	TargetPassed      Kind = "target_passed"
	TargetIgnored     Kind = "target_ignored"
	MissingData       Kind = "missing_data"
	ForeignTablespace Kind = "foreign_tablespace"
	NoSpace           Kind = "no_space"
	DamagedBackup     Kind = "damaged_backup"
	NoBackup          Kind = "no_backup"
	Unreachable       Kind = "unreachable"
	Interrupted       Kind = "interrupted"

	// Refused and Failed stand for any other cause, before and after the first change.
	Refused Kind = "refused"
	Failed  Kind = "failed"
)

type marked struct {
	error
	kind Kind
}

func (m marked) Unwrap() error { return m.error }

// Mark gives err the kind k, unless it has been given one. It passes nil through.
func (k Kind) Mark(err error) error {
	if _, has := errors.AsType[marked](err); has || err == nil || k == "" {
		return err
	}
	return marked{err, k}
}

// Errorf is fmt.Errorf for an error of kind k.
func (k Kind) Errorf(format string, args ...any) error { return marked{fmt.Errorf(format, args...), k} }

// KindOf returns the kind of err, or "" if it has none.
func KindOf(err error) Kind {
	if m, ok := errors.AsType[marked](err); ok {
		return m.kind
	}
	switch {
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return NoSpace
	case errors.Is(err, context.Canceled):
		return Interrupted
	}
	return ""
}
