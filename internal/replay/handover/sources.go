package handover

import (
	"context"
	"time"

	"github.com/pgahead/pgahead/internal/archive"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
)

// OpenSources adds the archive that the settings name to h.Sources.
func (h *Handover) OpenSources(ctx context.Context, opts archive.Options) error {
	d, s := h.Dir, h.Settings
	opts.SystemID, opts.RestartFile, opts.Keep = d.Control.SystemID, h.RestartFile, h.rescue
	folder := s.Archive
	if folder == "" && opts.Fetches == 0 {
		folder, opts.PlainOnly = archive.CopiedFrom(s.RestoreCommand)
	}
	if d.Mode == Signalled && folder == "" && s.RestoreCommand != "" {
		return h.Sources.AddCommand(s.RestoreCommand, d.Data.Path, opts)
	}
	if d.Mode == Signalled && folder != "" {
		if err := h.Sources.AddFolder(folder, opts); err != nil {
			return err
		}
	}
	if opts.Provisional {
		return nil
	}
	return archive.RescueSpools(ctx, h.files.path(""), h.files.size, opts)
}

// Request returns the recovery that the directory and its settings ask for.
func (h *Handover) Request() *walcursor.Request {
	d, s := h.Dir, h.Settings
	return &walcursor.Request{
		Control: d.Control, Label: d.Label, ArchiveRecovery: d.Mode == Signalled, Standby: d.Standby,
		Target: s.Target, TargetPlace: s.TargetPlace, EarlierTarget: s.EarlierTarget, Timeline: s.Timeline, Latest: s.Latest && d.Mode == Signalled,
		Delay: s.Delay, HotStandby: s.HotStandby && d.Mode == Signalled, Unsure: s.Unsure, Archiving: s.Archived,
	}
}

// BackupTime is when the base backup that the directory holds began, or zero.
func (h *Handover) BackupTime() time.Time {
	if l := h.Dir.Label; l == nil || !l.Streamed {
		return time.Time{}
	}
	return time.Unix(h.Current.Time, 0)
}
