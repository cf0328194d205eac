package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/sys/units"
)

func init() { registerUnder("wal", walStatsCommand) }

func walStatsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stats PATH",
		Short: "Break WAL down by record type and by relation",
		Long: `Break WAL down by record type and by relation, and show the share that replay in
page order would skip because a later record replaces the whole page.

` + walPathHelp + `

The exit status is 1 if the WAL breaks off before its end.`,
		Example: "  pgahead wal stats /var/lib/postgresql/18/main --top 5",
	}
	var filter waltool.Filter
	top := 20
	cmd.Flags().Var(countValue(&top, 0, math.MaxInt), "top", "relations to show (default 20; --json lists all)")
	addFilterFlags(cmd, &filter)
	flags := addWALFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Each CPU reads for itself, and works fastest on what its own cache holds.
		flags.whenCached = aio.Config{CombineLimit: 128 << 10, Concurrency: 2}
		return flags.run(cmd.Context(), a, args, "reading", func(log *waltool.Log, finish func()) error {
			stats, err := log.Stats(cmd.Context(), filter)
			finish()
			if err != nil && !waltool.IsDamage(err) {
				return err
			}
			return cmp.Or(a.result(stats, func(w io.Writer) { printWALStats(w, stats, top) }), err)
		})
	}
	return cmd
}

func printWALStats(w io.Writer, s waltool.Stats, top int) {
	const layout = "%-36s %14s %10s %7s %10s"
	percent := func(part, whole int64) string { return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1))) }
	row := func(name string, t waltool.Tally) string {
		return fmt.Sprintf(layout, name, units.Number(t.Records), units.Size(t.Bytes), percent(t.Bytes, s.Bytes), units.Size(t.ImageBytes))
	}
	fmt.Fprintf(w, layout+"\n", "Type", "Records", "Size", "Share", "Images")
	for _, t := range s.Types {
		fmt.Fprintln(w, row(t.Rmgr+"/"+t.Type, t.Tally))
	}
	fmt.Fprintf(w, "%s\n\n"+layout+" %8s\n", row("Total", s.Tally), "Relation", "Records", "Size", "Share", "Images", "Skipped")
	for _, r := range s.Relations[:min(top, len(s.Relations))] {
		fmt.Fprintf(w, "%s %8s\n", row(r.Relation, r.Tally), percent(r.SkippedBytes, r.Bytes))
	}
	if more := len(s.Relations) - top; more > 0 {
		fmt.Fprintf(w, "and %s more\n", units.Number(more))
	}
	fmt.Fprintf(w, "\nFrom %s to %s: %s to %s.\n", s.Start, s.End, units.Count(s.References, "reference"), units.Count(s.Pages, "page"))
	fmt.Fprintf(w, "Replay in page order would skip %s of the bytes and %s of the references.\n",
		percent(s.SkippedBytes, s.Bytes), percent(s.SkippedReferences, s.References))
}
