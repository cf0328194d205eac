package restore

import (
	"context"
	"errors"

	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/wal"
)

// ReadWAL calls visit with each record that a restore would replay, until it returns an
// error. An end that a restore would not accept is an error too.
func ReadWAL(ctx context.Context, o Options, visit func(*wal.Record) error) error {
	j, err := newScratchJob(&Request{Options: o})
	if err != nil {
		return err
	}
	err = j.eachBackup(ctx, func(a *attempt, ctx context.Context) error { return a.readWAL(ctx, visit) })
	return errors.Join(Classify(err), j.to.discard(context.WithoutCancel(ctx)))
}

func (a *attempt) readWAL(ctx context.Context, visit func(*wal.Record) error) error {
	const reportEvery = 1 << 20
	if err := a.prepareScratch(ctx, basefiles.Outline, nil); err != nil {
		return err
	}
	c, err := a.start.NewCursor(0, nil)
	if err != nil {
		return err
	}
	defer c.Close() // it only read
	start, end := a.start.Checkpoint.Redo, a.hand.EstimateEnd(ctx, c.Log())
	for reported := start; ctx.Err() == nil; {
		rec, err := c.Next(ctx)
		if err == nil && rec == nil {
			_, err = c.CheckStop(ctx)
			return err
		} else if err != nil {
			return err
		}
		if err := visit(rec); err != nil {
			return err
		}
		if rec.End >= reported+reportEvery {
			reported = rec.End
			a.req.Progress(int64(rec.End-start), int64(max(end, rec.End)-start))
		}
	}
	return context.Cause(ctx)
}
