package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/pg/slru"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// job is one request, which may try several backups.
type job struct {
	req    *Request
	to     *destination
	result Result
	// restartEvery is the time between restartpoints, once the backup has been written.
	restartEvery time.Duration

	backups []repo.Info // oldest first
	// searched is where the search for an xid or a name can stop: a later backup
	// was consistent there, and has shown that the target does not follow.
	searched wal.LSN
}

// misfit is the error for a backup from which the target cannot be reached.
type misfit struct{ error }

func (m misfit) Unwrap() error { return m.error }

// eachBackup tries the backups that may fit, newest first, until one does. Lists
// alone cannot always tell: they give no position for an xid or a name, times only to
// the second, and nothing of where timelines part.
func (j *job) eachBackup(ctx context.Context, use func(*attempt, context.Context) error) (err error) {
	if j.backups, err = j.req.Repository.Backups(ctx); err != nil {
		return err
	}
	candidates, err := j.candidates()
	if err != nil {
		return err
	}
	for i, info := range candidates {
		if err := j.to.begin(ctx, info); err != nil {
			return err
		}
		a := &attempt{job: j, info: info, hasOlder: i+1 < len(candidates)}
		j.result.Backup = info
		err = errors.Join(use(a, ctx), a.close(ctx))
		if _, unfit := errors.AsType[misfit](err); !unfit || !a.hasOlder {
			return j.adviseOnDamage(info, err)
		}
		why, _, _ := strings.Cut(err.Error(), ". ") // without the advice
		why, _, _ = strings.Cut(why, ": choose")
		j.req.Note(fmt.Sprintf("passing over the backup %s: %s", info.Label, why))
	}
	return err
}

// candidates returns, newest first, the backups that the lists do not rule out.
func (j *job) candidates() (fit []repo.Info, err error) {
	req, pinned := j.req, j.to.journal.backup
	if len(j.backups) == 0 {
		return nil, failure.NoBackup.Errorf("%s holds no finished backup", req.Repository)
	}
	goal, slack, err := req.Point.roughly()
	if err != nil {
		return nil, failure.Usage.Mark(err)
	}
	newestFirst := slices.Clone(j.backups)
	slices.Reverse(newestFirst)
	if pinned != nil {
		if i := slices.IndexFunc(newestFirst, pinned.is); i >= 0 {
			newestFirst = newestFirst[i:]
		} else if j.to.journal.merged {
			return []repo.Info{{Label: pinned.Label, Start: pinned.Start, SystemID: pinned.SystemID}}, nil
		} else {
			req.warnf("starting again: the backup %s is no longer in the repository", pinned.Label)
		}
	}
	if req.Backup != "" {
		i := slices.IndexFunc(j.backups, func(b repo.Info) bool { return b.Label == req.Backup })
		if i < 0 {
			return nil, failure.NoBackup.Errorf("%s has no backup %q; its newest is %s, and pgahead backups lists them all", req.Repository, req.Backup, j.backups[len(j.backups)-1].Label)
		}
		return j.backups[i : i+1], unusable(j.backups[i])
	}
	var problem error
	// Only a time or a position tells a cluster from those that it has replaced.
	anyCluster := req.Point.Kind == target.Time || req.Point.Kind == target.LSN
	for _, b := range newestFirst {
		switch {
		case goal.Kind == target.Time && b.Began.Add(-time.Second).After(goal.Time.Add(slack)), goal.Kind == target.LSN && b.Start > goal.LSN:
		case !anyCluster && j.superseded(b):
			problem = cmp.Or(problem, failure.NoBackup.Errorf("%s has gone on to another cluster, as after an upgrade, and has no backup of that one. To restore the earlier cluster, without what came after it, pass --backup %s", req.Repository, b.Label))
		case b.Problem == nil:
			fit = append(fit, b)
		case len(fit) == 0:
			problem = cmp.Or(problem, unusable(b))
			req.warnf("passing over the backup %s: %v", b.Label, b.Problem)
		}
	}
	if oldest := j.backups[0]; len(fit) == 0 {
		return nil, cmp.Or(problem, failure.TargetPassed.Errorf("the target (%s) lies before every backup: the oldest, %s, began at %s (%s). Choose a moment after its end",
			goal, oldest.Label, oldest.Began.UTC().Format(time.DateTime+"-07"), oldest.Start))
	}
	return fit, nil
}

// superseded reports whether a backup is of another cluster than the repository's latest.
func (j *job) superseded(b repo.Info) bool {
	newest := j.backups[len(j.backups)-1]
	return b.Superseded || !newest.Superseded && b.SystemID != 0 && newest.SystemID != 0 && b.SystemID != newest.SystemID
}

