package replay

import (
	"context"

	"github.com/pgahead/pgahead/internal/replay/walcursor"
)

// catchUp replays until the cursor has got to where the primary is, or can get no further.
func (r *replayer) catchUp(ctx, stopped context.Context) error {
	for {
		before := r.cursor.End
		if err := r.advance(ctx, stopped); err != nil || r.cursor.Stop != walcursor.AtEnd {
			return err
		}
		moved, err := r.followTimeline(ctx, stopped)
		if err != nil || !moved && (r.cursor.End == before || r.cursor.Shortfall() == nil) {
			return err
		}
	}
}

// followTimeline moves the cursor on to a timeline that has appeared, if one has.
func (r *replayer) followTimeline(ctx, stopped context.Context) (moved bool, err error) {
	if err := r.pages.Drain(); err != nil {
		return false, err
	}
	if primary := r.dir.Sources.Primary; primary != nil {
		primary.Refresh(stopped)
	}
	if moved, err = r.cursor.FollowTimeline(stopped); moved && err == nil {
		err = r.dir.CopyHistories(stopped, r.cursor.Log())
	}
	return moved, err
}
