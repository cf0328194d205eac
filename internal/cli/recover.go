package cli

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/cli/metrics"
	"github.com/pgahead/pgahead/internal/pg/backup"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/recovery"
)

func init() { register(recoverCommand) }

func recoverCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover -D DIR",
		Short: "Replay the WAL of a crashed cluster, a backup or a standby",
		Long: `Replay the WAL of a stopped data directory, to the same bytes as PostgreSQL.

After a crash, all of the WAL is replayed and the server then has nothing to redo.

With backup_label, recovery.signal or standby.signal, WAL is replayed up to the
target and the server goes on from the last checkpoint before it. With --promote,
recovery ends here instead. restore_command and the recovery targets come from the
directory's configuration. Flags override them, and are written to
postgresql.auto.conf so that they hold for the server too, until they have served.

Without a target, recovery ends only where the end of WAL can be shown. Otherwise
the run stops, says what is in doubt, and offers --accept-end.`,
		Example: `  pgahead recover -D "$PGDATA"
  touch restored/recovery.signal
  pgahead recover -D restored --archive /backups/wal --target-time '2026-03-01 12:00+00' --dry-run
  pgahead recover -D restored --archive /backups/wal --target-name before_upgrade --promote`,
		Args: takes(),
	}
	var opt recovery.Options
	where := addDirFlags(cmd)
	addRecoveryFlags(cmd, &opt)
	listen, flags := addMetricsFlag(cmd), addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, configFile, err := where.open()
		if opt.Unattended && leavesToServer(err, &opt) {
			a.warnf("leaving the rest to the server: %v", err)
			return a.reportRecovery(recoveryReport{Result: recovery.Result{Ending: recovery.SteppedAside}})
		} else if err != nil {
			return err
		}
		server, err := listen.listen(a)
		if err != nil {
			return err
		}
		defer server.Close()
		opt.DataDir, opt.ConfigFile = dir.Path, configFile
		opt.IO, opt.Memory, opt.Jobs = flags.config, flags.memory, flags.jobs
		report := recoveryReport{dir: dir, configFile: configFile}
		opt.Warn = a.warn
		opt.Reconfigured = func(change string) {
			report.changes = append(report.changes, change)
			a.say(plain, "", "%s", quote.Printable(change))
		}
		debug.SetGCPercent(25) // the heap is part of --memory, and holds few pointers

		started, bar := time.Now(), a.progress("replaying", bytesUnit)
		opt.Progress = func(p recovery.Progress) {
			bar.set(int64(p.LSN-p.StartLSN), int64(max(p.EndLSN, p.StartLSN)-p.StartLSN))
			server.Set(metrics.State{Position: p.LSN, Replayed: p.LSN, LastCommit: p.LastCommit, Waiting: p.Waiting, Errors: p.Errors, IO: p.IO})
		}
		report.Result, err = recovery.Run(cmd.Context(), opt)
		bar.finish()
		report.took = time.Since(started)
		if report.LastFetch != "" {
			a.say(plain, "", "the fetch that ended replay: %s", quote.Printable(report.LastFetch))
		}
		if errors.Is(err, recovery.ErrRefused) {
			return refused(fmt.Errorf("%w\nNothing was changed%s", err, describeRescue(report.Rescued)))
		} else if err != nil {
			return err
		}
		return a.reportRecovery(report)
	}
	return cmd
}

// leavesToServer reports whether the failure to open a directory is one that a
// server cannot make worse, or is only pgahead's while no flag steers the server.
func leavesToServer(err error, opt *recovery.Options) bool {
	kind := failure.KindOf(datadir.Classify(err))
	steers := opt.Target != recovery.Target{} || opt.Timeline+opt.Archive+opt.RestoreCommand != "" || opt.ArchiveOff
	return kind == failure.NotDataDirectory || kind == failure.Inconsistent || kind == failure.Unsupported && !steers
}

func addRecoveryFlags(cmd *cobra.Command, opt *recovery.Options) {
	flags := cmd.Flags()
	flags.BoolVar(&opt.DryRun, "dry-run", false, "print the plan and change nothing")
	flags.StringVar(&opt.Archive, "archive", "", "read WAL in place from this `DIR`, plain or compressed; also Barman's or pgBackRest's")
	flags.StringVar(&opt.RestoreCommand, "restore-command", "", "fetch WAL with this `CMD`, several segments ahead")
	flags.Var(autoValue(&opt.Fetches, 256), "fetches", "copies of the restore command to run at once")
	flags.BoolVar(&opt.Promote, "promote", false, "end recovery at the target or the end of WAL")
	flags.BoolVar(&opt.Follow, "follow", false, "keep replaying as WAL arrives, until a signal")
	target := func(kind recovery.TargetKind) func(string) error {
		return func(text string) error {
			if text == "" {
				return errors.New("it must not be empty")
			}
			opt.Target.Kind, opt.Target.Value = kind, text
			return nil
		}
	}
	flags.Func("target-time", "stop at this `TIME`, in the configuration's time zone unless it has one", target(recovery.TargetTime))
	flags.Func("target-xid", "stop at the end of this transaction `XID`", target(recovery.TargetXID))
	flags.Func("target-lsn", "stop at this `LSN`", target(recovery.TargetLSN))
	flags.Func("target-name", "stop at the restore point with this `NAME`", target(recovery.TargetName))
	immediate := flags.Bool("target-immediate", false, "stop as soon as the data is consistent")
	none := flags.Bool("target-none", false, "take out a target that is stored, and go to the end of WAL")
	inclusive := flags.Bool("target-inclusive", true, "stop after the target; with =false, before it")
	flags.StringVar(&opt.Timeline, "target-timeline", "", "follow this `TLI`: latest, current or a number")
	flags.Func("tablespace-mapping", "use another path for a tablespace, as `OLD=NEW`; may be repeated", func(text string) error {
		from, to, err := backup.ParseMapping(text)
		if opt.TablespaceMapping == nil {
			opt.TablespaceMapping = map[string]string{}
		}
		opt.TablespaceMapping[from] = to
		return err
	})
	flags.Var(lsnValue(&opt.AcceptEnd), "accept-end", "take this `LSN` for the end of WAL, and give up whatever follows")
	flags.Func("archive-mode", "`MODE` preserve leaves archiving as it is; off turns it off, for a scratch copy (default preserve)", func(text string) error {
		if opt.ArchiveOff = text == "off"; !opt.ArchiveOff && text != "preserve" {
			return errors.New("it must be preserve or off")
		}
		return nil
	})
	flags.BoolVar(&opt.StayPrimary, "stay-primary", false, "finish recovery though a failover manager owns the directory")
	flags.BoolVar(&opt.Unattended, "unattended", false, "exit with 0 whenever the server may be started, even if pgahead could not do the work")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *immediate {
			opt.Target = recovery.Target{Kind: recovery.TargetImmediate, Value: "immediate"}
		}
		if *none {
			opt.Target = recovery.Target{Kind: recovery.NoTarget}
		}
		if flags.Changed("target-inclusive") {
			opt.Target.Inclusive = inclusive
		}
		return cmp.Or(atMostOne(cmd, "archive", "restore-command"),
			atMostOne(cmd, "target-time", "target-xid", "target-lsn", "target-name", "target-immediate", "target-none"))
	}
}
