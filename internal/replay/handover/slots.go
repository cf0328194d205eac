package handover

import (
	"context"
	"errors"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/slots"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/standby"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/wal"
)

// logicalSlots follows what the WAL does to logical slots. A hot standby invalidates
// one when it replays the removal of catalog rows that the slot needs, and drops it
// with its database. Here that is noted record by record, and done before the next
// write. If none comes, the server meets those records again.
type logicalSlots struct {
	all []*logicalSlot
	// hotFrom is where the server would have learnt which transactions are running.
	// Before that it looks for no conflicts. It is 0 until then.
	hotFrom wal.LSN
}

type logicalSlot struct {
	slots.Slot
	// The records that invalidate and drop it, or 0.
	invalidAt, droppedAt wal.LSN
	cause                slots.Cause
}

// TendsSlots reports whether the WAL acts on logical slots, as it does on a hot
// standby. A standby that has such a slot starts only as a hot one.
func (h *Handover) TendsSlots() bool {
	return h.Dir.Mode == Signalled && (h.Settings.HotStandby || h.Dir.Standby)
}

func (h *Handover) loadSlots() error {
	if h.Dir.Mode != Signalled {
		return nil
	}
	all, err := slots.Read(h.Dir.Data.Path)
	for _, slot := range all {
		if slot.Database != 0 {
			h.logical.all = append(h.logical.all, &logicalSlot{Slot: slot})
		}
	}
	return err
}

// NoteForSlots must see each record that the cursor lets through, applied or not.
func (h *Handover) NoteForSlots(rec *wal.Record, c *walcursor.Cursor) {
	if h.WatchesRecords() {
		h.logical.note(rec, c)
	}
}

// WatchesRecords reports whether NoteForSlots has any use for records.
func (h *Handover) WatchesRecords() bool { return len(h.logical.all) > 0 && h.TendsSlots() }

func (l *logicalSlots) note(rec *wal.Record, c *walcursor.Cursor) {
	if l.hotFrom == 0 && (standby.ListsRunning(rec) || c.Closed()) {
		l.hotFrom = rec.LSN
	}
	if l.hotFrom == 0 || rec.LSN < l.hotFrom {
		return
	}
	invalidate := func(cause slots.Cause, hits func(*slots.Slot) bool) {
		for _, s := range l.all {
			if !s.Invalid && s.invalidAt == 0 && hits(&s.Slot) {
				s.invalidAt, s.cause = rec.LSN, cause
			}
		}
	}
	switch removal, removes := standby.RemovalOf(rec); {
	case removes && removal.Catalog:
		// A page may have been free for so long that its horizon has wrapped around.
		ancient := removal.FullHorizon != 0 && removal.FullHorizon+1<<31 <= c.Latest.NextXID
		invalidate(slots.RowsRemoved, func(s *slots.Slot) bool {
			return !ancient && (removal.Database == 0 || removal.Database == s.Database) && s.Needs(removal.Horizon)
		})
	case rec.Rmgr == wal.XLOG && endsDecoding(rec, c):
		invalidate(slots.WALLevel, func(*slots.Slot) bool { return true })
	case rec.Rmgr == wal.Database:
		effects, _ := effect.AppendFiles(nil, rec, &c.Outcome) // applying the record reports any error
		for _, s := range l.all {
			drops := func(e effect.Effect) bool { return e.Kind == effect.DropDatabase && e.Relation.Database == s.Database }
			if s.droppedAt == 0 && slices.ContainsFunc(effects, drops) {
				s.droppedAt = rec.LSN
			}
		}
	}
}

// endsDecoding reports whether the primary stops logging what logical decoding needs.
func endsDecoding(rec *wal.Record, c *walcursor.Cursor) bool {
	if rec.Version >= 19 {
		on, _ := xlog.DecodeSwitch(rec)
		return xlog.Type(rec) == xlog.LogicalDecoding && !on
	}
	return rec.Version >= 16 && xlog.Type(rec) == xlog.ParameterChange && c.Parameters.WALLevel < control.Logical
}

// settleSlots does to the slots what the records before end ask for.
func (h *Handover) settleSlots(ctx context.Context, end wal.LSN) error {
	due := func(at wal.LSN) bool { return at != 0 && at < end }
	for i := len(h.logical.all) - 1; i >= 0; i-- {
		switch s, fs := h.logical.all[i], h.Dir.FS; {
		case due(s.droppedAt):
			gone := s.Dir + durable.TempSuffix // which the server removes when it starts
			if err := errors.Join(fs.RemoveAll(gone), fs.Rename(ctx, s.Dir, gone)); err != nil {
				return err
			}
			h.warnf("dropped the logical replication slot %q, since the WAL at %s drops its database", s.Name, s.droppedAt)
			h.logical.all = slices.Delete(h.logical.all, i, i+1)
			if err := fs.RemoveAll(gone); err != nil {
				return err
			}
		case due(s.invalidAt) && !s.Invalid:
			if err := h.invalidate(ctx, s, s.cause); err != nil {
				return err
			}
		}
	}
	return nil
}

var invalidations = map[slots.Cause]string{
	slots.RowsRemoved: "the primary has removed catalog rows that it needs",
	slots.WALLevel:    "the primary has stopped logging what logical decoding needs",
	slots.WALRemoved:  "it is further behind than max_slot_wal_keep_size allows",
}

func (h *Handover) invalidate(ctx context.Context, s *logicalSlot, cause slots.Cause) error {
	if err := h.Dir.FS.WriteFile(ctx, s.Path(), s.Invalidated(h.Dir.Control.Version, cause)); err != nil {
		return err
	}
	s.Invalid = true
	h.warnf("invalidated the logical replication slot %q, as the server would: %s (%s)", s.Name, invalidations[cause], cause)
	return nil
}

// expireSlots invalidates the logical slots whose WAL a restartpoint at redo gives up.
func (h *Handover) expireSlots(ctx context.Context, redo, end wal.LSN) error {
	s, size := h.Settings, h.files.size
	if s.slotKeepBytes < 0 || h.Dir.Control.Version < 16 {
		return nil
	}
	kept := size.Start(wal.LSN(max(s.slotKeepBytes, s.keepBytes)))
	oldest := min(size.Start(redo), size.Start(end)-min(size.Start(end), kept))
	for _, slot := range h.logical.all {
		if !slot.Invalid && slot.Restart != 0 && slot.Restart < oldest {
			if err := h.invalidate(ctx, slot, slots.WALRemoved); err != nil {
				return err
			}
		}
	}
	return nil
}
