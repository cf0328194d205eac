package handover

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/redo/xlog"
	"github.com/pgahead/pgahead/internal/replay/clusterstate"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/machine"
	"github.com/pgahead/pgahead/wal"
)

// CheckAppend refuses to go on writing where the cursor has stopped, if the
// archiver has been told that the segment is complete. A backup of a standby
// marks its last segment as archived, finished or not.
func (h *Handover) CheckAppend(c *walcursor.Cursor) error {
	tail := c.Tail()
	if tail.End != c.End {
		return fmt.Errorf("replay ended at %s and the WAL at %s, so nothing can be appended", c.End, tail.End)
	}
	name := h.files.size.Name(c.Log().History.At(c.End), tail.Resume)
	switch {
	case c.Closed() || h.fromStandby() || c.EndAccepted():
		return nil
	case h.files.status(name) != unmarked:
	case h.Dir.Mode == Crashed && tail.Cause == wal.CauseMissing:
		return h.checkNoHole(c, name)
	default:
		return nil
	}
	return failure.DamagedWAL.Errorf("the WAL breaks off at %s (%s), though %s is marked as complete for the archiver\nPostgreSQL would silently end recovery there. Restore that file from the archive; to give its rest up, run again with --accept-end %[1]s",
		c.End, c.WhyEnded(), name)
}

// checkNoHole refuses to end at a missing segment if pg_wal has later ones. A
// primary gives its spare segments the first free names, so this one was there.
func (h *Handover) checkNoHole(c *walcursor.Cursor, missing string) error {
	files, err := h.files.segments()
	for _, f := range files {
		if f.timeline == c.Log().History.At(c.End) && f.name > missing {
			return failure.DamagedWAL.Errorf("the WAL breaks off at %s, where %s has been removed: pg_wal has the later %s, and the server leaves no holes\nPostgreSQL would silently end recovery there. Put that file back; if it is lost or held no WAL, run again with --accept-end %[1]s",
				c.End, missing, f.name)
		}
	}
	return err
}

func (h *Handover) fromStandby() bool { return h.Dir.Label != nil && h.Dir.Label.FromStandby }

// Finish ends recovery on the same timeline, with a shutdown checkpoint. All
// pages must have been written.
func (h *Handover) Finish(ctx context.Context, c *walcursor.Cursor, state *clusterstate.State) error {
	if err := h.persist(ctx, c, state, c.End); err != nil {
		return err
	}
	final := c.Latest
	if !c.Closed() {
		var err error
		if final, err = h.closeWAL(ctx, c, state); err != nil {
			return err
		}
	}
	if err := h.startFrom(ctx, final, walcursor.Consistency{}, state); err != nil {
		return err
	}
	if err := h.markPrimary(ctx); err != nil {
		return err
	}
	h.Settings.auto.WithdrawAll()
	return h.Settings.save(ctx, h.Dir)
}

// closeWAL appends the shutdown checkpoint.
func (h *Handover) closeWAL(ctx context.Context, c *walcursor.Cursor, state *clusterstate.State) (final walcursor.Checkpoint, err error) {
	tail, tli, size := c.Tail(), c.Log().History.At(c.End), h.files.size
	w, err := h.resumeWriting(ctx, c, tli, tail.Resume)
	if err != nil {
		return final, err
	}
	if tail.Abandoned != 0 {
		// A standby or an archive may hold the start of the broken record, so
		// it stays, and a flag and a record say that its rest is lost.
		now := time.Since(xact.Timestamp(0).Time()).Microseconds()
		body := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(tail.Abandoned)), uint64(now))
		w.Overwrite()
		w.Append(uint8(wal.XLOG), uint8(xlog.OverwriteContrecord), 0, walfmt.MainData(body))
	}
	final = h.appendCheckpoint(w, state, tli, tli)
	if name := size.Name(tli, tail.Resume); h.fromStandby() && h.files.status(name) == done {
		err = errors.Join(h.files.setStatus(ctx, name, unmarked), h.Dir.FS.Sync(ctx))
	}
	if err := errors.Join(err, h.Dir.beginChange()); err != nil {
		return final, err
	}
	err = h.files.writePages(ctx, tli, w)
	for start := size.Start(c.End); err == nil && h.Settings.archiveMode != "off" && start < size.Start(final.End); start += wal.LSN(size) {
		err = h.files.mark(ctx, size.Name(tli, start), ready)
	}
	return final, err
}

