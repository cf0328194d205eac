package recovery

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/failure"
)

// stepAside returns nil if the server may be started after a run with this
// outcome, and else why that would lose data.
//
// Whatever stopped the run, there may be damage further on. So unless the
// failure itself settles the matter, the rest of the WAL is read first.
func (r *run) stepAside(ctx context.Context, outcome error) error {
	if outcome == nil {
		if r.opt.DryRun || r.result.Ending != Restartpoint && r.result.Ending != NoCheckpoint || r.hand == nil {
			return nil
		}
		return r.hand.CheckHeeded(nil)
	}
	switch failure.KindOf(outcome) {
	case failure.Usage, failure.Interrupted, failure.LockLost:
		return outcome
	case failure.NotDataDirectory, failure.Running:
	default:
		if r.losesData(outcome) {
			return outcome
		}
		if r.hand != nil {
			if err := r.hand.CheckHeeded(outcome); err != nil {
				return err
			}
		}
		if danger := r.lookAhead(ctx); danger != nil {
			if danger.Error() == outcome.Error() {
				return outcome
			}
			return failure.KindOf(danger).Errorf("%w\nThe server cannot safely take over: %w", outcome, danger)
		}
	}
	r.result.Ending = SteppedAside
	r.opt.Warn(fmt.Sprintf("leaving the rest to the server: %v", outcome))
	return nil
}

// losesData reports whether an error shows that a server would lose data. A
// standby does not at a gap: it waits for the WAL.
func (r *run) losesData(err error) bool {
	switch failure.KindOf(err) {
	case failure.MissingData, failure.ForeignTablespace, failure.TargetIgnored:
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
		case kind == failure.Unsupported, kind == failure.Configuration, kind == failure.Inconsistent,
			kind == failure.TargetNotReached, kind == failure.TargetPassed:
			// The WAL is not pgahead's to judge, or the server stops by itself.
		case look.dir == nil || !look.dir.Standby:
			dangers = append(dangers, err) // what cannot be checked is not known to be safe
		}
	}
	return errors.Join(dangers...)
}
