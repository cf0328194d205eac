package rebuild

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/pgahead/pgahead/internal/redo/effect"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/replay/relset"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Lengths are how many bytes each fork must have at least, but for pages that were never used.
type Lengths struct {
	Sizes relset.Sizes
	// Backup is the label of the one that they start from. Without one they cover only
	// the forks that pg_wal mentions.
	Backup string
	// Failure says why no backup of the repository would do.
	Failure error
}

// Lengths follows the forks' lengths from the newest backup that fits, or else through pg_wal.
func (r *Rebuilder) Lengths(ctx context.Context) (Lengths, error) {
	var first error
	for b, err := range r.eachBackup(ctx) {
		if err != nil {
			return Lengths{}, err
		}
		r.Note("comparing the files' lengths with the backup " + b.Label + " and the WAL after it")
		s := &lengthFollower{redo: r.End.Checkpoint.Redo, sizes: relset.Sizes{}, fromBackup: true}
		if err = r.run(ctx, &pass{backup: b}, s, s); err == nil {
			return Lengths{Sizes: s.sizes, Backup: b.Label}, nil
		} else if ctx.Err() != nil || isFatal(err) {
			return Lengths{}, err
		}
		first = cmp.Or(first, err)
	}
	if errors.Is(first, ErrForeign) {
		return Lengths{}, first
	} else if r.Repository != nil && first == nil {
		first = failure.NoBackup.Errorf("%s has no backup from this directory's past", r.Repository)
	}
	s := &lengthFollower{redo: r.End.Checkpoint.Redo, sizes: relset.Sizes{}}
	err := r.read(ctx, &pass{source: r.Sources.Local, from: r.oldest(ctx, r.Sources.WithoutArchive(), math.MaxInt)}, s)
	if err != nil {
		clear(s.sizes) // a later record may have cut any of them
	}
	return Lengths{Sizes: s.sizes, Failure: cmp.Or(first, err)}, context.Cause(ctx)
}

// lengthFollower follows the lengths through a pass.
type lengthFollower struct {
	redo       wal.LSN
	sizes      relset.Sizes
	fromBackup bool
}

func (s *lengthFollower) wants(effect.ForkID, page.Number, page.Number) bool { return false }

func (s *lengthFollower) take(effect.ForkID, page.Number, *page.Page) {}

func (s *lengthFollower) start(b *base) {
	for id, length := range b.lengths {
		s.sizes[id] = int64(length) * page.Size
	}
}

func (s *lengthFollower) restart(wal.LSN) {
	if !s.fromBackup {
		clear(s.sizes)
	}
}

// record passes over growth after the checkpoint, which need not be in the files yet.
func (s *lengthFollower) record(rec *wal.Record, ended *xact.Outcome) error {
	if rec.LSN < s.redo || len(rec.Blocks) == 0 {
		s.sizes.Observe(rec, ended)
	}
	if rec.Rmgr == wal.Storage && rec.LSN < s.redo {
		if made, _ := effect.AppendFiles(nil, rec, nil); len(made) == 1 && made[0].Kind == effect.Create {
			s.sizes[made[0].ForkID] += 0 // it exists, though it may stay empty
		}
	}
	return nil
}
