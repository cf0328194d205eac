package recovery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/ledger"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/wal"
)

// A promotion takes several steps that no single write can join. From the first
// that the server could notice until the last, a file in the data directory
// names the new timeline and its checkpoint, so that the next run can finish.
const (
	promotionFile   = "pgahead.promotion"
	promotionFormat = "format 1\ntimeline %d\ncheckpoint %s\n"
)

// promote ends recovery on a new timeline.
func (r *replayer) promote(ctx context.Context) error {
	if err := r.persistAll(ctx); err != nil {
		return err
	}
	if err := r.updateControl(ctx, func(c *control.File) { c.Parameters = r.ledger.Parameters() }); err != nil {
		return err
	}
	parent := r.history.At(r.last)
	parentFile, err := r.source.ReadFile(ctx, timeline.Name(parent))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	tli, err := archive.Newest(ctx, r.source, r.history[len(r.history)-1].Timeline)
	if err != nil {
		return err
	}
	tli++
	w, err := r.resumeWriting(ctx, tli, r.end)
	if err != nil {
		return err
	}
	final := r.appendCheckpoint(w, tli, parent)
	if err := r.beginTimeline(ctx, tli, w); err != nil {
		return err
	}
	if err := r.fs.WriteFile(ctx, r.dir.Join(promotionFile), fmt.Appendf(nil, promotionFormat, tli, final.lsn)); err != nil {
		return err
	}
	reason := cmp.Or(r.result.Target, "no recovery target specified")
	if err := r.fs.WriteFile(ctx, r.walPath(timeline.Name(tli)), timeline.Extend(parentFile, parent, r.end, reason)); err != nil {
		return err
	}
	return r.finishPromotion(ctx, final, r.end, r.ledger)
}

// beginTimeline writes a new timeline's first segment: the old one's bytes up to
// the fork, then w's. Those may run on into a second segment.
func (j *job) beginTimeline(ctx context.Context, tli wal.Timeline, w *walfmt.Writer) error {
	size := j.control.SegmentSize
	at, data := w.Bytes()
	for len(data) > 0 {
		start := size.Start(at)
		n := min(len(data), int(start+wal.LSN(size)-at))
		var content io.Reader = bytes.NewReader(data[:n])
		if at > start {
			old, err := j.segmentStart(ctx, at)
			if err != nil {
				return err
			}
			defer old.Close()
			content = io.MultiReader(io.LimitReader(old, int64(at-start)), content)
		}
		if err := j.installSegment(ctx, size.Name(tli, at), content); err != nil {
			return err
		}
		at, data = at+wal.LSN(n), data[n:]
	}
	return nil
}

// finishPromotion takes the steps after the history file. Each can be repeated.
// The signal file goes after pg_control has moved, or crash recovery would run
// past the target.
func (j *job) finishPromotion(ctx context.Context, final checkpoint, fork wal.LSN, l *ledger.Ledger) error {
	if err := j.startFrom(ctx, final, consistency{}, l); err != nil {
		return err
	}
	if err := j.retireTimeline(ctx, final, fork); err != nil {
		return err
	}
	if err := j.remove(ctx, datadir.StandbySignal, datadir.RecoverySignal); err != nil {
		return err
	}
	if err := j.markPrimary(ctx); err != nil {
		return err
	}
	if err := j.withdrawTarget(ctx); err != nil {
		return err
	}
	if err := j.remove(ctx, promotionFile); err != nil {
		return err
	}
	j.result.Ending, j.result.Timeline = Promoted, final.Timeline
	if err := archive.RunHook(ctx, j.endCommand, j.dir.Path, j.restartFile()); err != nil {
		j.warnf("recovery_end_command: %v", err)
	}
	return nil
}

// remove durably removes files from the data directory.
func (j *job) remove(ctx context.Context, names ...string) error {
	j.noteChange()
	for _, name := range names {
		if err := j.fs.Remove(j.dir.Join(name)); err != nil {
			return err
		}
	}
	return j.fs.Sync(ctx)
}

