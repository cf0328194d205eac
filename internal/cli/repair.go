package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/repair"
	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/replay/rebuild"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/recovery"
)

func init() { register(repairCommand) }

func repairCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair -D DIR",
		Short: "Rebuild damaged pages from the WAL and a backup",
		Long: `Find the damaged pages of a stopped cluster, and its missing and shortened files,
and rebuild them in place. A page comes from its newest image in the WAL, or else
from a backup, and is replayed up to where the cluster stopped. The old bytes are
saved in DIR/pgahead.repair first. A crashed primary is recovered beforehand.

It needs unbroken WAL from that image or backup on. It refuses unlogged relations,
wal_level=minimal and another cluster's backup. After a kill, run it again.

The exit status is 0 if no damage is left, 1 if only some could be repaired, and 2
if none could. --dry-run gives the same status, and works on a running cluster.`,
		Example: `  pgahead repair -D "$PGDATA" --repo /backups --dry-run
  pgahead repair -D "$PGDATA" --repo /backups
  pgahead repair -D "$PGDATA" --archive /backups/wal --page base/5/16384:3`,
		Args: takes(),
	}
	var req repair.Request
	var source recovery.Options
	where, repository := addDirFlags(cmd), addRepoFlags(cmd)
	addSourceFlags(cmd, &source)
	cmd.Flags().Func("page", "rebuild just the page `FILE:BLOCK`, even if it looks sound; may be repeated", func(text string) error {
		p, err := repair.ParsePage(text)
		req.Pages = append(req.Pages, p)
		return err
	})
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "rebuild the pages, and write nothing")
	flags := addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, configFile, err := where.open()
		if err != nil {
			return err
		}
		flags.fitOpenFiles()
		if req.Engine, err = flags.engine(a); err != nil {
			return err
		}
		defer req.Engine.Close()
		if repository.given() {
			opened, err := repository.open(cmd.Context(), a, req.Engine, flags.memory)
			if err != nil {
				return refused(restore.Classify(err))
			}
			req.Repository = opened.Repository
		}
		req.DataDir, req.Memory, req.Jobs = dir.Path, flags.memory, flags.jobs
		req.Archive, req.RestoreCommand, req.Fetches = source.Archive, source.RestoreCommand, source.Fetches
		req.Recover = func(ctx context.Context) (bool, error) {
			opt := recovery.Options{DataDir: dir.Path, ConfigFile: configFile, IO: flags.config, Memory: flags.memory, Jobs: flags.jobs, Warn: a.warn}
			if repository.given() {
				opt.Repository, opt.Stanza = repository.location, repository.stanza
				opt.Archive, opt.RestoreCommand, opt.Fetches = source.Archive, source.RestoreCommand, source.Fetches
			}
			a.notef("the cluster was not shut down, so its WAL is replayed first")
			result, err := recovery.Run(ctx, opt)
			return result.Ending != recovery.NothingToDo && !errors.Is(err, recovery.ErrRefused), err
		}
		start, bar := time.Now(), a.progress("repairing", bytesUnit)
		req.Progress, req.Note, req.Warn = bar.set, a.step, a.warn
		result, err := repair.Run(cmd.Context(), req)
		bar.finish()
		if errors.Is(err, repair.ErrRefused) {
			return refused(fmt.Errorf("%w\nNothing was changed", err))
		} else if err != nil {
			return err
		}
		out := repairOutput{result, time.Since(start).Seconds(), summarizeIO(req.Engine), len(req.Pages) > 0}
		return a.verdict(out, out.print, len(result.Left))
	}
	return cmd
}

type repairOutput struct {
	repair.Result
	Seconds float64   `json:"seconds"`
	IO      ioSummary `json:"io"`

	named bool // with --page
}

func (o repairOutput) print(w io.Writer) {
	each, all := "repaired", "Repaired"
	if o.DryRun {
		each, all = "would repair", "Would repair"
	}
	emptied := false
	for _, d := range o.Repaired {
		how := map[rebuild.Origin]string{rebuild.FromWAL: "from the WAL", rebuild.FromBackup: "from the backup " + d.Backup, rebuild.Emptied: "by emptying it"}[d.Source]
		fmt.Fprintln(w, quote.Printable(fmt.Sprintf("%s %s, %s", each, d.Problem, how)))
		emptied = emptied || d.Source == rebuild.Emptied
	}
	for _, d := range o.Left {
		fmt.Fprintln(w, quote.Printable(fmt.Sprintf("left %s: %s", d.Problem, d.Obstacle)))
	}
	switch {
	case len(o.Repaired) > 0:
		fmt.Fprintf(w, "%s %s, as of %s on timeline %d.\n", all, units.Count(o.PagesRepaired, "page"), o.EndLSN, o.Timeline)
	case o.named:
		fmt.Fprintln(w, "Nothing to repair: the named pages are as their history has them.")
	default:
		fmt.Fprintf(w, "Nothing to repair in %s.\n", units.Count(o.PagesChecked, "page"))
	}
	if o.Saved != "" {
		fmt.Fprintf(w, "The old bytes are in %s. Find the cause of the damage, and take a full backup.\n", quote.Printable(o.Saved))
	}
	if emptied && !o.DryRun {
		fmt.Fprintln(w, "VACUUM fills an emptied free space or visibility map again.")
	}
	if o.LengthsFrom == "" && !o.named {
		fmt.Fprintln(w, "Without a backup, a file that is cut short is noticed only if pg_wal or the visibility map names the lost pages.")
	}
	if o.Unjudged > 0 {
		fmt.Fprintf(w, "%s of zeros could not be judged: nothing at hand shows whether they held data.\n", units.Count(o.Unjudged, "page"))
	}
	if n := len(o.Left); n > 0 {
		fmt.Fprintf(w, "Damage is left in %s.\n", units.Count(n, "place"))
	}
}
