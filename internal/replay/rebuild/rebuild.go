// Package rebuild makes single pages of a data directory again from their history, and
// puts them in place of the damaged ones.
//
// No redo routine reads one page to make another. So a page needs only a state to start
// from and the later records that name it, whatever the size of its relation:
//
//	backup's copy, image, initialisation or file creation -> records -> Config.End
//
// A pass reads one unbroken stretch of WAL up to that end. The cheapest comes first, and
// each is for the pages that are still lacking: pg_wal alone, then each backup from the
// newest, then ever more of the archive. A page that no pass can vouch for is left alone.
package rebuild

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/replay/datafiles"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Config says whose pages to rebuild, as of when, and from what.
type Config struct {
	Engine *aio.Engine
	Dir    *datadir.Dir
	// Sources is the WAL, and Repository has the backups or is nil.
	Sources    *walsource.Set
	Repository repo.Repository
	History    wal.History
	End        End

	// These may be nil.
	Progress func(done, total int64)
	Note     func(message string)
}

// End is the moment as of which pages are rebuilt.
type End struct {
	// Checkpoint is the directory's own, at CheckpointLSN. WAL that does not lead
	// through that very record is another cluster's.
	Checkpoint    control.Checkpoint
	CheckpointLSN wal.LSN
	// LSN, if it lies after that record, is where the last record ends.
	LSN wal.LSN
	// Open goes on as far as the WAL can be read, for a cluster that may be running.
	Open bool
	// BackupStart is that of a backup whose end the directory has yet to replay to.
	BackupStart wal.LSN
}

// ToEnd is the End of a Suspect that takes in the rest of its fork, however long that is.
const ToEnd page.Number = math.MaxUint32

// A Suspect is some pages of a fork that are rebuilt together or not at all.
type Suspect struct {
	effect.ForkID
	First, End page.Number
	Reason     string

	// Optional says that it is no failure if they cannot be rebuilt.
	Optional bool
	// HeldData says that pages of zeros are not the answer.
	HeldData bool
	// MayBeUnused says that the pages are zeros or absent, which is damage only if they
	// held data before the directory's checkpoint.
	MayBeUnused bool
}

// Origin says what a page was made from.
type Origin string

// The origins.
const (
	FromWAL    Origin = "wal"
	FromBackup Origin = "backup"
	// Emptied is a page of a free space or visibility map. Zeros are always right there.
	Emptied Origin = "emptied"
)

// Outcome is what became of a Suspect.
type Outcome struct {
	Suspect
	// Err says why it cannot be rebuilt. The other fields are then not set.
	Err    error
	Origin Origin
	Backup string // its label
	// Blocks are the pages to write. With none, and without Creates, nothing is wrong.
	Blocks []page.Number
	// Creates says that the fork's first file has to be made.
	Creates bool

	slots []slot // from First on
}

// Changes reports whether Write has anything to do for o.
func (o *Outcome) Changes() bool { return len(o.Blocks) > 0 || o.Creates }

// Rebuilder is for one goroutine at a time.
type Rebuilder struct {
	Config
	fs    *durable.FS
	files *datafiles.Dir
	spill spill

	backups []repo.Info // newest first
	listed  bool
	gap     wal.LSN // where the WAL is known to break off
}

// New returns a Rebuilder, which must be closed.
func New(cfg Config) *Rebuilder {
	if cfg.Note == nil {
		cfg.Note = func(string) {}
	}
	if cfg.Progress == nil {
		cfg.Progress = func(int64, int64) {}
	}
	fs := durable.New(cfg.Engine, cfg.Dir.FileMode(), cfg.Dir.DirMode())
	return &Rebuilder{Config: cfg, fs: fs, files: &datafiles.Dir{Engine: cfg.Engine, FS: fs, Data: cfg.Dir}}
}

// Close discards the rebuilt pages.
func (r *Rebuilder) Close() error { return r.spill.close() }

var (
	// ErrUnlogged is the reason for a page of an unlogged relation.
	ErrUnlogged = failure.Unsupported.Errorf("the relation is unlogged, so neither the WAL nor a backup has its pages: truncate it and load it again, or reindex it")
	errMinimal  = failure.Inconsistent.Errorf("the cluster has wal_level=minimal, so its WAL may lack changes: restore it from a backup, or reindex a damaged index")
)