// retireTimeline tells the archiver what the server would. It should take the
// history file, and the old timeline's unfinished segment under another name.
// It should not take old segments past the fork, which the server would delete.
func (j *job) retireTimeline(ctx context.Context, final checkpoint, fork wal.LSN) error {
	if j.archiveMode == "off" {
		return nil
	}
	size := j.control.SegmentSize
	if err := j.markForArchiver(ctx, timeline.Name(final.Timeline), ".ready"); err != nil {
		return err
	}
	if size.Start(final.end) > size.Start(fork) {
		if err := j.markForArchiver(ctx, size.Name(final.Timeline, fork), ".ready"); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(j.walPath(""))
	for _, e := range entries {
		name := e.Name()
		switch tli, start, ok := size.ParseName(name); {
		case err != nil || !ok || tli >= final.Timeline || j.archiveStatus(name) != "":
		case start >= fork:
			err = j.markForArchiver(ctx, name, ".done")
		case start == size.Start(fork) && tli == final.PrevTimeline:
			if err = j.fs.Rename(ctx, j.walPath(name), j.walPath(name+".partial")); err == nil {
				err = j.markForArchiver(ctx, name+".partial", ".ready")
			}
		}
	}
	return err
}

// resumePromotion finishes a promotion that was interrupted, if the directory
// has not moved on since. It reports whether it did.
func (j *job) resumePromotion(ctx context.Context) (bool, error) {
	if !j.dir.Has(promotionFile) {
		return false, nil
	}
	final, fork, ok, err := j.interruptedPromotion(ctx)
	switch {
	case err != nil:
		return false, err
	case !ok && j.opt.DryRun:
		return false, nil
	case !ok:
		return false, j.remove(ctx, promotionFile)
	}
	j.result.Ending, j.result.StartLSN, j.result.EndLSN, j.result.Timeline = Promoted, fork, fork, final.Timeline
	if j.opt.DryRun {
		j.result.Plan = &Plan{Timelines: j.history}
		return true, nil
	}
	j.mode = signalled
	l, err := ledger.Open(ctx, j.fs, j.dir, final.Checkpoint, func(context.Context) error { return nil })
	if err == nil {
		err = j.finishPromotion(ctx, final, fork, l)
	}
	if err == nil {
		err = j.spaces.Unguard(ctx)
	}
	return true, err
}

func (j *job) interruptedPromotion(ctx context.Context) (final checkpoint, fork wal.LSN, ok bool, err error) {
	data, err := j.fs.ReadFile(ctx, j.dir.Join(promotionFile))
	if err != nil {
		return final, 0, false, err
	}
	var (
		tli  wal.Timeline
		text string
		lsn  wal.LSN
	)
	if _, err := fmt.Sscanf(string(data), promotionFormat, &tli, &text); err != nil || lsn.UnmarshalText([]byte(text)) != nil {
		return final, 0, false, fmt.Errorf("%s is damaged or from a newer pgahead", j.dir.Join(promotionFile))
	}
	if j.history, err = archive.History(ctx, j.local, tli); err != nil || len(j.history) < 2 {
		return final, 0, false, err // without its history file the timeline has not begun
	}
	c := &j.control
	fork = j.history[len(j.history)-1].Start
	waiting := j.mode == signalled && c.Checkpoint < lsn && (c.MinRecoveryPoint == fork || c.MinRecoveryTimeline == tli)
	moved := c.Checkpoint == lsn && c.Copy.Timeline == tli
	if !waiting && !moved || j.label != nil && j.label.Checkpoint >= lsn {
		return final, 0, false, nil
	}
	if final, err = j.readCheckpoint(ctx, j.local, lsn); err != nil {
		return final, 0, false, err
	}
	r, err := j.newReader(j.local, final.end, 0)
	if err != nil {
		return final, 0, false, err
	}
	defer r.Close()
	if _, err = r.Next(ctx); errors.Is(err, io.EOF) {
		return final, fork, true, nil
	}
	return final, 0, false, err
}