func unusable(b repo.Info) error {
	if b.Problem == nil {
		return nil
	}
	return failure.DamagedBackup.Mark(fmt.Errorf("the backup %s cannot be restored: %w", b.Label, b.Problem))
}

// roughly reads the target before the backup's configuration is known. A time
// may then be out by the slack, since its zone or its order of day and month is there.
func (p Point) roughly() (goal target.Target, slack time.Duration, err error) {
	if _, _, err := target.Timeline(p.Timeline, 0); err != nil {
		return goal, 0, err
	}
	if goal, err = target.Parse(p.Kind, p.Value, !p.Exclusive, nil); p.Kind != target.Time {
		return goal, 0, err
	}
	if _, exact := time.Parse(time.DateOnly, p.Value[:min(len(p.Value), len(time.DateOnly))]); err != nil || exact != nil {
		return target.Target{}, 0, nil
	}
	if _, secondZone := target.Parse(p.Kind, p.Value+" +00", true, nil); secondZone == nil {
		slack = 16 * time.Hour
	}
	return goal, slack, nil
}

// checkFit reads as much WAL as it takes to tell that the target can be reached from
// this backup, if an older one is left to try.
func (a *attempt) checkFit(ctx context.Context) error {
	goal, history := a.hand.Settings.Target, a.start.Log.History
	// A transaction that had not begun at the backup's checkpoint is in no earlier WAL.
	begun := goal.Kind == target.XID && goal.XID.Precedes(wal.XID(a.start.Checkpoint.NextXID))
	if begun && (a.hasOlder || a.to.scratch) && !a.to.journal.chosen && a.hasEnded(ctx, goal.XID) {
		return misfit{failure.TargetPassed.Errorf("transaction %d ended before the backup %s did. Only an older backup can reach it", goal.XID, a.info.Label)}
	}
	byRecord := begun || goal.Kind == target.Name
	surelyAfter := goal.Kind == target.None || goal.Kind == target.Immediate ||
		goal.Kind == target.Time && !a.info.Ended.IsZero() && goal.Time.After(a.info.Ended.Add(2*time.Second)) ||
		goal.Kind == target.LSN && a.info.End != 0 && goal.LSN >= a.info.End
	onBranch := a.start.Log.LastTimeline() == a.start.Checkpoint.Timeline
	if a.start.MayHavePassed && !a.hasOlder {
		a.req.warnf("the target is within two seconds of the backup's start, and no earlier WAL shows whether a later commit is in the backup")
	}
	if !a.hasOlder || a.to.journal.chosen || surelyAfter && onBranch {
		return nil
	}
	if a.start.MayHavePassed {
		return misfit{fmt.Errorf("the target (%s) is too close to its start", goal)}
	}
	c, err := a.start.NewCursor(0, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	for rec := new(wal.Record); rec != nil && (!c.Consistent || byRecord && (a.searched == 0 || c.End < a.searched)); {
		if rec, err = c.Next(ctx); err != nil {
			return err
		}
		if rec != nil && !c.Consistent && rec.Timeline != a.start.Checkpoint.Timeline && !a.dir.Label.FromStandby {
			return misfit{fmt.Errorf("timeline %d parts from it before its end", history.At(rec.LSN))}
		}
	}
	switch met := c.StopRecord != nil; {
	case met && !c.Consistent:
		return misfit{fmt.Errorf("the target (%s) lies before its end", goal)}
	case byRecord && !met && c.Consistent:
		a.searched = c.BackupDone
		return misfit{fmt.Errorf("the target (%s) is not in the WAL after it", goal)}
	}
	return nil
}

// hasEnded reports whether the backup's own pg_xact shows that a transaction is over.
func (a *attempt) hasEnded(ctx context.Context, xid wal.XID) bool {
	status, err := slru.NewReader(a.req.Engine, a.to.path, a.dir.Control.Version).Status(ctx, xid)
	return err == nil && (status == slru.Committed || status == slru.Aborted)
}

// asMisfit marks the errors of walcursor.FindStart that an older backup may not have.
func asMisfit(err error) error {
	if errors.Is(err, walcursor.ErrOtherBranch) || failure.KindOf(err) == failure.TargetPassed {
		return misfit{err}
	}
	return err
}

// noteLaterBackups tells the rule on the end of WAL how far other backups show that it went.
func (a *attempt) noteLaterBackups(req *walcursor.Request) {
	for _, b := range a.backups {
		if sameCluster := b.SystemID == req.Control.SystemID || b.SystemID == 0 && b.Version == req.Control.Version; sameCluster && b.Start > req.Label.Start {
			req.Reached = append(req.Reached, walcursor.Witness{Name: "the backup " + b.Label, Timeline: b.Timeline, LSN: b.Start})
		}
	}
}
