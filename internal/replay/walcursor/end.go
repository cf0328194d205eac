package walcursor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/timeline"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/internal/replay/target"
	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/wal"
)

// checkBreak returns nil if the reader's error is the end of WAL.
func (c *Cursor) checkBreak(ctx context.Context, err error) error {
	_, damaged := errors.AsType[*wal.DamageError](err)
	switch {
	case errors.Is(err, io.EOF), damaged && c.EndAccepted():
		return nil
	case Mendable(err) && c.EndAccepted():
		c.PassedFile = c.start.sources.MissingName(c.end())
		return nil
	case damaged && c.Tail().Cause == wal.CauseMissing && c.DoubtLastFetch(ctx) != nil:
		return failure.EndInDoubt.Errorf("%w\n%s\nThat is not how the command says that a file is absent, and PostgreSQL would silently end recovery there. Put it right and run again; to give the rest up, run again with --accept-end %s", err, c.LastFetch(), c.End)
	case damaged:
		return failure.DamagedWAL.Errorf("%w\nPostgreSQL would silently end recovery there, and lose what lies beyond. Restore the WAL from a copy if there is one; to give it up, run again with --accept-end %s", err, c.End)
	case Mendable(err):
		return failure.DamagedWAL.Errorf("%w\nTo end recovery before that file, run again with --accept-end %s", err, c.End)
	}
	return err
}

// EndAccepted reports whether the operator has named this place as the end, by
// the last record's end or the next one's start. An earlier run that was told
// so has left a shutdown checkpoint just after that place.
func (c *Cursor) EndAccepted() bool {
	at := c.req.AcceptEnd
	return at != 0 && (at >= c.End && at <= c.End+walfmt.LongHeaderSize || c.Closed() && at <= c.End && c.End-at <= wal.LSN(c.req.Control.SegmentSize))
}

// Closed reports whether the last record is a shutdown checkpoint.
func (c *Cursor) Closed() bool { return c.Latest.Shutdown && c.Latest.LSN == c.Last }

// WhyEnded says where and why reading last failed.
func (c *Cursor) WhyEnded() string {
	tail := c.reader.Tail()
	return tail.File + ": " + tail.Reason
}

func (c *Cursor) end() walsource.End {
	return walsource.End{
		SystemID: c.req.Control.SystemID, History: c.start.Log.History,
		Start: c.start.Checkpoint.Redo, LSN: c.End, Stopped: max(c.End, c.reader.Tail().Resume),
	}
}

// LastFetch describes the fetch that ended replay, or returns "" if none did.
func (c *Cursor) LastFetch() string {
	if cause := c.reader.Tail().Cause; c.Stop != AtEnd || c.start.sources.Primary != nil || cause == 0 || cause == wal.CauseError {
		return ""
	}
	return c.start.sources.Miss(c.start.sources.MissingName(c.end()))
}

// Shortfall says why a cursor that streams has not caught up with the primary, if so.
func (c *Cursor) Shortfall() error {
	if primary := c.start.sources.Primary; primary != nil && c.Stop == AtEnd {
		return primary.Shortfall(c.start.Log.History, c.reader.Tail(), c.req.Latest)
	}
	return nil
}

// DoubtsAnyEnd reports whether the end of WAL will be in doubt wherever it is, so
// that replay had better not begin: a target that is unknown would be passed.
func (s *Start) DoubtsAnyEnd() bool {
	r := s.req
	return len(r.Unsure) > 0 && !r.hasTarget() && !r.Follow && (r.Promote || !r.Standby)
}

// DoubtLastFetch returns an error if that fetch failed in an unusual way.
func (c *Cursor) DoubtLastFetch(ctx context.Context) error {
	if c.Stop != AtEnd || c.start.sources.Primary != nil {
		return c.Shortfall()
	}
	return c.start.sources.Doubt(ctx, c.start.sources.MissingName(c.end()))
}

