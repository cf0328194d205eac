package walcursor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// Request says which recovery is wanted, of which cluster.
type Request struct {
	Control control.File
	Label   *backup.Label // nil unless the files are a base backup's

	// ArchiveRecovery is what a signal file asks for. The fields down to
	// Archiving count only with it.
	ArchiveRecovery bool
	Standby         bool
	Target          target.Target
	TargetPlace     string       // where the configuration sets Target; "" if a flag does
	Timeline        wal.Timeline // 0 for the current one or the latest
	Latest          bool
	Delay           time.Duration
	// HotStandby says that a server which takes over has to open for reads.
	HotStandby bool
	// Unsure lists what is not known about the server's configuration.
	Unsure []error
	// Archiving says that the cluster was set up to archive its WAL.
	Archiving bool

	// Restoring says that flags alone give the target, and that a run which misses it stores none.
	Restoring bool
	// WholeSegments makes no allowance for an unfinished segment under a whole one's name.
	WholeSegments bool
	// Reached lists positions that the WAL is known to have got to.
	Reached []Witness

	Promote, Follow bool
	AcceptEnd       wal.LSN
	// AnyRecord lets records through that pgahead cannot replay, for a caller
	// that only looks.
	AnyRecord  bool
	CheckAhead bool
	Warn       func(message string)
}

// Witness is something besides the WAL that names a position in it.
type Witness struct {
	Name     string
	Timeline wal.Timeline
	LSN      wal.LSN
}

func (r *Request) hasTarget() bool { return r.Target.Kind != target.None }

func (r *Request) warnf(format string, args ...any) { r.Warn(fmt.Sprintf(format, args...)) }

// Consistency is what replay must pass before the data is whole.
type Consistency struct {
	MinPoint               wal.LSN
	MinTimeline            wal.Timeline
	BackupStart, BackupEnd wal.LSN // BackupEnd is 0 until it is known
	EndRequired            bool
}

// Start is where a recovery begins, and the history that it follows.
type Start struct {
	Log        Log
	Checkpoint Checkpoint
	Goal       Consistency
	// MayHavePassed says that the target is within moments of the checkpoint, and that
	// the WAL at hand does not show which came first.
	MayHavePassed bool

	req     *Request
	sources *walsource.Set
}

// FindStart chooses the timeline, reads the checkpoint to start from, and works
// out where the data becomes consistent.
func FindStart(ctx context.Context, e *aio.Engine, sources *walsource.Set, req *Request) (*Start, error) {
	c := &req.Control
	s := &Start{
		Log:        Log{Engine: e, Source: sources, Control: c, Follow: req.Follow, CheckAhead: req.CheckAhead},
		Checkpoint: Checkpoint{Checkpoint: c.Copy, LSN: c.Checkpoint},
		Goal:       Consistency{c.MinRecoveryPoint, c.MinRecoveryTimeline, c.BackupStart, c.BackupEnd, c.BackupEndRequired},
		req:        req, sources: sources,
	}
	const spoiltByPgBackRest = 0xDEAD
	switch l := req.Label; {
	case l != nil:
		s.Checkpoint = Checkpoint{Checkpoint: control.Checkpoint{Redo: l.Start, Timeline: l.Timeline}, LSN: l.Checkpoint}
		s.Goal.BackupStart, s.Goal.BackupEnd, s.Goal.EndRequired = l.Start, 0, l.Streamed
		if l.FromStandby {
			s.Goal.BackupEnd = c.MinRecoveryPoint
		}
	case c.Checkpoint == spoiltByPgBackRest:
		return nil, failure.Inconsistent.Errorf("%s is missing: pgBackRest has set the checkpoint in pg_control to %s so that this backup cannot start without it. Put the file back, or restore the backup again", backup.LabelFile, c.Checkpoint)
	case req.ArchiveRecovery && c.MinRecoveryPoint == 0 && c.State != control.ShutDown:
		// A crashed primary may have written pages from anywhere in its WAL.
		end, err := s.endOfOwnWAL(ctx)
		if err != nil {
			return nil, err
		}
		s.Goal.MinPoint, s.Goal.MinTimeline = end, s.Checkpoint.Timeline
	}
	if err := s.chooseHistory(ctx); err != nil {
		return nil, err
	}
	if err := s.readCheckpoint(ctx); err != nil {
		return nil, err
	}
	if err := s.checkTargetAhead(ctx); err != nil {
		return nil, err
	}
	return s, s.checkTargetPastMinPoint(ctx)
}

func (s *Start) local() Log {
	log := s.Log
	log.Source = s.sources.Local
	return log
}

