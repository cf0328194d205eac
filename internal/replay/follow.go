package replay

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

const followInterval = 500 * time.Millisecond

// follow replays WAL as it arrives, until stopped ends or the target is met.
// Whenever it has caught up it makes the usable checkpoint a restartpoint.
func (r *replayer) follow(ctx, stopped context.Context) error {
	var tried, troubledAt wal.LSN
	for {
		err := r.advance(ctx, stopped)
		trouble := err
		if err == nil {
			trouble = r.cursor.DoubtLastFetch(stopped)
		}
		switch {
		case stopped.Err() != nil && errors.Is(err, context.Cause(stopped)):
			return r.stopFollowing(stopped)
		case walcursor.Mendable(err), err == nil && trouble != nil && stopped.Err() == nil:
			r.trouble = trouble
			// What a command prints may differ each time, so it is shown once for a place.
			if r.progress.Errors++; r.cursor.End != troubledAt {
				troubledAt = r.cursor.End
				awaited := "the WAL to be mended"
				if failure.KindOf(trouble) == failure.Unreachable {
					awaited = "the primary"
				}
				r.cfg.Warn(fmt.Sprintf("waiting for %s: %v", awaited, trouble))
			}
		case err != nil || r.cursor.Stop == walcursor.AtTarget:
			return err
		default:
			r.trouble = nil
		}
		if err := r.pages.Drain(); err != nil {
			return err
		}
		if r.dir.CanRestart(r.cursor) && r.cursor.Usable.LSN != tried {
			tried = r.cursor.Usable.LSN
			if err := r.restart(ctx); err != nil {
				return err
			}
		}
		if err := r.dir.KeepStreamed(ctx, r.cursor); err != nil {
			return err
		}
		r.report(true)
		select {
		case <-stopped.Done():
			return r.stopFollowing(stopped)
		case <-time.After(followInterval):
		}
		if _, err := r.followTimeline(ctx, stopped); err != nil && stopped.Err() == nil {
			return err
		}
	}
}

func (r *replayer) stopFollowing(stopped context.Context) error {
	if err := context.Cause(stopped); errors.Is(err, datadir.ErrLockLost) {
		return err
	}
	r.cursor.Stop = walcursor.AtSignal
	return nil
}
