package handover

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/replay/clusterstate"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Handover moves a directory's starting point forward as replay goes on.
type Handover struct {
	Dir      *Dir
	Settings *Settings
	Sources  *walsource.Set
	// Current is the checkpoint from which the server would start now.
	Current walcursor.Checkpoint
	// Rescued names the fetched files that were put in pg_wal only because they
	// may be the only copy.
	Rescued []string

	files     pgWAL
	retention retention
	logical   logicalSlots
	warn      func(message string)
	goal      walcursor.Consistency
	walSynced func() error // waits for pg_wal to be durable
	wrote     bool
	advances  bool // the primary's slot, at each restartpoint
	// rescueSpools saves what killed runs have fetched, if that had to wait for goal.
	rescueSpools func(context.Context) error
}

// New returns the hand-over of a directory. It changes nothing.
func New(d *Dir, s *Settings, sources *walsource.Set, warn func(string)) *Handover {
	files := pgWAL{d, d.Control.SegmentSize}
	return &Handover{
		Dir: d, Settings: s, Sources: sources, files: files, warn: warn,
		retention: retention{files: files, sources: sources, settings: s, installed: map[string]bool{}},
		walSynced: func() error { return nil }, rescueSpools: func(context.Context) error { return nil },
	}
}

func (h *Handover) warnf(format string, args ...any) { h.warn(fmt.Sprintf(format, args...)) }

// StartAt says where replay begins.
func (h *Handover) StartAt(ctx context.Context, start *walcursor.Start) error {
	h.Current, h.goal = start.Checkpoint, start.Goal
	first := h.files.size.Start(h.Current.Redo)
	h.retention.start, h.retention.next = first, first
	if err := h.loadSlots(); err != nil {
		return err
	}
	return h.rescueSpools(ctx)
}

// RestartFile names the oldest segment that recovery may need again.
func (h *Handover) RestartFile() string { return h.files.size.Name(h.Current.Timeline, h.Current.Redo) }

// Prepare makes the changes that must hold for the server, whenever it takes over.
func (h *Handover) Prepare(ctx context.Context) error {
	if err := h.Dir.MakeFolders(ctx); err != nil {
		return err
	}
	return h.Settings.save(ctx, h.Dir)
}

// SyncWAL starts syncing pg_wal, which after a crash of the server alone may be
// in the page cache only. The function that it returns waits for that.
func (h *Handover) SyncWAL(ctx context.Context, history wal.History) func() error {
	files, err := h.retention.readable(history, h.Current.Redo)
	paths := []string{h.files.path("")}
	for _, f := range files {
		paths = append(paths, h.files.path(f.name))
	}
	done := make(chan error, 1)
	go func() { done <- errors.Join(err, h.files.syncFiles(ctx, paths)) }()
	h.walSynced = sync.OnceValue(func() error { return <-done })
	return h.walSynced
}

// EstimateEnd guesses where the WAL ends, for a progress bar, or returns 0.
func (h *Handover) EstimateEnd(ctx context.Context, log walcursor.Log) (end wal.LSN) {
	if h.Sources.Primary != nil && !log.Follow {
		_, end = h.Sources.Primary.Position()
		return end
	}
	if log.Follow || h.Sources.Fetches() {
		return 0
	}
	size := h.files.size
	files, _ := h.retention.readable(log.History, h.Current.Redo)
	// Recycled segments follow the used ones.
	if used := sort.Search(len(files), func(i int) bool { return !h.files.begun(files[i]) }); used > 0 {
		end = files[used-1].start + wal.LSN(size)
	}
	if h.Sources.HasArchive() {
		if later, _ := h.Sources.Later(ctx, log.LastTimeline(), size.Start(h.Current.Redo)); len(later) > 0 {
			end = max(end, later[len(later)-1]+wal.LSN(size))
		}
	}
	return end
}

// Wrote reports whether any file has been changed on behalf of a record.
func (h *Handover) Wrote() bool { return h.wrote }

// BeforeWrite makes it safe to change files on behalf of the cursor's records.
// The WAL must be durable, and since pages are written in no WAL order, a copy
// is not consistent until the server has replayed all of those records again.
func (h *Handover) BeforeWrite(ctx context.Context, c *walcursor.Cursor) error {
	if err := h.Dir.beginChange(); err != nil {
		return err
	}
	if !h.wrote {
		if err := h.walSynced(); err != nil {
			return err
		}
		if err := h.CopyHistories(ctx, c.Log()); err != nil {
			return err
		}
		h.wrote = true
	}
	if err := h.retention.keepStreamed(ctx, c.End, false); err != nil {
		return err
	}
	if point := max(c.End, c.Pending.MinPoint); h.Dir.needsMinPoint(point) {
		if err := h.files.syncArchive(ctx, h.Sources); err != nil {
			return err
		}
		if err := h.Dir.raiseMinPoint(ctx, point, c.Log().History.At(point-1)); err != nil {
			return err
		}
	}
	return h.settleSlots(ctx, c.End)
}

