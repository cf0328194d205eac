package handover

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/wal"
)

// OpenSources adds the archive that the settings name to h.Sources.
func (h *Handover) OpenSources(ctx context.Context, opts walsource.Options) error {
	d := h.Dir
	opts.SystemID, opts.RestartFile, opts.Keep = d.Control.SystemID, h.RestartFile, h.rescue
	if d.Mode == Signalled {
		if err := h.addArchive(h.Sources, opts); err != nil || h.Sources.Fetches() {
			return err // a command takes the spools over by itself
		}
	}
	rescueSpools := func(ctx context.Context) error {
		return walsource.RescueSpools(ctx, h.files.path(""), h.files.size, opts)
	}
	switch {
	case opts.Provisional:
	case d.Mode == Signalled && d.Label == nil && d.Control.MinRecoveryPoint == 0:
		h.rescueSpools = rescueSpools
	default:
		return rescueSpools(ctx)
	}
	return nil
}

func (h *Handover) addArchive(to *walsource.Set, opts walsource.Options) error {
	s, folder := h.Settings, h.Settings.Archive
	if folder == "" && opts.Fetches == 0 {
		folder, opts.PlainOnly = walsource.CopiedFrom(s.RestoreCommand)
	}
	switch {
	case s.Repository != nil:
		from := h.Dir.Control.Copy.Redo
		if h.Dir.Label != nil {
			from = h.Dir.Label.Start
		}
		to.AddRepository(s.Repository, from, opts)
	case folder != "":
		return to.AddFolder(folder, opts)
	case s.RestoreCommand != "":
		return to.AddCommand(s.RestoreCommand, h.Dir.Data.Path, opts)
	}
	return nil
}

// archiveGoesOn reports whether the archive that a flag names has WAL of a
// primary's timeline that its pg_wal lacks, as it does for a snapshot of one.
func (h *Handover) archiveGoesOn(ctx context.Context) (more bool, err error) {
	c := &h.Dir.Control
	files, err := h.retention.readable(wal.History{{Timeline: c.Copy.Timeline}}, c.Copy.Redo)
	if files = slices.DeleteFunc(files, func(f walFile) bool { return !h.files.begun(f) }); err != nil || len(files) == 0 {
		return true, err
	}
	set := h.Sources.WithoutArchive()
	if err := h.addArchive(set, walsource.Options{SystemID: c.SystemID, Provisional: true, Keep: h.rescue, Warn: h.warn}); err != nil {
		return true, err
	}
	last := files[len(files)-1]
	more = set.Archives(ctx, last.timeline, last.start+wal.LSN(h.files.size)) ||
		h.files.status(last.name) == unmarked && set.Archives(ctx, last.timeline, last.start)
	if h.Settings.Repository != nil && !more {
		// One that cannot be reached has not been shown to end there.
		_, err = set.Later(ctx, last.timeline, last.start)
	}
	return more || err != nil, errors.Join(err, set.Tidy(ctx), set.Close())
}

// Request returns the recovery that the directory and its settings ask for.
func (h *Handover) Request() *walcursor.Request {
	d, s := h.Dir, h.Settings
	return &walcursor.Request{
		Control: d.Control, Label: d.Label, ArchiveRecovery: d.Mode == Signalled, Standby: d.Standby,
		Target: s.Target, TargetPlace: s.TargetPlace, Timeline: s.Timeline, Latest: s.Latest && d.Mode == Signalled,
		Delay: s.Delay, HotStandby: s.HotStandby && d.Mode == Signalled, Unsure: s.Unsure, Archiving: s.Archived, Restoring: s.flags.Restoring,
	}
}

// BackupTime is when the base backup that the directory holds began, or zero.
func (h *Handover) BackupTime() time.Time {
	if l := h.Dir.Label; l == nil || !l.Streamed {
		return time.Time{}
	}
	return time.Unix(h.Current.Time, 0)
}

// LookIntoArchive adds the archive that a flag names to a set that replay does not read.
func (h *Handover) LookIntoArchive(set *walsource.Set, opts walsource.Options) error {
	opts.SystemID, opts.Provisional, opts.Keep = h.Dir.Control.SystemID, true, h.rescue
	return h.addArchive(set, opts)
}
