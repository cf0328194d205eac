package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/cli/metrics"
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

With --stream, a standby takes the WAL from its primary, up to where that is now.

Without a target, recovery ends only where the end of WAL can be shown. Otherwise
the run stops, says what is in doubt, and offers --accept-end.`,
		Example: `  pgahead recover -D "$PGDATA"
  pgahead recover -D standby --stream
  touch restored/recovery.signal
  pgahead recover -D restored --archive /backups/wal --target-time '2026-03-01 12:00+00' --dry-run
  pgahead recover -D restored --archive /backups/wal --target-name before_upgrade --promote`,
		Args: takes(),
	}
	var opt recovery.Options
	where := addDirFlags(cmd)
	addRecoveryFlags(cmd, &opt)
	repository := addRepoFlags(cmd)
	listen, flags := addMetricsFlag(cmd), addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opt.Repository, opt.Stanza = repository.location, repository.stanza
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
		report := recoveryReport{dir: dir, configFile: configFile, streamed: opt.Stream}
		opt.Warn = a.warn
		opt.Reconfigured = func(change string) {
			report.changes = append(report.changes, change)
			a.say(plain, "", "%s", quote.Printable(change))
		}
		keepHeapSmall()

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
	steers := opt.Target != recovery.Target{} || opt.Timeline+opt.Archive+opt.RestoreCommand+opt.Repository+opt.Stanza != "" || opt.ArchiveOff
	return kind == failure.NotDataDirectory || kind == failure.Inconsistent || kind == failure.Unsupported && !steers
}

func addRecoveryFlags(cmd *cobra.Command, opt *recovery.Options) {
	flags := cmd.Flags()
	flags.BoolVar(&opt.DryRun, "dry-run", false, "print the plan and change nothing")
	addSourceFlags(cmd, opt)
	flags.BoolVar(&opt.Promote, "promote", false, "end recovery at the target or the end of WAL")
	flags.BoolVar(&opt.Follow, "follow", false, "keep replaying as WAL arrives, until a signal")
	flags.BoolVar(&opt.Stream, "stream", false, "catch a standby up from its primary, through primary_conninfo")
	addTargetFlags(cmd, opt)
	addMappingFlag(cmd, &opt.TablespaceMapping)
	addArchiveModeFlag(cmd, &opt.ArchiveOff)
	flags.BoolVar(&opt.StayPrimary, "stay-primary", false, "finish recovery though a failover manager owns the directory")
	flags.BoolVar(&opt.Unattended, "unattended", false, "exit with 0 whenever the server may be started, even if pgahead could not do the work")
}
