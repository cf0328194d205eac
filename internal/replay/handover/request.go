package handover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/pgahead/pgahead/internal/failure"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/slots"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/target"
	"github.com/pgahead/pgahead/wal"
)

// Intent is how the operator wants recovery to end.
type Intent struct {
	Promote, Follow, StayPrimary, AcceptsEnd bool
}

// CheckRequest refuses what the directory cannot honour. It may turn out that
// the request has been met before, and then there is nothing to follow.
func (h *Handover) CheckRequest(ctx context.Context, want *Intent) error {
	d, flags := h.Dir, &h.Settings.flags
	const signals = datadir.RecoverySignal + " or " + datadir.StandbySignal
	switch {
	case d.Mode == Signalled:
		return h.checkSignalled(want)
	case h.Settings.flagTarget.Kind != target.None || flags.Timeline != "" || flags.namesSource() || want.Follow || flags.HasTarget && want.Promote:
		if d.Mode == Crashed && d.Control.Copy.Timeline > 1 && want.Promote {
			want.Follow = false
			return h.checkRepeated(ctx, d.Control.Copy.Timeline)
		}
		return failure.TargetIgnored.Errorf("%s has no signal file, so the server would ignore a target, a timeline and an archive: create %s in it first", d.Data.Path, signals)
	case d.Label == nil && d.Control.InRecovery() && !want.Promote:
		return failure.TargetIgnored.Errorf("pg_control says that %s is a standby or in archive recovery, but it has no signal file: create %s to go on, or use --promote to end recovery on its own timeline", d.Data.Path, signals)
	case d.Label == nil && (d.Control.BackupStart != 0 || d.Control.BackupEndRequired):
		return failure.Inconsistent.Errorf("%s is a backup that is not yet consistent, and has lost its signal file: create %s in it", d.Data.Path, signals)
	}
	return nil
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
	case !d.Standby && s.Archive == "" && s.RestoreCommand == "" && !(want.Promote && (hasTarget || want.AcceptsEnd)):
		where := "is set in " + s.server.File()
		if s.server.File() == "" {
			where = "was found, nor any postgresql.conf; --config-file names one that lies elsewhere"
		}
		return failure.Configuration.Errorf("%s has %s, and no restore_command %s. The server refuses that too, since it would lose all WAL after the backup. Set one, or name the WAL with --archive or --restore-command. If pg_wal holds all of it, pass --archive %s",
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
	if d.Mode != Signalled {
		return nil
	}
	all, err := slots.Read(d.Data.Path)
	for _, slot := range all {
		if slot.Database != 0 {
			return failure.Unsupported.Errorf("the logical replication slot %q may be invalidated by the WAL, which only the server can tell: let the server recover this directory, or drop the slot", slot.Name)
		}
	}
	return err
}

// A promotion to a target leaves a file that says what was asked, since the
// history file gives only the record at which replay stopped.
const (
	requestFile   = "pgahead.promoted"
	requestFormat = "format 1\ntimeline %d\ntarget %q\nfrom a flag %t\nfollowed %d\ntimeline flag %q\n"
)

// request is the one that a promotion has met.
type request struct {
	timeline     wal.Timeline // the new one
	target       string
	fromFlag     bool
	followed     wal.Timeline
	timelineFlag string
}

func (h *Handover) recordRequest(ctx context.Context, tli, followed wal.Timeline) error {
	s, path := h.Settings, h.Dir.Data.Join(requestFile)
	if s.Target.Kind == target.None && s.flags.Timeline == "" {
		return h.Dir.FS.Remove(path)
	}
	fromFlag := s.flagTarget.Kind != target.None
	return h.Dir.FS.WriteFile(ctx, path, fmt.Appendf(nil, requestFormat, tli, s.Target.String(), fromFlag, followed, s.flags.Timeline))
}

// checkRepeated accepts, on a directory that is promoted to tli, only the request
// that the promotion has met. If pgahead left no record of it, the history file has
// to do, where older releases wrote the target itself.
func (h *Handover) checkRepeated(ctx context.Context, tli wal.Timeline) error {
	var met request
	err := h.Dir.readRecord(ctx, requestFile, requestFormat, &met.timeline, &met.target, &met.fromFlag, &met.followed, &met.timelineFlag)
	if err != nil && !isAbsent(err) {
		return err
	}
	s := h.Settings
	if met.timeline != tli {
		data, err := h.Sources.Local.ReadFile(ctx, timeline.Name(tli))
		if err != nil && !isAbsent(err) {
			return err
		}
		parent, reason := timeline.LastEntry(data)
		if met = (request{target: reason, followed: parent, timelineFlag: s.flags.Timeline}); reason == (target.Target{}).Reason(nil, false, nil) {
			met.target = target.Target{}.String()
		}
		if s.Timeline != 0 {
			met.timelineFlag = ""
		}
	}
	sameTarget := s.flagTarget.String() == met.target || !s.flags.HasTarget && !met.fromFlag
	sameTimeline := s.flags.Timeline == "" || s.flags.Timeline == cmp.Or(met.timelineFlag, "latest") || s.Timeline == met.followed
	if sameTarget && sameTimeline && met.followed != 0 {
		return nil
	}
	return failure.TargetPassed.Errorf("%s is already promoted, to timeline %d from timeline %d (%s), and replay can go neither back nor on. To meet this request, restore the backup again. If this directory is itself a backup, create %s in it first",
		h.Dir.Data.Path, tli, met.followed, cmp.Or(met.target, "its history file is gone"), datadir.RecoverySignal)
}

// CheckResumed refuses to finish an interrupted promotion for another request.
func (h *Handover) CheckResumed(ctx context.Context, p *Promotion) error {
	if s := h.Settings; !s.flags.HasTarget && s.flags.Timeline == "" {
		return nil
	}
	return h.checkRepeated(ctx, p.Final.Timeline)
}

// CheckHeeded fails if a server, started now, would go elsewhere than the flags say.
func (h *Handover) CheckHeeded(cause error) error {
	if !h.Settings.Unheeded() {
		return nil
	}
	why := "they are not in its configuration yet"
	if names := h.Settings.overruled(); len(names) > 0 {
		why = "its command line sets " + strings.Join(names, ", ")
	}
	return failure.TargetIgnored.Errorf("%w", errors.Join(cause, fmt.Errorf("the server would not follow the flags, because %s", why)))
}
