package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Intent is how the operator wants recovery to end.
type Intent struct {
	Promote, Follow, StayPrimary, AcceptsEnd, Unattended bool
}

const signals = datadir.RecoverySignal + " or " + datadir.StandbySignal

// CheckRequest refuses what the directory cannot honour. It may turn out that
// the request has been met before, and then there is nothing to follow.
func (h *Handover) CheckRequest(ctx context.Context, want *Intent) error {
	d, flags := h.Dir, &h.Settings.flags
	if err := d.checkLabelKept(); err != nil {
		return err
	}
	switch {
	case d.Mode == Signalled:
		return h.checkSignalled(want)
	case h.Settings.flagTarget.Kind != target.None || flags.Timeline != "" || flags.namesSource() || want.Follow || flags.HasTarget && want.Promote:
		return h.checkUnsignalled(ctx, want)
	case d.Label == nil && d.Control.InRecovery() && !want.Promote:
		return failure.TargetIgnored.Errorf("pg_control says that %s is a standby or in archive recovery, but it has no signal file: create %s to go on, or use --promote to end recovery on its own timeline", d.Data.Path, signals)
	case d.Label == nil && (d.Control.BackupStart != 0 || d.Control.BackupEndRequired):
		return failure.Inconsistent.Errorf("%s is a backup that is not yet consistent, and has lost its signal file: create %s in it", d.Data.Path, signals)
	case d.Label != nil:
		h.warnOfUnusedSettings()
	}
	return nil
}

// checkLabelKept refuses a base backup whose label has been deleted, if pg_control
// has a checkpoint from the middle of the backup. Replay from there would skip
// changes that the files which were copied earlier lack.
func (d *Dir) checkLabelKept() error {
	if d.Label != nil || d.Control.State == control.ShutDown || d.Data.Has(backup.LabelFile+".old") {
		return nil
	}
	start, end := backup.ManifestWAL(d.Data.Join(backup.ManifestFile))
	if redo := d.Control.Copy.Redo; start < redo && redo < end {
		return failure.MissingData.Errorf("%s is a base backup without its %s: %s says that replay must begin at %s, and pg_control would begin it at %s. The server would not notice, and the data would be corrupt. Put the file back, or restore the backup again",
			d.Data.Path, backup.LabelFile, backup.ManifestFile, start, redo)
	}
	return nil
}

// warnOfUnusedSettings is for a backup whose signal file may have been forgotten.
// It is no more than a warning, since a clone has its primary's settings too.
func (h *Handover) warnOfUnusedSettings() {
	server := h.Settings.server
	for _, name := range append(target.Names(), restoreCommand) {
		if server.String(name) != "" {
			h.warnf("%s is set (%s) and is ignored, since there is no signal file: recovery ends with the WAL in pg_wal. To use it, create %s before recovery has ended; afterwards, restore the backup again", name, server.Place(name), datadir.RecoverySignal)
			return
		}
	}
}

// checkUnsignalled judges flags that need a signal file, where there is none. They
// pass if the same command has promoted this directory before, or if a start-up
// script names an archive that has nothing to add.
func (h *Handover) checkUnsignalled(ctx context.Context, want *Intent) error {
	d, s := h.Dir, h.Settings
	noSignal := failure.TargetIgnored.Errorf("%s has no signal file, so the server would ignore a target, a timeline and an archive: create %s in it first", d.Data.Path, signals)
	if d.Mode != Crashed || want.Follow && !want.Promote {
		return noSignal
	}
	want.Follow = false
	checkpoint := &d.Control.Copy
	fresh := checkpoint.PrevTimeline != checkpoint.Timeline // no server has made a checkpoint since the promotion
	recorded, err := h.checkRepeated(ctx, checkpoint.Timeline)
	switch onlySource := s.flagTarget.Kind == target.None && s.flags.Timeline == ""; {
	case fresh && want.Promote:
		return err
	case (want.Unattended || s.flags.Backups && !want.Promote) && onlySource, recorded && err == nil:
	case recorded || fresh && err != nil:
		return err
	default:
		return noSignal
	}
	if !s.flags.namesSource() {
		return nil
	}
	more, err := h.archiveGoesOn(ctx)
	if more {
		return errors.Join(noSignal, err)
	}
	return err
}

func (h *Handover) checkSignalled(want *Intent) error {
	d, s := h.Dir, h.Settings
	hasTarget := s.Target.Kind != target.None
	switch {
	case os.Geteuid() == 0 && s.OwnCommands:
		return fmt.Errorf("the commands in a directory's configuration are never run as root: give %s to the user that PostgreSQL runs as, and run as that user", d.Data.Path)
	case d.Control.Parameters.WALLevel == control.Minimal:
		return walcursor.ErrMinimal
	case want.Follow && want.Promote && !hasTarget:
		return failure.Usage.Errorf("following the WAL never reaches its end: to promote, give a target, or run again without --follow")
	case !d.Standby && !s.ReadsInPlace() && s.RestoreCommand == "" && !(want.Promote && (hasTarget || want.AcceptsEnd)):
		where := "is set in " + s.server.File()
		if s.server.File() == "" {
			where = "was found, nor any postgresql.conf; --config-file names one that lies elsewhere"
		}
		return failure.Configuration.Errorf("%s has %s, and no restore_command %s. The server refuses that too, since it would lose all WAL after the backup. Set one, or name the WAL with --archive, --repo or --restore-command. If pg_wal holds all of it, pass --archive %s",
			d.Data.Path, datadir.RecoverySignal, where, h.files.path(""))
	}
	return nil
}

