package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/demo"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/recovery"
)

func init() { register(demoCommand) }

func demoCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Recover and restore a small built-in cluster; needs no PostgreSQL",
		Long: `Unpack a small PostgreSQL 18 cluster whose server was killed, and recover it.
Then restore its backup to the moment before an accidental DELETE. Each result
is checked against digests of PostgreSQL's own. Last, bring back just the deleted
rows, with no restore.

The exit status is 0 if the bytes are the same and 1 if they differ.`,
		Example: `  pgahead demo --keep shop
  pgahead scan -D shop -d postgres orders --limit 5`,
		Args: takes(),
	}
	keep := cmd.Flags().String("keep", "", "leave the recovered cluster in `DIR`, which must be new or empty")
	flags := addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if info, err := os.Stat(*keep); err == nil && info.IsDir() {
			if err := becomeOwner(*keep); err != nil {
				return err
			}
		}
		r, err := demo.Run(cmd.Context(), recovery.Options{
			DataDir: *keep, IO: flags.config, Memory: flags.memory, Jobs: flags.jobs,
			Warn: a.warn,
		})
		if errors.Is(err, demo.ErrRefused) {
			return refused(err)
		} else if err != nil {
			return err
		}
		return a.reportDemo(r, *keep)
	}
	return cmd
}

func (a *app) reportDemo(r demo.Result, kept string) error {
	walBytes, undone := int64(r.Recovery.EndLSN-r.Recovery.StartLSN), r.Restored
	return a.verdict(map[string]any{
		"start_lsn": r.Recovery.StartLSN, "end_lsn": r.Recovery.EndLSN, "records": r.Recovery.Records, "wal_bytes": walBytes,
		"pages_written": r.Recovery.PagesWritten, "seconds": r.Elapsed.Seconds(),
		"digests": r.Digests, "differences_before": len(r.Before), "differences": append([]diff.Difference{}, r.After...),
		"restore": map[string]any{
			"accident": undone.Accident, "end_lsn": undone.End, "records": undone.Records, "seconds": undone.Elapsed.Seconds(),
			"digests": undone.Digests, "differences": append([]diff.Difference{}, undone.Differences...),
		},
		"lost": map[string]any{"rows": len(r.Lost.Rows), "seconds": r.Lost.Elapsed.Seconds()},
	}, func(w io.Writer) {
		fmt.Fprintf(w, "Unpacked a PostgreSQL 18 cluster that was killed with kill -9.\n")
		fmt.Fprintf(w, "Before: %s from PostgreSQL's own recovery of it.\n", units.Count(len(r.Before), "difference"))
		fmt.Fprintf(w, "Replayed %s (%s of WAL) and wrote %s in %.2f s.\n", units.Count(r.Recovery.Records, "record"),
			units.Size(walBytes), units.Count(r.Recovery.PagesWritten, "page"), r.Elapsed.Seconds())
		printDemoCheck(w, r.After, r.Digests)
		fmt.Fprintf(w, "Before the crash, transaction %d had deleted %s by accident.\n", undone.Accident.XID, units.Count(undone.Accident.Rows, "order"))
		fmt.Fprintf(w, "Restored the cluster's backup to %s, just before that, in %.2f s.\n", undone.Accident.Before, undone.Elapsed.Seconds())
		printDemoCheck(w, undone.Differences, undone.Digests)
		fmt.Fprintf(w, "The rows alone need no restore: scan --repo PATH -d postgres orders --lost-by %d\n", undone.Accident.XID)
		fmt.Fprintf(w, "Brought back all %s in %.2f s, ready for COPY. The first:\n%s\n", units.Number(len(r.Lost.Rows)), r.Lost.Elapsed.Seconds(), r.Lost.Rows[0])
		if kept != "" {
			fmt.Fprintf(w, "The recovered cluster is in %s. PostgreSQL 18 can open it, as user postgres, and so can pgahead scan and verify.\n", quote.Printable(kept))
		} else {
			fmt.Fprintln(w, "Next: 'pgahead recover' or 'pgahead restore' for a cluster of yours, or 'pgahead bench' to compare speeds.")
		}
	}, len(r.After)+len(undone.Differences))
}

func printDemoCheck(w io.Writer, differences []diff.Difference, compared int) {
	for _, d := range differences {
		fmt.Fprintln(w, d)
	}
	if len(differences) > 0 {
		fmt.Fprintf(w, "After: %s. That is a bug in pgahead; please report it.\n\n", units.Count(len(differences), "difference"))
	} else {
		fmt.Fprintf(w, "After: the same bytes as PostgreSQL's, in all %s files and counters.\n\n", units.Number(compared))
	}
}
