package transactions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/replay/walcursor"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// FromRepository lists transactions from the newest backup that ended before those
// wanted, or from an older one if one of them turns out to have begun earlier still.
func FromRepository(ctx context.Context, o restore.Options, q Query) (Summary, error) {
	backups, err := usableBackups(ctx, &o)
	if err != nil {
		return Summary{}, restore.Classify(err)
	}
	l, i := &listing{Query: q}, 0
	for n, b := range backups {
		if q.follows(b) {
			i = n
		}
	}
	for mayGoBack := true; ; {
		l.canGoBack = mayGoBack && i > 0
		err = l.fromBackup(ctx, o, backups[i], i == 0)
		switch {
		case errors.Is(err, errTooLate):
			l.tooLateAt = l.Summary.End
			i--
			continue
		case errors.Is(err, walcursor.ErrOtherBranch) && len(backups) > 1:
			backups = slices.Delete(backups, i, i+1)
			i = max(i-1, 0)
			continue
		case l.tooLateAt != 0 && l.Summary.End < l.tooLateAt && mayGoBack && i+1 < len(backups) && ctx.Err() == nil:
			// The older backup's WAL has expired, say. The newer one marks what it cannot see whole.
			q.Warn(fmt.Sprintf("the WAL after the older backup %s does not reach the wanted transactions: %v", backups[i].Label, cmp.Or(err, errors.New("it ends before them"))))
			i, mayGoBack = i+1, false
			continue
		}
		return l.finish(err)
	}
}

// usableBackups returns the one that is named, or else the newest cluster's, oldest first.
func usableBackups(ctx context.Context, o *restore.Options) ([]repo.Info, error) {
	if o.Backup != "" {
		return []repo.Info{{Label: o.Backup}}, nil
	}
	backups, err := o.Repository.Backups(ctx)
	if err != nil {
		return nil, err
	}
	backups = slices.DeleteFunc(slices.Clone(backups), func(b repo.Info) bool { return b.Problem != nil })
	if len(backups) == 0 {
		return nil, failure.NoBackup.Errorf("%s holds no usable backup to take names from: pgahead backups says why. Name the WAL as PATH instead", o.Repository)
	}
	newest := backups[len(backups)-1]
	return slices.DeleteFunc(backups, func(b repo.Info) bool { return b.SystemID != newest.SystemID || b.Version != newest.Version }), nil
}

// follows reports whether all that q asks for comes after a backup's start. If some
// comes before its end, reading will show that.
func (q *Query) follows(b repo.Info) bool {
	began := cmp.Or(b.Began, b.Ended)
	return !began.IsZero() && began.Add(time.Second).Before(q.Since) || b.Start != 0 && b.Start <= q.Start
}

func (l *listing) fromBackup(ctx context.Context, o restore.Options, b repo.Info, oldest bool) error {
	o.Backup, l.Summary.End = b.Label, 0
	r, err := l.namesAtEnd(ctx, o)
	if err != nil {
		return err
	}
	if oldest && l.tooLateAt == 0 && l.reachesBefore(r.ended, r.namedFrom) {
		l.Warn(fmt.Sprintf("nothing is listed from before the end of the backup %s, at %s: no older one gives names. Name the WAL as PATH to look further back", b.Label, r.namedFrom))
	}
	return restore.ReadWAL(ctx, o, r.visit)
}

// backupReading is a reading that starts with a backup.
type backupReading struct {
	*reading
	ended time.Time // or the best guess at that
}

// namesAtEnd starts a reading with the catalogs as they are when a backup is consistent.
func (l *listing) namesAtEnd(ctx context.Context, o restore.Options) (r backupReading, err error) {
	// Reading the WAL says again whatever is worth saying.
	o.Point.Kind, o.Point.Value, o.Note, o.Warn, o.Progress = target.Immediate, "immediate", nil, nil, nil
	e, err := restore.Extract(ctx, o, restore.Subset{Database: func(catalog.Database) bool { return true }, KeepDamaged: true})
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	b, err := readBase(ctx, o.Engine, e.Dir, l.Warn)
	if err != nil {
		return r, err
	}
	r = backupReading{newReading(l, b, func(wal.XID, bool) bool { return false }), cmp.Or(e.LastCommit, e.Backup.Began, e.Backup.Ended)}
	r.namedFrom = e.End
	return r, nil
}
