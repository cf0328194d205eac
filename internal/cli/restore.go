package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

func init() { register(restoreCommand) }

func restoreCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore -D DIR --repo PATH|s3://BUCKET/PREFIX",
		Short: "Make a cluster from a backup repository, up to any moment",
		Long: `Restore a backup and replay its WAL in one pass, writing each page once.

The newest backup from which the target can be reached is used. Without a target,
recovery goes to the end of the WAL, if that end can be shown. The result is a
promoted cluster with nothing to replay, or with --standby one that can follow.

DIR must be absent or empty. The repository is only read. No server starts on a
restore that has not finished; after status 3, the same command goes on with it.

--check does all of that and keeps nothing, so it needs no space for the database.`,
		Example: `  pgahead restore -D /var/lib/postgresql/18/main --repo s3://backups/pg
  pgahead restore -D copy --repo /backups --target-time '2026-03-01 12:00+00' --archive-mode off
  pgahead restore -D standby --repo /backups/base --archive /backups/wal --standby
  pgahead restore -D small --repo /backups -d shop --only orders --target-name before_release
  pgahead restore --check --repo /backups --max-age 15m`,
		Args: takes(),
	}
	var req restore.Request
	flags := cmd.Flags()
	flags.StringVarP(&req.DataDir, "pgdata", "D", "", "the `DIR` to restore into, absent or empty (default $PGDATA)")
	from := addBackupFlags(cmd)
	dryRun := flags.Bool("dry-run", false, "print the plan and the space needed, and change nothing")
	flags.BoolVar(&req.Standby, "standby", false, "leave a standby, and do not promote")
	flags.BoolVar(&req.Stream, "stream", false, "with --standby, go on with WAL from the primary that the backup's primary_conninfo names")
	addMappingFlag(cmd, &req.Tablespaces)
	flags.Func("waldir", "put pg_wal in this `DIR`, absent or empty", func(text string) (err error) {
		req.WALDir, err = filepath.Abs(text)
		return err
	})
	addArchiveModeFlag(cmd, &req.ArchiveOff)
	flags.BoolVar(&req.KeepDamaged, "keep-damaged", false, "finish though the backup is damaged, list the damage and exit with 1")
	addPartialFlags(cmd, &req)
	check, io := addCheckFlags(cmd), addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		keepHeapSmall()
		if req.Stream && (!req.Standby || check.on) {
			return refused(failure.Usage.Errorf("--stream needs --standby, and does not go with --check"))
		}
		if check.on {
			return check.run(a, cmd, from, io)
		}
		if req.DataDir = cmp.Or(req.DataDir, os.Getenv("PGDATA")); req.DataDir == "" {
			return refused(failure.Usage.Errorf("name the directory to restore into, with -D or PGDATA"))
		}
		if err := becomeOwner(restore.NearestExisting(req.DataDir)); err != nil {
			return err
		}
		started := time.Now()
		source, err := from.open(a, cmd, io, "restoring")
		if err != nil {
			return err
		}
		defer source.close()
		report := restoreReport{dir: req.DataDir, partial: req.Database != ""}
		req.Options = source.Options
		req.Reconfigured = func(change string) {
			report.changes = append(report.changes, change)
			a.say(plain, "", "%s", quote.Printable(change))
		}
		run := restore.Run
		if *dryRun {
			run = restore.DryRun
		}
		report.Result, err = run(cmd.Context(), req)
		source.bar.finish()
		if report.LastFetch != "" {
			a.say(plain, "", "the fetch that ended replay: %s", quote.Printable(report.LastFetch))
		}
		if errors.Is(err, restore.ErrRefused) {
			return refused(fmt.Errorf("%w\nNothing was changed", adviseOnDrop(err)))
		} else if err != nil {
			return err
		}
		return a.reportRestore(report, source, time.Since(started))
	}
	return cmd
}
