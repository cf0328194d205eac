package handover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/replay/clusterstate"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// A promotion takes several steps that no single write can join. From the first
// until the last, a file in the data directory names the new timeline and its
// checkpoint, so that the next run can finish or undo them.
const (
	promotionFile   = "pgahead.promotion"
	promotionFormat = "format 1\ntimeline %d\ncheckpoint %s\n"
)

// Promote ends recovery on a new timeline, later than seen. All pages must have
// been written.
func (h *Handover) Promote(ctx context.Context, c *walcursor.Cursor, state *clusterstate.State, seen wal.Timeline) error {
	log, d := c.Log(), h.Dir
	parent := log.History.At(c.Last)
	parentFile, err := h.Sources.ReadFile(ctx, timeline.Name(parent))
	if err != nil && !isAbsent(err) {
		return err
	}
	newest, err := walsource.Newest(ctx, h.Sources, seen)
	if err != nil {
		return err
	}
	tli := newest + 1
	if err := h.Sources.Doubt(ctx, timeline.Name(tli)); err != nil {
		if h.Settings.Latest && !c.EndAccepted() {
			return failure.EndInDoubt.Errorf("the archive may have a timeline %d already: %w\nPut that right and run again, or pass --target-timeline %d", tli, err, log.LastTimeline())
		}
		h.warnf("the archive may have a timeline %d already: %v", tli, err)
	}
	if err := h.retention.copyHistories(ctx, log.LastTimeline()+1, newest); err != nil {
		return err
	}
	if d.Standby && c.Stop == walcursor.AtTarget {
		if err := h.retention.shieldExpired(ctx, c.End); err != nil {
			return err
		}
	}
	if err := h.persist(ctx, c, state, c.End); err != nil {
		return err
	}
	if err := d.updateControl(ctx, func(file *control.File) { file.Parameters = state.Parameters() }); err != nil {
		return err
	}
	w, err := h.resumeWriting(ctx, c, tli, c.End)
	if err != nil {
		return err
	}
	final := h.appendCheckpoint(w, state, tli, parent)
	if err := d.FS.WriteFile(ctx, d.Data.Join(promotionFile), fmt.Appendf(nil, promotionFormat, tli, final.LSN)); err != nil {
		return err
	}
	if err := h.beginTimeline(ctx, log, tli, w); err != nil {
		return err
	}
	if err := h.recordRequest(ctx, c); err != nil {
		return err
	}
	reason := h.Settings.Target.Reason(c.StopRecord, c.StopRecord != nil && c.StopRecord.LSN != c.Last, h.Settings.server)
	if err := d.FS.WriteFile(ctx, h.files.path(timeline.Name(tli)), timeline.Extend(d.Control.Version, parentFile, parent, c.End, reason)); err != nil {
		return err
	}
	if err := h.finishPromotion(ctx, final, c.End, state); err != nil {
		return err
	}
	return h.retention.trim(ctx, log.History, c.End, c.End)
}

// beginTimeline writes a new timeline's first segment: the old one's bytes up to
// the fork, then w's. Those may run on into a second segment.
func (h *Handover) beginTimeline(ctx context.Context, log walcursor.Log, tli wal.Timeline, w *walfmt.Writer) error {
	size := h.files.size
	at, data := w.Bytes()
	for len(data) > 0 {
		start := size.Start(at)
		n := min(len(data), int(start+wal.LSN(size)-at))
		var content io.Reader = bytes.NewReader(data[:n])
		if at > start {
			old, err := h.files.open(ctx, log, start, at)
			if err != nil {
				return err
			}
			defer old.Close()
			content = io.MultiReader(io.LimitReader(old, int64(at-start)), content)
		}
		name := size.Name(tli, at)
		if err := errors.Join(h.files.setStatus(ctx, name, unmarked), h.files.install(ctx, name, content)); err != nil {
			return err
		}
		at, data = at+wal.LSN(n), data[n:]
	}
	return nil
}

// finishPromotion takes the steps after the history file. Each can be repeated.
// The signal file goes after pg_control has moved, or crash recovery would run
// past the target.
func (h *Handover) finishPromotion(ctx context.Context, final walcursor.Checkpoint, fork wal.LSN, state *clusterstate.State) error {
	d, s := h.Dir, h.Settings
	if err := errors.Join(h.retireTimeline(ctx, final, fork), d.FS.Sync(ctx)); err != nil {
		return err
	}
	if err := h.startFrom(ctx, final, walcursor.Consistency{}, state); err != nil {
		return err
	}
	// The summarizer has yet to read the last segment under its own name.
	if last := h.files.size.Name(final.PrevTimeline, fork); !s.summarizes && h.files.status(last+".partial") == ready {
		if err := h.files.remove(ctx, last); err != nil {
			return err
		}
	}
	if err := d.remove(ctx, datadir.StandbySignal, datadir.RecoverySignal); err != nil {
		return err
	}
	if err := h.markPrimary(ctx); err != nil {
		return err
	}
	s.auto.WithdrawAll()
	if err := s.save(ctx, d); err != nil {
		return err
	}
	if err := d.remove(ctx, promotionFile); err != nil {
		return err
	}
	if s.archiveMode != "off" {
		h.warnf("the server will archive timeline %d as %s says, and later restores from that archive will follow it. If this is a scratch copy, run pgahead recover --archive-mode off before you start it", final.Timeline, s.describeArchiver())
	}
	h.runHook(ctx, "recovery_end_command", s.endCommand)
	return nil
}

