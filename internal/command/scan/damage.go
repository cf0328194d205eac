package scan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/page"
)

// DamageError names a page or a tuple that cannot be read.
type DamageError struct {
	Relation string
	File     string // relative to the data directory
	Block    page.Number
	Slot     page.Slot // 0 if the whole page is damaged
	Err      error
}

func (e *DamageError) Error() string {
	if e.Slot == 0 {
		return fmt.Sprintf("%s: %s, block %d: %v", e.Relation, e.File, e.Block, e.Err)
	}
	return fmt.Sprintf("%s: %s, block %d, tuple %v: %v", e.Relation, e.File, e.Block, tuple.ID{Block: e.Block, Slot: e.Slot}, e.Err)
}

// Unwrap returns the cause.
func (e *DamageError) Unwrap() error { return e.Err }

// ErrIndexDamaged matches the error for damage in the index that a scan
// follows. It cannot be skipped, since nobody knows what rows it stands for.
var ErrIndexDamaged = errors.New("the index is damaged")

// damage blames a tuple of the fork, or with slot 0 a page, for err. It passes
// through nil, an interrupt, and another cluster's page, and any failure that is the
// machine's and not the data's.
func (f *fork) damage(id tuple.ID, err error) error {
	if err == nil {
		return nil
	}
	if pageErr, ok := err.(*bufpool.PageError); ok {
		err = pageErr.Err
	}
	errno, fromSystem := errors.AsType[syscall.Errno](err)
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if errors.Is(err, bufpool.ErrExhausted) || errors.Is(err, tablespace.ErrForeign) || fromSystem && errno != syscall.EIO && !errors.Is(errno, fs.ErrNotExist) {
		return fmt.Errorf("%s: block %d: %w", f.name, id.Block, err)
	}
	return &DamageError{Relation: f.name, File: f.path(id.Block), Block: id.Block, Slot: id.Slot, Err: err}
}

func (f *fork) pageDamage(block page.Number, err error) error {
	return f.damage(tuple.ID{Block: block}, err)
}