// CheckAllowed refuses a directory that is somebody else's to recover.
func (h *Handover) CheckAllowed(want Intent) error {
	d := h.Dir
	// A restored backup has the manager's files too, and no manager yet.
	restored := !d.Standby && (d.Label != nil || d.Mode == Signalled)
	appends := d.Mode == Crashed && d.Control.State != control.ShutDown || d.Mode != Crashed && want.Promote
	if manager, file := d.Data.Manager(); manager != "" && appends && !restored && !want.StayPrimary {
		return failure.Managed.Errorf("%s manages this directory (it has %s). Finishing recovery here appends WAL, so if another node has taken over, this one could no longer rejoin as a standby. Start %[1]s and let it decide; if this node is to be the primary, pass --stay-primary", manager, file)
	}
	return nil
}

// A recovery that flags have steered leaves a file that says what was asked. A
// history file gives only the record at which replay stopped.
const (
	requestFile   = "pgahead.request"
	requestFormat = "format 1\ntarget %q\nfrom a flag %t\ntimeline flag %q\nfollowed %d\nended at %d\n"
)

// request is one that a promotion has met, or that the server is to meet.
type request struct {
	target       string
	fromFlag     bool
	timelineFlag string
	followed     wal.Timeline
	end          wal.LSN
}

// recordRequest precedes a promotion, by this run or by the server.
func (h *Handover) recordRequest(ctx context.Context, c *walcursor.Cursor) error {
	s, d := h.Settings, h.Dir
	if d.Mode != Signalled || !s.flags.HasTarget && s.flags.Timeline == "" && !s.flags.namesSource() || d.Standby && !c.Promotes() && s.Target.Kind == target.None {
		return nil
	}
	return d.FS.WriteFile(ctx, d.Data.Join(requestFile),
		fmt.Appendf(nil, requestFormat, s.Target.String(), s.flagTarget.Kind != target.None, s.flags.Timeline, c.Log().LastTimeline(), uint64(c.End)))
}

// checkRepeated accepts, on a directory that is promoted to tli, only the request
// that the promotion has met. It reports whether pgahead has a record of that. If
// not, the history file has to do, where the first release wrote the target itself.
func (h *Handover) checkRepeated(ctx context.Context, tli wal.Timeline) (recorded bool, err error) {
	var met request
	err = h.Dir.readRecord(ctx, requestFile, requestFormat, &met.target, &met.fromFlag, &met.timelineFlag, &met.followed, (*uint64)(&met.end))
	if err != nil && !isAbsent(err) {
		return true, err
	}
	data, err := h.Sources.Local.ReadFile(ctx, timeline.Name(tli))
	if err != nil && !isAbsent(err) {
		return true, err
	}
	s, endOfWAL := h.Settings, target.Target{}
	parent, fork, reason := timeline.LastEntry(data)
	recorded = parent != 0 && parent <= met.followed && met.followed < tli && (fork == met.end || fork > met.end && met.target == endOfWAL.String())
	if !recorded {
		if met = (request{target: reason, followed: parent}); reason == endOfWAL.Reason(nil, false, nil) {
			met.target = endOfWAL.String()
		}
		if s.Timeline == 0 {
			met.timelineFlag = s.flags.Timeline
		}
	}
	sameTarget := s.flagTarget.String() == met.target || !s.flags.HasTarget && !met.fromFlag
	sameTimeline := s.flags.Timeline == "" || s.flags.Timeline == cmp.Or(met.timelineFlag, "latest") || s.Timeline == met.followed
	if sameTarget && sameTimeline && parent != 0 {
		return recorded, nil
	}
	return recorded, failure.TargetPassed.Errorf("%s is already promoted, to timeline %d (%s), and replay can go neither back nor on. To meet this request, restore the backup again. If this directory is itself a backup, create %s in it first",
		h.Dir.Data.Path, tli, cmp.Or(met.target, "its history file is gone"), datadir.RecoverySignal)
}

// CheckResumed refuses to finish an interrupted promotion for another request.
func (h *Handover) CheckResumed(ctx context.Context, p *Promotion) error {
	if s := h.Settings; !s.flags.HasTarget && s.flags.Timeline == "" {
		return nil
	}
	_, err := h.checkRepeated(ctx, p.Final.Timeline)
	return err
}
