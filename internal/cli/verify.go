package cli

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/repo/walsource"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/verify"
)

func init() { register(verifyCommand) }

func verifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify -D DIR",
		Short: "Check every page of a cluster or base backup",
		Long: `Check the header and checksum of every relation page in every tablespace, and the
lengths of the files, in a stopped, crashed or running cluster or a plain base
backup. Nothing is written.

A torn page that recovery will overwrite is listed as pending and is not damage.
Under a running server, only a page that stays bad is reported. Runs of zero pages
are listed, and are damage where a map, an index or backup_manifest shows data.

The exit status is 0 if there is no damage and 1 if there is.`,
		Example: "  pgahead verify -D /var/lib/postgresql/18/main --max-bandwidth 100MB",
		Args:    takes(),
	}
	where, flags := addDirFlags(cmd), addIOFlags(cmd)
	archiveDir := cmd.Flags().String("archive", "", "a `DIR` of archived WAL, to tell torn pages from damage in a backup that has none")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		dir, _, err := where.open()
		if err != nil {
			return err
		}
		if err := checkOwn(cmd.Context(), dir); err != nil {
			return err
		}
		flags.fitOpenFiles()
		engine, err := flags.engine(a)
		if err != nil {
			return err
		}
		defer engine.Close()
		options := verify.Options{DataDir: dir.Path, Engine: engine, Jobs: flags.jobs, Memory: flags.memory}
		if size := dir.Control.SegmentSize; *archiveDir != "" {
			archived, err := walsource.OpenDir(engine, *archiveDir, size, walsource.Options{Memory: min(flags.memory, 256<<20), Jobs: flags.jobs})
			if err != nil {
				return refused(err)
			}
			source := walsource.Chain(archived, walsource.OpenWAL(dir.Join("pg_wal"), size))
			defer source.Close()
			options.WAL = source
		}
		start, bar := time.Now(), a.progress("verifying", bytesUnit)
		options.Progress = bar.set
		result, err := verify.Run(cmd.Context(), options)
		bar.finish()
		if errors.Is(err, verify.ErrRefused) {
			return refused(err)
		} else if err != nil {
			return err
		}
		for _, warning := range result.Warnings {
			a.warn(warning)
		}
		out := verifyOutput{result, time.Since(start).Seconds(), summarizeIO(engine)}
		return a.verdict(out, out.print, len(result.Problems))
	}
	return cmd
}

type verifyOutput struct {
	verify.Result
	Seconds float64   `json:"seconds"`
	IO      ioSummary `json:"io"`
}

func (o verifyOutput) print(w io.Writer) {
	printSkipped(w, o.Skipped)
	for _, p := range o.ZeroRuns {
		fmt.Fprintln(w, "empty", p)
	}
	for _, p := range o.Pending {
		fmt.Fprintln(w, "pending", p)
	}
	for _, p := range o.Problems {
		fmt.Fprintln(w, "damaged", p)
	}
	subject := map[verify.State]string{
		verify.Stopped: "a stopped cluster", verify.Unclean: "a cluster that is stopped but not shut down",
		verify.Running: "a running cluster", verify.Backup: "a base backup",
	}[o.State]
	fmt.Fprintf(w, "Checked %s (%s, %s empty) in %s of %s in %.2f s.\n", units.Count(o.Pages, "page"),
		units.Size(o.Pages*page.Size), units.Number(o.EmptyPages), units.Count(o.Files, "file"), subject, o.Seconds)
	if !o.Checksums {
		fmt.Fprintln(w, "The cluster has no checksums, so only page headers and file lengths were checked.")
	}
	if n := len(o.ZeroRuns); n > 0 {
		fmt.Fprintf(w, "%s of zero pages. Extending a file leaves such pages, and nothing shows that these held data.\n", units.Count(n, "run"))
	}
	if n := len(o.Pending); n > 0 {
		fmt.Fprintf(w, "%s pending, which recovery will replace unread.\n", units.Count(n, "bad page"))
	}
	if n := len(o.Problems); n > 0 {
		fmt.Fprintf(w, "Found %s. pgahead repair rebuilds damaged pages from the WAL and a backup; try it with --dry-run.\n",
			units.Count(n, "problem"))
	} else {
		fmt.Fprintln(w, "No damage found.")
	}
}