// resumeWriting returns a writer that goes on at a position on a timeline.
func (h *Handover) resumeWriting(ctx context.Context, c *walcursor.Cursor, tli wal.Timeline, at wal.LSN) (*walfmt.Writer, error) {
	start := walfmt.PageStart(at)
	head := make([]byte, at-start)
	if len(head) > 0 {
		content, err := h.files.open(ctx, c.Log(), start, at)
		if err == nil {
			_, err = io.ReadFull(content, head)
			err = errors.Join(err, content.Close())
		}
		if err != nil {
			return nil, fmt.Errorf("reading the last page of WAL again: %w", err)
		}
	}
	cluster := &h.Dir.Control
	log := walfmt.Log{Version: uint8(cluster.Version), SystemID: cluster.SystemID, SegmentSize: uint32(cluster.SegmentSize), Timeline: uint32(tli)}
	return walfmt.NewWriter(log, start, head, c.Last), nil
}

// appendCheckpoint adds the shutdown checkpoint that ends recovery, and zeros
// up to the end of the page on which the next record would start.
func (h *Handover) appendCheckpoint(w *walfmt.Writer, state *clusterstate.State, tli, previous wal.Timeline) walcursor.Checkpoint {
	c := walcursor.Checkpoint{Checkpoint: state.Shutdown(w.Next()), Shutdown: true, Parameters: state.Parameters()}
	c.Timeline, c.PrevTimeline, c.Time = tli, previous, time.Now().Unix()
	c.LSN = w.Append(uint8(wal.XLOG), uint8(xlog.CheckpointShutdown), 0, walfmt.MainData(c.Encode(h.Dir.Control.Version)))
	c.End = w.Position()
	w.Seal()
	return c
}

// MarkShutDown lets the server open a recovered primary at once, where it would
// sync every file again and make a checkpoint. It is the last change of a run,
// and is left out if the server has anything else to put right after the crash.
func (h *Handover) MarkShutDown(ctx context.Context) error {
	if h.hasLeftovers() || h.walNeedsCheckpoint() {
		return nil
	}
	const firstUnloggedLSN = 1000 // where the server starts that counter after a crash
	return h.Dir.updateControl(ctx, func(c *control.File) { c.State, c.UnloggedLSN = control.ShutDown, firstUnloggedLSN })
}

// hasLeftovers reports whether there may be something that a crash has spoilt
// and that a clean shutdown would vouch for: statistics, exported snapshots, or
// relations that are not in the WAL.
func (h *Handover) hasLeftovers() bool {
	data := h.Dir.Data
	if snapshots, err := os.ReadDir(data.Join("pg_snapshots")); err != nil || len(snapshots) > 0 || data.Has(datadir.StatisticsFile) {
		return true
	}
	found, err := data.HasRelationsOutsideWAL()
	return found || err != nil
}

// walNeedsCheckpoint reports whether pg_wal may suffer if it has to wait for
// the server's first regular checkpoint. That is when the server frees the old
// segments, and notices any that the archiver has not been told of.
func (h *Handover) walNeedsCheckpoint() bool {
	entries, err := os.ReadDir(h.files.path(""))
	if err != nil {
		return true
	}
	var old int64
	size := h.files.size
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), walTempPrefix) {
			return true
		}
		if _, start, ok := size.ParseName(e.Name()); ok && start < size.Start(h.Current.Redo) {
			if old += int64(size); h.Settings.archiveMode != "off" && h.files.status(e.Name()) == unmarked {
				return true
			}
		}
	}
	free, err := machine.FreeSpace(h.files.path(""))
	return err != nil || old > free/10
}