// CheckStop says why recovery may not end where the cursor has stopped, if so.
// It returns the highest timeline that it has seen.
func (c *Cursor) CheckStop(ctx context.Context) (wal.Timeline, error) {
	req, highest := c.req, c.start.Log.LastTimeline()
	consistentAt := max(c.Pending.MinPoint, c.start.Checkpoint.End)
	short := failure.Inconsistent
	if !req.ArchiveRecovery && !c.Pending.EndRequired {
		short = failure.MissingData // the server would not notice
	}
	switch {
	case c.Stop == AtSignal:
		return highest, nil
	case !c.Consistent && c.Stop == AtTarget:
		return highest, c.start.errPassed(max(c.End, consistentAt).String())
	case !c.Consistent && c.Pending.BackupStart != 0:
		return highest, short.Errorf("the WAL ends at %s (%s), before the backup does: supply all the WAL that was written during the backup", c.End, c.WhyEnded())
	case !c.Consistent:
		return highest, short.Errorf("the WAL ends at %s (%s), before the data is consistent at %s: supply the WAL in between, and do not start the server without it", c.End, c.WhyEnded(), consistentAt)
	case c.Stop != AtEnd:
		return highest, nil
	}
	if req.hasTarget() && req.Standby && !req.Promote && !req.Follow {
		req.warnf("the target (%s) is not in the WAL at hand, so the standby will wait for it.%s", req.Target, c.mayBePassed())
	}
	if c.start.sources.Primary != nil {
		return highest, nil // see Shortfall
	}
	doubts, highest, err := c.doubts(ctx)
	switch waits := req.Standby && !req.Promote; {
	case err != nil:
		return highest, err
	case req.hasTarget() && !waits:
		return highest, c.errNotReached(doubts)
	case len(doubts) == 0 || c.EndAccepted():
	case waits:
		req.warnf("there may be more WAL than was found, up to %s:%s", c.End, bullets(doubts))
	default:
		return highest, c.errInDoubt(doubts)
	}
	return highest, nil
}

// doubts is the rule on the end of WAL. A promotion cannot be undone, and to the
// server every failure looks like the end. So the end has to be shown: the source
// works, nothing in sight continues the history, and the configuration that
// names the source was understood. It returns what speaks against that.
func (c *Cursor) doubts(ctx context.Context) (doubts []error, highest wal.Timeline, err error) {
	log := c.start.Log
	evidence, err := c.start.sources.Examine(ctx, c.end())
	if err != nil {
		return nil, 0, err
	}
	doubts, highest = slices.Concat(evidence.Failures, c.req.Unsure), log.LastTimeline()
	add := func(format string, args ...any) { doubts = append(doubts, fmt.Errorf(format, args...)) }
	if files := evidence.Continues; len(files) > 0 {
		const shown = 3
		if len(files) > shown {
			files = append(files[:shown:shown], fmt.Sprintf("%d more", len(files)-shown))
		}
		add("valid WAL goes on in %s, which replay did not get. --archive reads compressed and partial files, if they lie in its folder under the segment's name", strings.Join(files, ", "))
	}
	if folder := evidence.EmptyFolder; folder != "" && c.req.Archiving && !c.req.Standby {
		add("the archive %s holds no WAL at all, though this cluster had archive_mode on. Check that it is mounted", folder)
	} else if folder != "" {
		c.req.warnf("the archive %s holds no WAL", folder)
	}
	if folder := evidence.StaleFolder; folder != "" && c.req.Archiving && !c.req.Standby && c.req.Label != nil {
		add("the archive %s holds no WAL of this backup's time or later, though this cluster had archive_mode on. Check that it is this cluster's archive, and up to date", folder)
	}
	// A copy of a segment that was in use ends in zeros, or where a recycled page begins.
	tail := c.reader.Tail()
	switch name := evidence.Unfinished; {
	case name == "" || c.req.Follow:
	case tail.Cause == wal.CauseInvalid && tail.Abandoned == 0 && walfmt.PageStart(c.End) != c.End:
		add("%s was archived as complete, and ends in a record that is damaged", name)
	case c.req.WholeSegments:
		add("%s was archived as complete, and its WAL ends in the middle", name)
	default:
		c.req.warnf("the WAL ends in the middle of the archive's %s. That is right if the file is a copy of an unfinished segment. If the server archived it, it is damaged", name)
	}
	if fork := log.History[len(log.History)-1]; c.req.ArchiveRecovery && c.End < fork.Start {
		add("timeline %d begins only at %s: supply the WAL in between", fork.Timeline, fork.Start)
	}
	for _, w := range slices.Backward(c.req.Reached) {
		// The segment that holds the position need not have been archived yet.
		if c.end().Stopped < c.req.Control.SegmentSize.Start(w.LSN) && log.History.At(w.LSN) == w.Timeline {
			add("%s shows that the WAL went on to %s", w.Name, w.LSN)
			break
		}
	}
	for _, tli := range slices.Sorted(maps.Keys(evidence.Timelines)) {
		if highest = tli; !c.req.ArchiveRecovery || !c.req.Latest {
			continue
		}
		data, err := c.start.sources.ReadFile(ctx, timeline.Name(tli))
		var history wal.History
		if err == nil {
			history, err = timeline.Parse(tli, data)
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			add("timeline %d is in %s, but cannot be followed because its history file %s could not be fetched. Supply it, or pass --target-timeline %d to stay on this one", tli, evidence.Timelines[tli], timeline.Name(tli), log.LastTimeline())
		case err != nil:
			doubts = append(doubts, err)
		case c.start.strays(history) == "":
			add("timeline %d is in %s, and was not followed because the history file of an earlier one is missing. Pass --target-timeline %[1]d, or %[3]d to stay on this one", tli, evidence.Timelines[tli], log.LastTimeline())
		default:
			c.req.warnf("timeline %d is another branch: %s", tli, c.start.strays(history))
		}
	}
	return doubts, highest, context.Cause(ctx)
}

