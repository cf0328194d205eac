package replay

import (
	"context"
	"math"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/wal"
)

// holdback keeps replay from changes that would do harm if the server had to
// replay them again. The cursor then goes on alone. If it finds a checkpoint past
// the held record, it turns back and replay resumes; if not, the record and all
// after it are left to the server. There are two reasons to hold:
//
//   - Without page images the server reads each page that a record changes, and
//     some of its routines crash if the file has been removed or cut.
//   - A directory that gains no restartpoint should stay as it is. One that was
//     stopped cleanly would otherwise lose its statistics.
type holdback struct {
	enabled       bool
	handsBack     bool // the server is to replay the last stretch
	clean         bool // the directory was stopped cleanly
	withoutImages bool

	holding   bool
	mark      walcursor.Position // just after the held record
	safeUntil wal.LSN            // a restartpoint or the ending will pass all before it
	removedAt wal.LSN            // the first removal that no image protects, since the last restartpoint
}

func newHoldback(cfg *Config) holdback {
	dir := cfg.Handover.Dir
	clean := dir.Control.State == control.ShutDown || dir.Control.State == control.ShutDownInRecovery
	if primary := cfg.Handover.Sources.Primary; primary != nil {
		// So much WAL is likely to hold a checkpoint, and the search for one would delay replay.
		const farBehind = 256 << 20
		_, end := primary.Position()
		clean = clean && end < cfg.Start.Checkpoint.Redo+farBehind
	}
	return holdback{
		// A primary has already removed what its own WAL removes, and no server
		// replays in a restore that ends recovery itself.
		enabled:       dir.Mode != handover.Crashed && (cfg.Base == nil || !cfg.Promote),
		handsBack:     !cfg.Promote && cfg.Base == nil,
		clean:         clean,
		withoutImages: !cfg.Start.Checkpoint.FullPageWrites,
	}
}

// wants reports whether rec, the cursor's last, has to wait.
func (h *holdback) wants(rec *wal.Record, r *replayer) bool {
	if !h.enabled {
		return false
	}
	untouched := h.handsBack && h.safeUntil == 0 && !r.dir.Wrote() && !r.dir.CanRestart(r.cursor)
	switch {
	case untouched && h.clean:
		return true
	case !(untouched || h.withoutImages) || !removes(rec, &r.cursor.Outcome):
		return false
	case rec.LSN >= h.safeUntil:
		return true
	}
	h.noteRemoval(rec)
	return false
}

func (h *holdback) noteRemoval(rec *wal.Record) {
	if h.withoutImages && h.removedAt == 0 {
		h.removedAt = rec.LSN
	}
}

// waitsFor reports whether a restartpoint at redo would pass a removal, before
// which the server had better not start.
func (h *holdback) waitsFor(redo wal.LSN) bool { return h.removedAt != 0 && h.removedAt < redo }

// removes reports whether a record removes or cuts a relation's files.
func removes(rec *wal.Record, outcome *xact.Outcome) bool {
	effects, _ := effect.AppendFiles(nil, rec, outcome) // applying the record reports any error
	return slices.ContainsFunc(effects, func(e effect.Effect) bool {
		return e.Kind == effect.Truncate || e.Kind == effect.Drop || e.Kind == effect.DropDatabase || e.Kind == effect.DropTablespace
	})
}

// hold stops applying records, from the cursor's last on.
func (r *replayer) hold() error {
	r.holdback.holding, r.holdback.mark = true, r.cursor.Mark()
	return r.pages.Drain()
}

// resume goes back to the held record. The cursor has found a checkpoint past it,
// or with toEnd the place where the run means to end recovery.
func (r *replayer) resume(ctx context.Context, toEnd bool) error {
	h := &r.holdback
	if h.safeUntil = r.cursor.Usable.Redo; toEnd {
		if _, err := r.cfg.checkEnding(ctx, r.cursor); err != nil {
			return err
		}
		h.safeUntil = math.MaxUint64
	}
	h.holding = false
	rec, err := r.cursor.Rewind(ctx, h.mark)
	if err != nil {
		return err
	}
	return r.take(ctx, rec)
}