// CopyHistories puts the history files up to a log's timeline in pg_wal. The
// server reads them there once it has no signal file.
func (h *Handover) CopyHistories(ctx context.Context, log walcursor.Log) error {
	return h.retention.copyHistories(ctx, h.Current.Timeline, log.LastTimeline())
}

// rescue puts a fetched file that may be the only copy where the server finds it.
func (h *Handover) rescue(ctx context.Context, name, path string) error {
	if more, err := h.files.holdsMore(name, path); more || err != nil {
		return err
	}
	if err := h.pinOwnWAL(ctx); err != nil {
		return err
	}
	if err := h.files.setStatus(ctx, name, done); err != nil {
		return err
	}
	if err := h.files.installFetched(ctx, name, path); err != nil {
		return err
	}
	// From here on it passes for pg_wal's own, so nothing later would queue it.
	if !strings.HasSuffix(name, ".partial") {
		if err := h.files.setStatus(ctx, name, h.retention.restored()); err != nil {
			return err
		}
	}
	h.Rescued = append(h.Rescued, name)
	return h.Dir.FS.Sync(ctx)
}

// pinOwnWAL comes before other WAL is put in pg_wal. A crashed primary counts as
// consistent at the end of its pg_wal, until pg_control says where that was. Even
// a dry run has to say so, and takes the lock for it.
func (h *Handover) pinOwnWAL(ctx context.Context) (err error) {
	d := h.Dir
	if d.Control.MinRecoveryPoint >= h.goal.MinPoint {
		return nil
	}
	if d.lock == nil {
		if d.lock, err = d.Data.Lock(); err != nil {
			return err
		}
	}
	return d.raiseMinPoint(ctx, h.goal.MinPoint, h.goal.MinTimeline)
}

// BytesToKeep is about how much WAL a run that reads up to end would add to
// pg_wal, for a server that starts at redo.
func (h *Handover) BytesToKeep(redo, end wal.LSN) (int64, error) {
	if h.Sources.OnlyLocal() {
		return 0, nil
	}
	oldest, err := h.retention.oldestNeeded(redo, end)
	return int64(end - min(end, max(oldest, h.Current.Redo))), err
}

// persist makes all that has been replayed durable, and pg_wal whole, as a
// server that starts at redo needs. The pages must have been written.
func (h *Handover) persist(ctx context.Context, c *walcursor.Cursor, state *clusterstate.State, redo wal.LSN) error {
	if err := h.BeforeWrite(ctx, c); err != nil {
		return err
	}
	if err := h.expireSlots(ctx, redo, c.End); err != nil {
		return err
	}
	if err := h.retention.fill(ctx, c.Log(), redo, c.End); err != nil {
		return err
	}
	if err := state.Flush(ctx, redo); err != nil {
		return err
	}
	return h.Dir.syncAll(ctx)
}

// CanRestart reports whether the server could start from a later checkpoint
// than now. Without a signal file it would never notice the end of a backup.
func (h *Handover) CanRestart(c *walcursor.Cursor) bool {
	inBackup := c.Pending.BackupStart != 0 || c.Usable.Redo < c.BackupDone
	return c.Usable.Redo > h.Current.Redo && (h.Dir.Mode == Signalled || !inBackup)
}

// Restartpoint makes the cursor's usable checkpoint the one to start from.
// The pages up to its redo position must have been written.
func (h *Handover) Restartpoint(ctx context.Context, c *walcursor.Cursor, state *clusterstate.State, promoting bool) error {
	if err := h.persist(ctx, c, state, c.Usable.Redo); err != nil {
		return err
	}
	if err := h.markUnsignalled(ctx, promoting); err != nil {
		return err
	}
	if err := h.startFrom(ctx, c.Usable, c.Pending, state); err != nil {
		return err
	}
	if err := h.markUnsignalled(ctx, promoting); err != nil {
		return err
	}
	if err := h.retention.trim(ctx, c.Log().History, h.Current.Redo, c.End); err != nil {
		return err
	}
	h.advanceSlot(ctx)
	h.runHook(ctx, "archive_cleanup_command", h.Settings.cleanupCommand)
	return nil
}

