package restore

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// ExtractCatalogs extracts what scan's List reads, of one database or with "" of all.
func ExtractCatalogs(ctx context.Context, o Options, database string) (*Extraction, error) {
	return Extract(ctx, o, Subset{
		Database: func(db catalog.Database) bool { return database == "" || db.Name == database },
		Sizes:    true, KeepDamaged: true,
	})
}

// ExtractTable extracts what a request reads. If that has a Loss, the Point must be just
// before the transaction's end, and the Loss is filled in.
func ExtractTable(ctx context.Context, o Options, r *scan.Request, keepDamaged bool) (*Extraction, error) {
	s := Subset{
		Database:  func(db catalog.Database) bool { return db.Name == r.Database },
		Relations: r.Relations, Names: r.Names(), KeepDamaged: keepDamaged,
	}
	goal, _, err := o.Point.roughly()
	if err != nil {
		return nil, failure.Usage.Mark(err)
	}
	if r.Loss != nil {
		s.Watch = func() func(*wal.Record, *xact.Outcome) {
			r.Loss.Trail = scan.NewTrail(goal.XID)
			return r.Loss.Trail.Observe
		}
	}
	e, err := Extract(ctx, o, s)
	if _, ok := errors.AsType[skippable](err); ok {
		return nil, fmt.Errorf("%w\nTo print the rows that can be read, add --skip-damaged", err)
	} else if r.Loss == nil {
		return e, err
	} else if err != nil {
		return nil, explainLoss(err, goal.XID)
	}
	r.Loss.Commit = new(xact.Outcome)
	if err = r.Loss.Commit.Decode(e.StopRecord); err == nil && !r.Loss.Commit.Committed {
		err = failure.Usage.Errorf("transaction %d was rolled back, so it took no rows away: pgahead wal transactions lists those that committed", goal.XID)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// explainLoss puts an error about the target in the terms of --lost-by.
func explainLoss(err error, xid wal.XID) error {
	switch failure.KindOf(err) {
	case failure.TargetNotReached:
		return fmt.Errorf("the commit of transaction %d is not in the WAL. If it is recent, have the server archive it with pg_switch_wal(); pgahead wal transactions lists those that are there\n%w", xid, err)
	case failure.TargetIgnored:
		return fmt.Errorf("--lost-by takes a top-level transaction: %w", err)
	}
	return err
}