func (s *Start) readCheckpoint(ctx context.Context) error {
	found, err := s.local().ReadCheckpoint(ctx, s.Checkpoint.LSN)
	if err != nil && !s.sources.OnlyLocal() {
		found, err = s.Log.ReadCheckpoint(ctx, s.Checkpoint.LSN)
	}
	switch {
	case errors.Is(err, errNoRecord):
		return failure.Inconsistent.Errorf("%w\n%s", err, s.whatIsMissing())
	case err != nil:
		return err
	case found.Redo != s.Checkpoint.Redo:
		return fmt.Errorf("the checkpoint at %s starts replay at %s, not at %s: the WAL does not belong to this directory", found.LSN, found.Redo, s.Checkpoint.Redo)
	}
	s.Checkpoint = found
	return nil
}

// whatIsMissing gives the remedy for a first checkpoint that cannot be read.
func (s *Start) whatIsMissing() string {
	size := s.req.Control.SegmentSize
	name := size.Name(s.Log.History.At(s.Checkpoint.LSN), s.Checkpoint.LSN)
	first := size.Name(s.Checkpoint.Timeline, s.Checkpoint.Redo)
	switch miss := s.sources.Miss(name); {
	case miss != "":
		return fmt.Sprintf("%s\nRecovery needs the WAL from %s on: name the archive that has it, or put it in pg_wal", miss, first)
	case s.req.Label != nil && !s.req.ArchiveRecovery:
		return fmt.Sprintf("The backup needs its WAL from %s on: put it in pg_wal, or create %s and name the archive", first, datadir.RecoverySignal)
	case s.req.ArchiveRecovery:
		return fmt.Sprintf("Recovery needs the WAL from %s on: put it in pg_wal, or name the archive with --archive or restore_command", first)
	}
	return fmt.Sprintf("Recovery needs the WAL from %s on in pg_wal. If this is a backup, its %s is missing", first, backup.LabelFile)
}

// endOfOwnWAL returns where pg_wal ends on the directory's own timeline. Only
// that shows how far a primary's files have got: a copy of a running server
// that has neither this WAL nor a label could be of any later moment.
func (s *Start) endOfOwnWAL(ctx context.Context) (end wal.LSN, err error) {
	log := s.local()
	if log.History, err = walsource.History(ctx, s.sources.Local, s.Checkpoint.Timeline); err != nil {
		return 0, err
	}
	log.Follow = false
	r, err := log.NewReader(s.Checkpoint.Redo, 0)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	for err == nil {
		_, err = r.Next(ctx)
	}
	damage, damaged := errors.AsType[*wal.DamageError](err)
	switch tail := r.Tail(); {
	case !damaged && !errors.Is(err, io.EOF):
		return 0, err
	case tail.End <= s.Checkpoint.LSN:
		return 0, failure.Inconsistent.Errorf("pg_control is that of a running primary, there is no %s, and pg_wal lacks its last checkpoint, from %s to %s (%s: %s)\nNothing shows where these files become consistent, and WAL from an archive cannot. Put back the %[1]s or the pg_wal that belongs to them, or use another backup",
			backup.LabelFile, s.Checkpoint.Redo, s.Checkpoint.LSN, tail.File, tail.Reason)
	case damaged:
		return max(damage.End, walfmt.PageStart(max(damage.Last, 1)-1)), nil // the archive may fill the gap
	}
	return r.Tail().End, nil
}

// ErrNoTimeline matches the error for a target timeline that has no history file.
var ErrNoTimeline = errors.New("does not exist")

// chooseHistory finds the target timeline, and refuses one that does not lead
// through this directory's checkpoint and minimum recovery point.
func (s *Start) chooseHistory(ctx context.Context) (err error) {
	req := s.req
	own := max(req.Control.Copy.Timeline, req.Control.MinRecoveryTimeline)
	tli := own
	switch {
	case !req.ArchiveRecovery:
	case req.Latest:
		if tli, err = walsource.Newest(ctx, s.sources, own); err == nil && req.hasTarget() && (req.Promote || !req.Standby) {
			// Without a target, the rule on the end of WAL asks this.
			if doubt := s.sources.Doubt(ctx, timeline.Name(tli+1)); doubt != nil {
				err = failure.EndInDoubt.Errorf("there may be a timeline after %d: %w\nPut that right and run again, or pass --target-timeline %[1]d", tli, doubt)
			}
		}
	case req.Timeline > 1:
		tli = req.Timeline
		if _, err = s.sources.ReadFile(ctx, timeline.Name(tli)); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("the target timeline %d %w: there is no %s", tli, ErrNoTimeline, timeline.Name(tli))
		}
	case req.Timeline == 1:
		tli = 1
	}
	if err != nil {
		return err
	}
	if s.Log.History, err = walsource.History(ctx, s.sources, tli); err != nil {
		return err
	}
	problem := s.strays(s.Log.History)
	if problem == "" {
		return nil
	}
	works := own
	for other := tli - 1; other > own && works == own; other-- {
		if h, err := walsource.History(ctx, s.sources, other); err == nil && s.strays(h) == "" {
			works = other
		}
	}
	return failure.Inconsistent.Errorf("timeline %d is %w: %s. Timeline %d would work: use --target-timeline %d", tli, ErrOtherBranch, problem, works, works)
}