func bullets(doubts []error) (text string) {
	for _, doubt := range doubts {
		text += "\n- " + strings.ReplaceAll(doubt.Error(), "\n", "\n  ")
	}
	return text
}

func (c *Cursor) describeLastCommit() string {
	if c.LastCommit.IsZero() {
		return "no transaction commits in it"
	}
	return "the last commit is at " + c.LastCommit.UTC().Format(TimeLayout)
}

func (c *Cursor) errInDoubt(doubts []error) error {
	loss := "Ending recovery there could lose transactions for good."
	if !c.req.Promote && c.req.ArchiveRecovery {
		loss = "Do not start the server: it would promote there, and could lose transactions for good."
	}
	return failure.EndInDoubt.Errorf("the WAL seems to end at %s (%s), and %s. That may not be its real end:%s\n%s Put that right and run again; if no more WAL exists, run again with --accept-end %[1]s",
		c.End, c.WhyEnded(), c.describeLastCommit(), bullets(doubts), loss)
}

func (c *Cursor) errNotReached(doubts []error) error {
	t := c.req.Target
	text := fmt.Sprintf("the WAL ends at %s before the target (%s) is reached; %s.", c.End, t, c.describeLastCommit())
	if len(doubts) > 0 {
		text += " There may be more WAL:" + bullets(doubts)
	}
	text += c.mayBePassed()
	if c.req.Restoring {
		return failure.TargetNotReached.Errorf("%s\nSupply more WAL, choose another target, or leave the target out to go to the end of WAL", text)
	}
	place := "The target comes from a flag, and a run that is not dry stores it in postgresql.auto.conf."
	if c.req.TargetPlace != "" {
		place = "The target is set in " + c.req.TargetPlace + "."
	}
	return failure.TargetNotReached.Errorf("%s\n%s Supply more WAL, choose another target, or pass --target-none to recover to the end of WAL", text, place)
}

// mayBePassed is advice on a target that leaves no trace once replay has passed it.
func (c *Cursor) mayBePassed() string {
	if kind := c.req.Target.Kind; c.start.resumes() && (kind == target.XID || kind == target.Name) {
		return "\nIf an earlier run went past the target, restore the backup again."
	}
	return ""
}
