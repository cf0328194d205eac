package handover

import (
	"context"
	"errors"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/repo/walstream"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Streaming says how a run takes WAL from the primary.
type Streaming struct {
	Engine *aio.Engine
	Memory int64
	Follow bool
	// Provisional is for a dry run.
	Provisional bool
}

// OpenPrimary adds the standby's primary to h.Sources.
func (h *Handover) OpenPrimary(ctx context.Context, how Streaming) error {
	d, s := h.Dir, h.Settings
	cfg := walstream.Config{
		Conninfo: s.server.String("primary_conninfo"), Slot: s.server.String("primary_slot_name"),
		DataDir: d.Data.Path, Version: d.Control.Version, SystemID: d.Control.SystemID, SegmentSize: d.Control.SegmentSize, Timeline: d.Control.Copy.Timeline,
		Replayed: d.Control.MinRecoveryPoint, ReplayedOn: d.Control.MinRecoveryTimeline,
		Engine: how.Engine, FS: d.FS, Memory: how.Memory, Follow: how.Follow, Provisional: how.Provisional,
	}
	switch {
	case cfg.Conninfo == "" && s.flags.Restoring:
		return failure.Configuration.Errorf("the backup's configuration has no primary_conninfo: restore without --stream, set it, and then run pgahead recover --stream")
	case cfg.Conninfo == "":
		return failure.Configuration.Errorf("the configuration of %s has no primary_conninfo: set it, or name the right file with --config-file", d.Data.Path)
	}
	var err error
	if cfg.Timeout, err = s.server.Duration("wal_receiver_timeout", time.Millisecond); err != nil {
		return failure.Configuration.Mark(err)
	}
	primary, err := walstream.Connect(ctx, cfg)
	if err == nil {
		h.Sources.AddPrimary(primary, s.flags.Restoring)
		h.advances = how.Follow
	}
	return err
}

// Passed says that replay has applied the WAL up to the cursor's usable checkpoint.
// Streamed WAL before it need not be written, if the primary keeps it.
func (h *Handover) Passed(c *walcursor.Cursor) error {
	if h.Sources.Primary == nil {
		return nil
	}
	oldest, err := h.retention.oldestNeeded(c.Usable.Redo, c.End)
	if err == nil {
		h.Sources.Primary.Forget(oldest)
	}
	return err
}

// SlotReliedOn names the primary's slot if the directory cannot become consistent
// without the WAL that it holds, or returns "".
func (h *Handover) SlotReliedOn() string {
	if h.Sources.Primary == nil || !h.wrote {
		return ""
	}
	return h.Sources.Primary.Relies(h.Current.Redo)
}

// KeepStreamed puts all that the cursor has read from the primary in pg_wal.
func (h *Handover) KeepStreamed(ctx context.Context, c *walcursor.Cursor) error {
	if h.Sources.Primary == nil {
		return nil
	}
	if err := errors.Join(h.pinOwnWAL(ctx), h.CopyHistories(ctx, c.Log())); err != nil {
		return err
	}
	return h.retention.keepStreamed(ctx, c.End, true)
}

// keepStreamed makes the streamed WAL up to end durable: all of it, or what the
// primary might not send again.
func (r *retention) keepStreamed(ctx context.Context, end wal.LSN, all bool) error {
	if r.sources.Primary == nil {
		return nil
	}
	if err := r.files.dir.beginChange(); err != nil {
		return err
	}
	whole, err := r.sources.Primary.Keep(ctx, end, all)
	for _, name := range whole {
		err = errors.Join(err, r.files.setStatus(ctx, name, r.restored()))
	}
	return err
}

// archived reports whether replay took a segment from the archive.
func (r *retention) archived(h wal.History, start wal.LSN) bool {
	for _, b := range h {
		if r.sources.Origin(b.Timeline, start) == walsource.FromArchive {
			return true
		}
	}
	return false
}

// advanceSlot lets the primary remove the WAL before the restartpoint. A run that
// does not follow leaves that to the server.
func (h *Handover) advanceSlot(ctx context.Context) {
	if !h.advances {
		return
	}
	if err := h.Sources.Primary.Advance(ctx, h.Current.Redo); err != nil && ctx.Err() == nil {
		h.warnf("cannot advance the replication slot, so the primary keeps all WAL until this standby's server streams: %v\nLet the user of primary_conninfo connect to its database, or watch the primary's disk", err)
	}
}