// retireTimeline tells the archiver what the server would. It should take the
// history file, and the old timeline's unfinished segment under another name.
// It should not take old segments past the fork, which the server would delete.
// Only the recycled ones are deleted here, since the others may be the only copy.
//
// All of that is done even if archive_mode seems to be off, as it may be on the
// server's next command line.
func (h *Handover) retireTimeline(ctx context.Context, final walcursor.Checkpoint, fork wal.LSN) error {
	w, archiving := h.files, h.Settings.archiveMode != "off"
	if err := w.mark(ctx, timeline.Name(final.Timeline), ready); err != nil {
		return err
	}
	if archiving && w.size.Start(final.End) > w.size.Start(fork) {
		if err := w.mark(ctx, w.size.Name(final.Timeline, fork), ready); err != nil {
			return err
		}
	}
	last := w.size.Name(final.PrevTimeline, fork)
	if archiving && h.Dir.Data.Has("pg_wal/"+last) && w.status(last) == unmarked && fork > w.size.Start(fork) {
		if err := h.queuePartial(ctx, last); err != nil {
			return err
		}
	}
	files, err := w.segments()
	var recycled []string
	for _, f := range files {
		switch {
		case err != nil || f.timeline >= final.Timeline || f.start < w.size.Start(fork) || w.status(f.name) == ready:
		case !w.begun(f):
			recycled = append(recycled, f.name)
		default:
			err = w.mark(ctx, f.name, done)
		}
	}
	return errors.Join(err, w.remove(ctx, recycled...))
}

// queuePartial has the old timeline's last segment archived as NAME.partial.
func (h *Handover) queuePartial(ctx context.Context, name string) error {
	w, partial := h.files, name+".partial"
	if err := w.installCopy(ctx, partial, wal.Segment{Path: w.path(name)}); err != nil {
		return err
	}
	return errors.Join(w.setStatus(ctx, partial, ready), h.Dir.FS.Sync(ctx))
}

// Promotion is one that was interrupted.
type Promotion struct {
	History wal.History
	Final   walcursor.Checkpoint
}

// Fork is where the new timeline begins.
func (p *Promotion) Fork() wal.LSN { return p.History[len(p.History)-1].Start }

// InterruptedPromotion returns a promotion that is left to finish, or nil. Unless
// the run is dry, it clears away one that had not begun or has been overtaken.
func (h *Handover) InterruptedPromotion(ctx context.Context, e *aio.Engine) (*Promotion, error) {
	d := h.Dir
	if !d.Data.Has(promotionFile) {
		return nil, nil
	}
	var (
		tli  wal.Timeline
		text string
		lsn  wal.LSN
	)
	if err := d.readRecord(ctx, promotionFile, promotionFormat, &tli, &text); err != nil {
		return nil, err
	} else if lsn.UnmarshalText([]byte(text)) != nil {
		return nil, d.errBadRecord(promotionFile)
	}
	history, err := walsource.History(ctx, h.Sources.Local, tli)
	if err != nil {
		return nil, err
	}
	p := &Promotion{History: history}
	begun := len(history) > 1 // a timeline begins with its history file
	if begun {
		if ok, err := h.canResume(ctx, e, p, lsn); ok || err != nil {
			return p, err
		}
	}
	if d.lock == nil {
		return nil, nil
	}
	if size := h.files.size; !begun && d.Control.Copy.Timeline < tli && !d.Data.Has("pg_wal/"+timeline.Name(tli)) {
		const reach = 2 * walfmt.PageSize // of the pages around the checkpoint
		if err := h.files.remove(ctx, size.Name(tli, lsn-reach), size.Name(tli, lsn), size.Name(tli, lsn+reach)); err != nil {
			return nil, err
		}
	}
	return nil, d.remove(ctx, promotionFile)
}

// canResume reports whether the directory is where the promotion with its
// checkpoint at lsn left it, and then fills in p.Final.
func (h *Handover) canResume(ctx context.Context, e *aio.Engine, p *Promotion, lsn wal.LSN) (ok bool, err error) {
	d, c := h.Dir, &h.Dir.Control
	log := walcursor.Log{Engine: e, Source: h.Sources.Local, History: p.History, Control: c}
	tli := log.LastTimeline()
	waiting := d.Mode == Signalled && c.Checkpoint < lsn && (c.MinRecoveryPoint == p.Fork() || c.MinRecoveryTimeline == tli)
	moved := c.Checkpoint == lsn && c.Copy.Timeline == tli
	if !waiting && !moved || d.Label != nil && d.Label.Checkpoint >= lsn {
		return false, nil
	}
	if p.Final, err = log.ReadCheckpoint(ctx, lsn); err != nil {
		return false, err
	}
	r, err := log.NewReader(p.Final.End, 0)
	if err != nil {
		return false, err
	}
	defer r.Close()
	if _, err = r.Next(ctx); errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// ResumePromotion takes the steps that are left of p.
func (h *Handover) ResumePromotion(ctx context.Context, p *Promotion) error {
	h.Dir.Mode = Signalled
	state, err := clusterstate.Open(ctx, slru.Disk{FS: h.Dir.FS}, h.Dir.Data, p.Final.Checkpoint, func(context.Context) error { return nil })
	if err != nil {
		return err
	}
	return h.finishPromotion(ctx, p.Final, p.Fork(), state)
}
