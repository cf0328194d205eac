package datadir

import (
	"errors"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// Classify gives its kind to an error from opening or locking a directory, and
// returns any other as it is.
func Classify(err error) error {
	for cause, kind := range map[error]failure.Kind{
		ErrNotDataDirectory: failure.NotDataDirectory, ErrRunning: failure.Running, ErrLockLost: failure.LockLost,
		control.ErrUnsupported: failure.Unsupported, control.ErrDamaged: failure.Inconsistent,
	} {
		if errors.Is(err, cause) {
			return kind.Mark(err)
		}
	}
	return err
}
