package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/recovery"
)

// addScanSourceFlags adds the flags with which scan reads a backup repository.
func addScanSourceFlags(cmd *cobra.Command, f *scanFlags) *backupFlags {
	from, flags := addBackupFlags(cmd), cmd.Flags()
	lostBy := flags.String("lost-by", "", "print only the rows that the transaction `XID` took away, as they were before it")
	updated := false
	flags.Var(choiceValue(&updated, []string{"deleted", "updated"}, false, true), "lost", "the `kind` of lost rows: deleted, which covers truncated and dropped, or updated")
	checkFirst(cmd, func() error {
		for _, name := range append([]string{"lost-by", "backup", "archive", "restore-command", "fetches", "target-inclusive", "target-timeline", "accept-end"}, targetFlags...) {
			if flags.Changed(name) && !from.given() {
				return fmt.Errorf("--%s needs --repo", name)
			}
		}
		if flags.Changed("lost") && !flags.Changed("lost-by") {
			return errors.New("--lost needs --lost-by")
		}
		if flags.Changed("lost-by") {
			f.request.Loss = &scan.Loss{Updated: updated}
			from.replay.Target = recovery.Target{Kind: recovery.TargetXID, Value: *lostBy, Inclusive: new(bool)}
		}
		for _, name := range append([]string{"list", "target-inclusive"}, targetFlags...) {
			if err := atMostOne(cmd, "lost-by", name); err != nil {
				return err
			}
		}
		return errors.Join(atMostOne(cmd, "repo", "pgdata", "config-file"), atMostOne(cmd, "stanza", "pgdata", "config-file"))
	})
	return from
}

// outlivingTheTerminal turns a closed pipe into an error, and a hang-up into an
// interrupt, so that temporary files are removed after either.
func outlivingTheTerminal(ctx context.Context) (context.Context, func()) {
	pipe, signals := make(chan os.Signal, 1), []os.Signal{syscall.SIGTERM}
	if signal.Notify(pipe, syscall.SIGPIPE); !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, signals...)
	context.AfterFunc(ctx, stop) // a second signal ends the process
	return ctx, stop
}

func (a *app) scanRepository(cmd *cobra.Command, f *scanFlags, from *backupFlags, io *ioFlags, start time.Time) (err error) {
	ctx, stop := outlivingTheTerminal(cmd.Context())
	defer stop()
	source, err := from.open(a, cmd, io, "replaying")
	if err != nil {
		return err
	}
	defer source.close()
	keepHeapSmall()
	var e *restore.Extraction
	if f.list {
		e, err = restore.ExtractCatalogs(ctx, source.Options, f.request.Database)
	} else {
		e, err = restore.ExtractTable(ctx, source.Options, &f.request, f.skip)
	}
	if source.bar.finish(); err != nil {
		return refusedUnlessStopped(ctx, err)
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	// A write to a full pipe may never return, and a second signal leaves no time.
	defer context.AfterFunc(ctx, func() { _ = e.Remove() })() // Close returns that error
	if a.noteMoment(e, f.request.Loss); f.list {
		return a.list(ctx, e.Cluster, f)
	}
	if err = a.export(ctx, e.Cluster, source.Engine, f, start); ctx.Err() != nil {
		return context.Cause(ctx)
	} else if f.request.Loss == nil {
		return adviseOnDrop(err)
	}
	return err
}

func (a *app) noteMoment(e *restore.Extraction, loss *scan.Loss) {
	const layout = "2006-01-02 15:04:05.999999-07"
	switch {
	case loss != nil:
		a.notef("transaction %d committed at %s (%s)", loss.Commit.XID, loss.Commit.Time.Format(layout), e.StopRecord.LSN)
	case e.LastCommit.IsZero():
		a.notef("as of %s", e.End)
	default:
		a.notef("as of %s; the last commit before that is at %s", e.End, e.LastCommit.Format(layout))
	}
}

// noteLoss says how many rows of the other kind the transaction took away.
func (a *app) noteLoss(r *scan.Request, result scan.Result) {
	if r.Loss == nil {
		return
	}
	did, other, flag := "deleted, truncated or dropped", "updated", "updated"
	if r.Loss.Updated {
		did, other, flag = other, did, "deleted"
	}
	if result.Unfollowed > 0 {
		a.warnf("%s moved to other partitions, and count as updated even if the transaction deleted them there", units.Count(result.Unfollowed, "row"))
	}
	whole := r.Limit == nil && r.From == nil && r.To == nil
	switch {
	case result.OtherLost > 0 && whole:
		a.notef("it %s %s, and %s %s, which --lost %s prints", did, units.Count(result.Rows, "row"), other, units.Count(result.OtherLost, "row"), flag)
	case result.OtherLost > 0:
		a.notef("it also %s at least %s, which --lost %s prints", other, units.Count(result.OtherLost, "row"), flag)
	case whole:
		a.notef("it %s %s of this table, and %s none", did, units.Count(result.Rows, "row"), other)
	}
}
