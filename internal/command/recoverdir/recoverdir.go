// Package recoverdir takes a stopped data directory through recovery: it locks it, reads its
// configuration, finds the WAL and has it replayed. The public package recovery documents
// its options and results.
package recoverdir

import (
	"context"
	"errors"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/replay"
	"github.com/pgahead/pgahead/internal/replay/handover"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// ErrRefused matches an error that came before anything was changed.
var ErrRefused = errors.New("refused")

// SteppedAside is the ending of an unattended run that has left the rest to the server.
const SteppedAside replay.Ending = "stepped_aside"

// Options have no defaults. Only Progress may be nil.
type Options struct {
	DataDir            string
	Overrides          handover.Overrides
	Repository, Stanza string
	TablespaceMapping  map[string]string
	AcceptEnd          wal.LSN

	Promote, Follow, Stream, DryRun, StayPrimary, Unattended bool

	IO              aio.Config
	Memory          int64
	Jobs, Fetches   int
	RestartInterval time.Duration

	Progress           func(start wal.LSN, p replay.Progress, io aio.Stats)
	Warn, Reconfigured func(string)
}

func (opt *Options) namesRepository() bool { return opt.Repository != "" || opt.Stanza != "" }

// Result is filled in as far as a run got.
type Result struct {
	replay.Report
	Start       wal.LSN
	Target      string
	Rescued     int
	BeforeStart []string
	Method      aio.Method
	IO          aio.Stats
	Plan        *replay.Plan
}

// Run runs again if that can mend a damaged page.
func Run(ctx context.Context, opt Options) (Result, error) {
	r := &run{opt: opt}
	err := r.do(ctx)
	for r.mayMend(ctx, err) {
		first := r
		r = &run{opt: opt, mends: true}
		err = r.do(ctx)
		r.result.Rescued += first.result.Rescued
	}
	if opt.Unattended {
		err = r.stepAside(ctx, err)
	}
	return r.result, err
}

// Misused marks an error in the options.
func Misused(err error) error { return refusal{failure.Usage.Mark(err)} }

type refusal struct{ error }

func (r refusal) Unwrap() []error { return []error{r.error, ErrRefused} }
