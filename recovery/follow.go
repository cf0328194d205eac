package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/window"
	"github.com/pgahead/pgahead/wal"
)

const followInterval = 500 * time.Millisecond

// follow replays WAL as it arrives, until stopped ends or the target is met.
// Whenever it has caught up it makes the newest checkpoint a restartpoint.
func (r *replayer) follow(ctx, stopped context.Context) error {
	var lastTrouble string
	for tried := wal.LSN(0); ; {
		err := r.advance(ctx, stopped)
		_, badFile := errors.AsType[*archive.FileError](err)
		switch {
		case stopped.Err() != nil && errors.Is(err, context.Cause(stopped)):
			r.halt = atSignal
			return nil
		case errors.Is(err, errBroken) || badFile:
			// Files may arrive out of order, or be seen half copied.
			if r.errors++; err.Error() != lastTrouble {
				lastTrouble = err.Error()
				r.warnf("waiting for the WAL to be mended: %v", err)
			}
		case err != nil || r.halt == atTarget:
			return err
		}
		if err := r.window.Settle(ctx); err != nil {
			return err
		}
		if r.canRestart() && r.newest.lsn != tried {
			tried = r.newest.lsn
			if err := r.restart(ctx); err != nil {
				return err
			}
		}
		r.progress(true)
		select {
		case <-stopped.Done():
			r.halt = atSignal
			return nil
		case <-time.After(followInterval):
		}
		if r.latest && r.halt == atEnd {
			if err := r.followTimeline(stopped); err != nil && stopped.Err() == nil {
				return err
			}
		}
	}
}

// followTimeline moves on to a newer timeline, if one has appeared.
func (r *replayer) followTimeline(ctx context.Context) error {
	current := r.history[len(r.history)-1].Timeline
	tli, err := archive.Newest(ctx, r.source, current)
	if err != nil || tli == current {
		return err
	}
	history, err := archive.History(ctx, r.source, tli)
	if err != nil {
		return err
	}
	if history.At(r.end-1) != r.history.At(r.end-1) {
		return fmt.Errorf("timeline %d has appeared, but this copy has replayed timeline %d to %s, past where the two part; to stay on it, use --target-timeline %d",
			tli, r.history.At(r.end-1), r.end, current)
	}
	r.history = history
	reader, err := r.newReader(r.source, r.end, window.Retain)
	if err != nil {
		return err
	}
	r.reader, reader = reader, r.reader
	return errors.Join(reader.Close(), r.keepHistories(ctx))
}