// Rebuild returns an outcome for each suspect, in order of fork and block. Suspects that
// overlap are joined. It changes nothing in the directory.
func (r *Rebuilder) Rebuild(ctx context.Context, suspects []Suspect) ([]*Outcome, error) {
	outcomes, err := r.arrange(suspects)
	if err != nil {
		return nil, err
	}
	var open []*Outcome
	for _, o := range outcomes {
		switch {
		case o.Fork == wal.FreeSpaceFork || o.Fork == wal.VisibilityFork:
			o.Origin, o.slots = Emptied, make([]slot, o.End-o.First)
		case o.Fork == wal.MainFork && r.Dir.Has(r.Dir.ForkPath(o.Relation, wal.InitFork, 0)):
			o.Err = ErrUnlogged
		case r.Dir.Control.Parameters.WALLevel == control.Minimal:
			o.Err = errMinimal
		default:
			open = append(open, o)
		}
	}
	if err := r.search(ctx, open); err != nil {
		return nil, err
	}
	for _, o := range outcomes {
		if o.Err == nil {
			if err := r.compare(ctx, o); err != nil {
				return nil, err
			}
		}
	}
	return outcomes, nil
}

// arrange sorts the suspects, widens each that lies where the files have nothing to all
// that is absent there, and joins those that overlap.
func (r *Rebuilder) arrange(suspects []Suspect) (outcomes []*Outcome, _ error) {
	suspects = slices.Clone(suspects)
	extents, err := r.measure(suspects)
	if err != nil {
		return nil, err
	}
	for i := range suspects {
		s := &suspects[i]
		if first, end, absent := extents[s.ForkID].hole(s.First); absent && (s.Fork == wal.MainFork || s.Fork == wal.InitFork) {
			s.First, s.End = first, max(s.End, end)
		} else if absent {
			s.First, s.End = min(s.First, first), min(s.End, first+1) // a map may end anywhere
		}
	}
	slices.SortStableFunc(suspects, func(a, b Suspect) int { return cmp.Or(a.Compare(b.ForkID), cmp.Compare(a.First, b.First)) })
	for _, s := range suspects {
		if n := len(outcomes); n > 0 && outcomes[n-1].ForkID == s.ForkID && s.First < outcomes[n-1].End {
			o := outcomes[n-1]
			o.End, o.HeldData = max(o.End, s.End), o.HeldData || s.HeldData
			o.Optional, o.MayBeUnused = o.Optional && s.Optional, o.MayBeUnused && s.MayBeUnused
		} else {
			outcomes = append(outcomes, &Outcome{Suspect: s})
		}
	}
	return outcomes, nil
}

// search makes passes until each outcome has its pages, or the sources are used up.
func (r *Rebuilder) search(ctx context.Context, open []*Outcome) error {
	if len(open) == 0 {
		return nil
	}
	oldest := r.oldest(ctx, r.Sources.WithoutArchive(), math.MaxInt)
	open, err := r.attempt(ctx, open, &pass{source: r.Sources.Local, from: oldest})
	if err != nil || len(open) == 0 {
		return err
	}
	required := func() []*Outcome { return slices.DeleteFunc(open, func(o *Outcome) bool { return o.Optional }) }
	for b, err := range r.eachBackup(ctx) {
		if err != nil {
			return err
		}
		p := &pass{source: r.Sources, from: b.Start, backup: b}
		r.Note("reading the backup " + b.Label + " and the WAL after it")
		if open, err = r.attempt(ctx, open, p); err != nil {
			return err
		}
		if p.finished {
			oldest, open = min(oldest, b.Start), required()
		}
		if len(open) == 0 {
			return nil
		}
	}
	for segments := 64; r.Sources.HasArchive() && len(open) > 0; segments *= 4 {
		from := r.oldest(ctx, r.Sources, segments)
		if from < oldest {
			r.Note(fmt.Sprintf("reading the WAL from %s", from))
			if open, err = r.attempt(ctx, open, &pass{source: r.Sources, from: from}); err != nil {
				return err
			}
			oldest, open = from, required()
		}
		if size := r.Dir.Control.SegmentSize; size.Start(r.End.Checkpoint.Redo)-from < wal.LSN(segments)*wal.LSN(size) {
			break // there is no more
		}
	}
	return context.Cause(ctx)
}

// attempt makes a pass and returns the outcomes that are still open. Each keeps the
// reason that the newest backup gave, or without one that of the longest stretch of WAL.
func (r *Rebuilder) attempt(ctx context.Context, open []*Outcome, p *pass) (left []*Outcome, _ error) {
	pages, failed := r.replay(ctx, p, open)
	if err := cmp.Or(context.Cause(ctx), r.spill.err); err != nil {
		return nil, err
	} else if isFatal(failed) {
		return nil, failed
	}
	for _, o := range open {
		err := failed
		if err == nil {
			err = pages.resolve(ctx, o)
		}
		if err == nil {
			o.Err = nil
			continue
		}
		if _, told := errors.AsType[backupFailure](o.Err); !told {
			if o.Err = err; p.backup != nil {
				o.Err = backupFailure{err}
			}
		}
		if !errors.Is(err, ErrUnlogged) {
			left = append(left, o)
		}
	}
	return left, nil
}

// backupFailure is the reason why a pass from a backup did not help.
type backupFailure struct{ error }

func (b backupFailure) Unwrap() error { return b.error }
