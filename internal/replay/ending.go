package replay

import (
	"context"
	"fmt"

	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Ending says how a replay leaves the directory. Package recovery describes each.
type Ending string

// The endings.
const (
	NothingToDo  Ending = "nothing_to_do"
	Finished     Ending = "finished"
	Promoted     Ending = "promoted"
	Restartpoint Ending = "restartpoint"
	NoCheckpoint Ending = "no_checkpoint"
)

// ending is how a replay ends, given where its cursor has stopped.
func (cfg *Config) ending(c *walcursor.Cursor) Ending {
	h := cfg.Handover
	switch mode := h.Dir.Mode; {
	case mode == handover.Signalled && cfg.Promote && c.Stop != walcursor.AtSignal:
		return Promoted
	case mode == handover.Crashed && h.Current.Shutdown && c.Last == h.Current.LSN && c.Records == 1:
		return NothingToDo
	case mode == handover.Crashed || mode == handover.Copied && cfg.Promote:
		return Finished
	case h.CanRestart(c) || h.Current.Redo > cfg.Start.Checkpoint.Redo:
		return Restartpoint
	}
	return NoCheckpoint
}

// checkEnding says why a replay may not end where its cursor has stopped, if so.
// It returns the highest timeline in sight.
func (cfg *Config) checkEnding(ctx context.Context, c *walcursor.Cursor) (wal.Timeline, error) {
	seen, err := c.CheckStop(ctx)
	switch ending := cfg.ending(c); {
	case err != nil:
	case ending == Finished:
		err = cfg.Handover.CheckAppend(c)
	case ending == Restartpoint || ending == NoCheckpoint:
		err = cfg.Handover.CheckHandBack(c)
	}
	return seen, err
}

// endsHere reports whether the cursor has stopped where the run ends recovery itself.
func (r *replayer) endsHere() bool {
	return r.cfg.Promote && (r.cursor.Stop == walcursor.AtTarget || !r.cfg.Follow)
}

// finish hands the directory over, now that the cursor has stopped.
func (r *replayer) finish(ctx context.Context) (Ending, error) {
	if err := r.pages.Drain(); err != nil {
		r.failed = true
		return "", err
	}
	seen, err := r.cfg.checkEnding(ctx, r.cursor)
	if err != nil {
		return "", err
	}
	if r.cfg.Scratch {
		return Finished, r.finishScratch(ctx)
	}
	ending := r.cfg.ending(r.cursor)
	switch ending {
	case Finished:
		if err = r.flushWhole(ctx); err == nil {
			err = r.dir.Finish(ctx, r.cursor, r.state)
		}
	case Promoted:
		if err = r.flushWhole(ctx); err == nil {
			err = r.dir.Promote(ctx, r.cursor, r.state, seen)
		}
	case Restartpoint, NoCheckpoint:
		err = r.handBack(ctx)
	}
	if err == nil {
		err = r.storage.liftGuard(ctx)
	}
	switch {
	case err != nil:
	case r.cfg.Spaces.Guarded():
		err = errNoCheckpointAfterMapping(r.storage.mappedUntil)
	case ending == Finished && r.dir.Dir.Mode == handover.Crashed:
		err = r.dir.MarkShutDown(ctx)
	}
	if err != nil {
		return "", err
	}
	return ending, nil
}

func (r *replayer) finishScratch(ctx context.Context) error {
	r.cfg.Base.LastFlush()
	err := r.flushWhole(ctx)
	if err == nil {
		err = r.state.Flush(ctx, r.cursor.End)
	}
	r.flushed, r.failed = err == nil, err != nil
	return err
}

func errNoCheckpointAfterMapping(end wal.LSN) error {
	return fmt.Errorf("no checkpoint follows the mapped tablespace that the WAL creates before %s, so the server would replay its creation and use the old path: use --promote, or supply more WAL", end)
}

// handBack leaves the last stretch to the server. What the page store holds is
// of no use without a restartpoint, since the server would replay it all again.
func (r *replayer) handBack(ctx context.Context) error {
	if r.dir.CanRestart(r.cursor) {
		if err := r.restart(ctx); err != nil {
			return err
		}
		// A record that is held back may yet drop what is missing.
		if err := r.checkWhole(); err != nil && r.cursor.Consistent && !r.holdback.holding {
			return err
		}
	} else if r.cfg.Base != nil {
		if err := r.pages.Flush(ctx); err != nil {
			return err
		}
	}
	return r.dir.HandBack(ctx, r.cursor)
}

// flushWhole writes all pages, for an ending after which the server replays nothing.
func (r *replayer) flushWhole(ctx context.Context) error {
	if err := r.pages.Flush(ctx); err != nil {
		return err
	}
	return r.checkWhole()
}

// checkWhole refuses to hand over a flushed directory in which WAL has met
// pages or tablespaces that are not there.
func (r *replayer) checkWhole() error {
	if err := r.pages.CheckMissing(); err != nil {
		return failure.MissingData.Errorf("%w\nThe directory lacks data that the WAL does not restore. After a crash the server skips such changes silently; from a backup it stops", err)
	}
	if path := r.cfg.Spaces.StandIn(); path != "" && !r.cfg.Scratch && r.dir.Dir.Mode != handover.Crashed && !r.dir.Settings.AllowInPlace {
		return failure.MissingData.Errorf("%s is a directory, not a link, and the server would refuse it: restore that tablespace and its link, or set allow_in_place_tablespaces", path)
	}
	return nil
}
