package recoverdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// stepAside returns nil if the server may be started after a run with this
// outcome, and else why that would lose data.
//
// Whatever stopped the run, there may be damage further on. So unless the
// failure itself settles the matter, the rest of the WAL is read first.
func (r *run) stepAside(ctx context.Context, outcome error) error {
	switch kind := failure.KindOf(outcome); {
	case outcome == nil:
		return r.checkServer(ctx)
	case kind == failure.Usage, kind == failure.Interrupted, kind == failure.LockLost, r.losesData(outcome):
		return outcome
	case kind != failure.NotDataDirectory && kind != failure.Running:
		if danger := cmp.Or(r.checkHeeded(), r.lookAhead(ctx)); danger != nil && danger.Error() == outcome.Error() {
			return outcome
		} else if danger != nil {
			return failure.KindOf(danger).Errorf("%w\nThe server cannot safely take over: %w", outcome, danger)
		}
	}
	r.result.Ending = SteppedAside
	r.opt.Warn(fmt.Sprintf("leaving the rest to the server: %v", outcome))
	return nil
}

// checkServer follows a run that has succeeded, and may have left WAL to the server.
func (r *run) checkServer(ctx context.Context) error {
	if r.opt.DryRun || r.result.Ending != replay.Restartpoint && r.result.Ending != replay.NoCheckpoint {
		return nil
	}
	if err := cmp.Or(r.checkHeeded(), r.result.Trouble); err != nil || !r.result.Unchecked || ctx.Err() != nil {
		return err
	}
	return r.lookAhead(ctx)
}

// checkHeeded fails if a server, started now, would go elsewhere than the options
// say. A standby that is not told of an archive loses nothing.
func (r *run) checkHeeded() error {
	o, standby := &r.opt.Overrides, r.dir != nil && r.dir.Standby
	source := o.Archive != "" || o.RestoreCommand != "" || r.opt.namesRepository()
	steers := o.HasTarget || o.TargetValue != "" || o.Inclusive != nil || o.Timeline != "" || o.ArchiveOff || source && !standby
	switch {
	case !steers:
	case r.settings == nil || !r.settings.Stored():
		return failure.TargetIgnored.Errorf("the server would not follow the flags, because they are not in its configuration")
	case len(r.settings.Overruled()) > 0:
		return failure.TargetIgnored.Errorf("the server would not follow the flags, because its command line sets %s", strings.Join(r.settings.Overruled(), ", "))
	}
	return nil
}

// losesData reports whether an error shows that a server would lose data. A
// standby does not at a gap: it waits for the WAL.
func (r *run) losesData(err error) bool {
	switch failure.KindOf(err) {
	case failure.MissingData, failure.ForeignTablespace, failure.TargetIgnored, failure.TargetPassed:
		return true
	case failure.DamagedWAL, failure.ForeignWAL, failure.EndInDoubt:
		return r.dir == nil || !r.dir.Standby
	}
	return false
}

// lookAhead reads the WAL as a server would, and returns why that might lose data.
func (r *run) lookAhead(ctx context.Context) error {
	look := &run{opt: r.opt, onlyLook: true}
	look.opt.DryRun, look.opt.Follow, look.opt.Progress, look.opt.Warn = true, false, nil, func(string) {}
	if r.dir != nil && r.dir.Mode == handover.Crashed {
		look.opt.Overrides = handover.Overrides{ConfigFile: r.opt.Overrides.ConfigFile, ArchiveOff: r.opt.Overrides.ArchiveOff}
		look.opt.Repository, look.opt.Stanza = "", ""
	}
	look.opt.Stream = false
	look.opt.Promote = r.opt.Promote && (r.dir == nil || !r.dir.Standby)
	problems := []error{look.do(ctx)}
	if r.result.Rescued += look.result.Rescued; look.result.Plan != nil {
		problems = append(problems, look.result.Plan.Obstacles...)
	}
	var dangers []error
	for _, err := range problems {
		switch kind := failure.KindOf(err); {
		case err == nil:
		case look.losesData(err), kind == failure.Interrupted:
			dangers = append(dangers, err)
		case kind == failure.Unsupported, kind == failure.Inconsistent, kind == failure.TargetNotReached,
			kind == failure.Configuration && look.settings != nil && look.settings.Found():
			// The WAL is not pgahead's to judge, or the server stops by itself.
		case look.dir == nil || !look.dir.Standby:
			dangers = append(dangers, err) // what cannot be checked is not known to be safe
		}
	}
	return errors.Join(dangers...)
}