func (h *Handover) runHook(ctx context.Context, name, command string) {
	if err := walsource.RunHook(ctx, command, h.Dir.Data.Path, h.RestartFile()); err != nil {
		h.warnf("%s: %v", name, err)
	}
}

// CheckHandBack refuses to leave the rest to a server whose own restore_command
// would undo what the run has found. A standby streams on.
func (h *Handover) CheckHandBack(c *walcursor.Cursor) error {
	switch short := h.Sources.Outgrown(); {
	case h.Settings.ownsCommand() || h.Dir.Standby:
	case short != "":
		return failure.EndInDoubt.Errorf("restore_command delivers less of %s than pg_wal holds. Do not start the server: it would put the short file over the long one. Use --promote, or take that file out of the archive", short)
	case c.PassedFile != "":
		return failure.DamagedWAL.Errorf("the server would fetch %s again, and stop at it: use --promote, or take that file out of the archive", c.PassedFile)
	}
	return nil
}

// HandBack leaves the last stretch of WAL to the server. If the directory now
// depends on that WAL, or a flag has named its source, it is put in pg_wal.
func (h *Handover) HandBack(ctx context.Context, c *walcursor.Cursor) error {
	if err := h.recordRequest(ctx, c); err != nil || !h.wrote && !h.Settings.ReadsInPlace() && h.Sources.Primary == nil {
		return err
	}
	if err := h.pinOwnWAL(ctx); err != nil {
		return err
	}
	// The record that a target stops before has to be there too.
	end := c.End
	if c.StopRecord != nil {
		end = max(end, c.StopRecord.End)
	}
	if err := h.retention.fill(ctx, c.Log(), h.Current.Redo, end); err != nil {
		return err
	}
	if err := errors.Join(h.CopyHistories(ctx, c.Log()), h.Dir.FS.Sync(ctx)); err != nil {
		return err
	}
	withheld := slices.DeleteFunc([]string{h.Sources.Outgrown(), c.PassedFile}, func(name string) bool { return name == "" })
	if c.Stop == walcursor.AtEnd || c.Stop == walcursor.AtTarget {
		if err := h.Settings.releaseFolder(h.Dir.Standby, withheld); err != nil {
			return err
		}
	}
	return h.Settings.save(ctx, h.Dir)
}

// markUnsignalled tells the next run on a backup without a signal file that
// none has gone missing. A standby's label forbids that state until it is retired.
func (h *Handover) markUnsignalled(ctx context.Context, promoting bool) error {
	d := h.Dir
	if d.Mode != Copied || promoting || d.Control.State == control.InCrashRecovery || d.Label != nil && d.Label.FromStandby {
		return nil
	}
	return d.updateControl(ctx, func(c *control.File) { c.State = control.InCrashRecovery })
}

// startFrom points pg_control at a checkpoint whose effects are durable, and
// then retires the backup's label.
func (h *Handover) startFrom(ctx context.Context, to walcursor.Checkpoint, pending walcursor.Consistency, state *clusterstate.State) error {
	err := h.Dir.updateControl(ctx, func(c *control.File) {
		c.Checkpoint, c.Copy, c.Parameters = to.LSN, to.Checkpoint, to.Parameters
		c.BackupStart, c.BackupEnd, c.BackupEndRequired = pending.BackupStart, pending.BackupEnd, pending.EndRequired
		if h.Dir.Mode != Crashed && c.MinRecoveryPoint < to.End {
			c.MinRecoveryPoint, c.MinRecoveryTimeline = to.End, to.Timeline
		}
	})
	if err != nil {
		return err
	}
	h.Current = to
	if err := h.Dir.retireLabel(ctx); err != nil {
		return err
	}
	return state.FinishCheckpoint(ctx, to.Checkpoint)
}

// markPrimary makes pg_control that of a primary that crashed right after its
// shutdown checkpoint. The server then finds nothing to redo, and still resets
// unlogged relations and discards statistics.
func (h *Handover) markPrimary(ctx context.Context) error {
	if h.Dir.Control.MinRecoveryPoint == 0 && h.Dir.Mode == Crashed {
		return nil
	}
	return h.Dir.updateControl(ctx, func(c *control.File) {
		c.State, c.MinRecoveryPoint, c.MinRecoveryTimeline = control.InProduction, 0, 0
	})
}

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) }