// ErrOtherBranch matches the error for a target timeline that the files cannot follow.
var ErrOtherBranch = errors.New("not in this directory's future")

// strays says why the directory cannot follow h, or returns "".
func (s *Start) strays(h wal.History) string {
	lsn, tli, what := s.Checkpoint.LSN, s.Checkpoint.Timeline, "checkpoint"
	if h.At(lsn) == tli && s.Goal.MinPoint > lsn {
		lsn, tli, what = s.Goal.MinPoint-1, s.Goal.MinTimeline, "data's last change"
	}
	if h.At(lsn) == tli {
		return ""
	}
	for i, b := range h[:len(h)-1] {
		if b.Timeline == tli {
			return fmt.Sprintf("it forked from timeline %d at %s, before the %s at %s", tli, h[i+1].Start, what, lsn)
		}
	}
	return fmt.Sprintf("it does not descend from timeline %d, which has the %s at %s", tli, what, lsn)
}

// checkTargetAhead refuses a target that lies before the first checkpoint. The
// server would stop at the next commit or record, with later work in the data.
// A time will do if the WAL shows that nothing was committed in between.
func (s *Start) checkTargetAhead(ctx context.Context) error {
	t, began := s.req.Target, time.Unix(s.Checkpoint.Time, 0).UTC()
	switch {
	case t.Kind == target.LSN && t.LSN < s.Checkpoint.Redo:
		return s.errPassed(s.Checkpoint.Redo.String())
	case t.Kind != target.Time || t.Time.Sub(began) > 2*time.Second: // a checkpoint's time is in whole seconds
		return nil
	}
	// A mere suspicion is not worth taking older files out of the archive. The first
	// segment is needed anyway, and shows whether a fetch does that.
	from, first := wal.LSN(0), s.req.Control.SegmentSize.Start(s.Checkpoint.Redo)
	if !began.After(t.Time) && s.sources.Fetches() {
		if s.sources.Archives(ctx, s.Log.History.At(s.Checkpoint.Redo), first); s.sources.Consumes() {
			from = first
		}
	}
	last := s.lastCommitBefore(ctx, s.Log.History, from, s.Checkpoint.Redo)
	switch {
	case last.IsZero() && !began.After(t.Time):
		s.MayHavePassed = true
	case last.IsZero():
		return s.errPassed(began.Format(TimeLayout))
	case last.After(t.Time) || last.Equal(t.Time) && !t.Inclusive:
		return s.errPassed(last.Format(TimeLayout))
	}
	return nil
}

// checkTargetPastMinPoint refuses a target from a flag that lies before changes
// which the files have already. Replay would find that out too, but only once the
// target was stored, where it would keep the server from starting.
func (s *Start) checkTargetPastMinPoint(ctx context.Context) error {
	if !s.req.hasTarget() || s.req.TargetPlace != "" || s.Goal.MinPoint <= s.Checkpoint.End {
		return nil
	}
	c, err := s.NewCursor(0, nil)
	if err != nil {
		return err
	}
	defer c.Close()
	for c.End < s.Goal.MinPoint {
		if rec, err := c.Next(ctx); rec == nil && err == nil && c.Stop == AtTarget {
			return s.errPassed(s.Goal.MinPoint.String())
		} else if rec == nil {
			break // replay meets that again, in its place
		}
	}
	return nil
}

// resumes reports whether an earlier recovery has brought the files this far.
func (s *Start) resumes() bool { return s.req.Label == nil && s.req.Control.InRecovery() }

// errPassed is the error for a target that the data has left behind.
func (s *Start) errPassed(place string) error {
	if s.req.Label != nil && (s.req.Label.FromStandby || !s.req.Control.InRecovery()) {
		return failure.TargetPassed.Errorf("the target (%s) lies before the data is consistent, which is after %s: choose a later target, or an earlier backup", s.req.Target, place)
	}
	return failure.TargetPassed.Errorf("the target (%s) lies before the data is consistent: this directory has already been brought up to %s, and replay cannot go back. Restore the backup again, then use this target", s.req.Target, place)
}

// TimeLayout is how messages spell a commit's time. --target-time reads it.
const TimeLayout = "2006-01-02 15:04:05.000000-07"
