package restore

import (
	"context"
	"fmt"
	"os"

	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/basefiles"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/repo/walsource"
)

// restore does all but give pg_control its name.
func (a *attempt) restore(outer context.Context) error {
	if err := a.open(outer); err != nil {
		return err
	}
	if err := a.lay(outer, a.strategy(outer), a.req.wants()); err != nil {
		return err
	}
	ctx, stopWatching := a.dir.Watch(outer)
	defer stopWatching()
	if err := a.configure(ctx); err != nil {
		return err
	}
	if err := a.recover(ctx); err != nil {
		return err
	}
	if err := a.findDamage(ctx); err != nil {
		return err
	}
	if !a.result.HeldBackInBackup {
		if err := a.checkTablespaces(ctx); err != nil {
			return err
		}
	}
	if a.req.Choice != nil {
		if err := a.finishPartial(ctx); err != nil {
			return err
		}
	}
	a.result.BeforeStart = a.beforeStart()
	return context.Cause(ctx)
}

// checkTablespaces holds the replayed directory to its own catalog.
func (a *attempt) checkTablespaces(ctx context.Context) error {
	spaces, err := tablespace.Open(ctx, a.dir.FS, a.dir.Data, nil, false)
	if err != nil {
		return err
	}
	return replay.MissingTablespaces(ctx, spaces, nil)
}

// strategy reads a compressed stream twice only if that saves many writes. The pages
// that the WAL changes take about as many bytes as the WAL, at most.
func (a *attempt) strategy(ctx context.Context) basefiles.Strategy {
	if a.backup == nil || a.backup.Seekable() || a.req.RestoreCommand != "" {
		return basefiles.WALFirst
	}
	inv, _ := walsource.TakeInventory(ctx, a.req.Engine, a.req.Archive, a.archive) // replay meets any error again
	if len(inv.Names) == 0 || inv.SegmentSize != 0 && inv.BytesFrom(a.info.Start) <= max(a.info.Bytes, a.info.StoredBytes)/4 {
		return basefiles.BackupFirst
	}
	return basefiles.WALFirst
}

// recover replays the WAL, or takes the steps that an earlier run has left.
func (a *attempt) recover(ctx context.Context) error {
	p, err := a.hand.InterruptedPromotion(ctx, a.req.Engine)
	if err == nil && p != nil {
		err = a.hand.ResumePromotion(ctx, p)
	}
	if err != nil {
		return err
	}
	if p != nil || a.dir.Mode == handover.Crashed {
		a.describeEarlierRun(&a.dir.Control)
		return a.spaces.Unguard(ctx)
	}
	if err := a.findStart(ctx); err != nil {
		return err
	}
	a.result.Report, err = replay.Run(ctx, a.replayConfig())
	return err
}

// describeEarlierRun fills in the result for a recovery that had ended before this run.
func (j *job) describeEarlierRun(c *control.File) {
	r := &j.result
	r.StartLSN, r.End, r.Timeline, r.Ending = j.to.journal.backup.Start, c.Copy.Redo, c.Copy.Timeline, replay.Promoted
	if r.TargetReached = r.Target != ""; j.req.Standby {
		r.Ending = replay.Restartpoint
	}
}

// describePublished is for a restore that lacked only the removal of its journal.
func (j *job) describePublished() error {
	dir, err := datadir.Open(j.to.path)
	if err == nil {
		j.result.Backup.Label, j.result.Damage = j.to.journal.backup.Label, j.to.journal.damage
		j.describeEarlierRun(dir.Control)
	}
	return err
}

func (a *attempt) beforeStart() []string {
	steps := a.hand.BeforeStart(a.result.Limits)
	if uid, _ := a.dir.Data.Owner(); uid == 0 && os.Geteuid() == 0 {
		steps = append(steps, fmt.Sprintf("root owns %s: give it and its tablespaces to the user that PostgreSQL runs as, with chown -R", a.to.path))
	}
	if a.req.Standby && !a.hand.Settings.HasSource() {
		a.req.warnf("the standby has no source of further WAL: set primary_conninfo or restore_command")
	}
	return steps
}
