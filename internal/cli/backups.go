package cli

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/backups"
	"github.com/pgahead/pgahead/internal/command/restore"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
)

func init() { register(backupsCommand) }

func backupsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backups --repo PATH|s3://BUCKET/PREFIX",
		Short: "List a repository's backups, and the moments that can be recovered to",
		Long: `List a repository's backups and timelines, and the spans of time that can be
recovered to. This goes by the listings. To prove a restore, use restore --check.`,
		Example: `  pgahead backups --repo /var/lib/pgbackrest
  pgahead backups --repo /backups/base --archive /backups/wal`,
		Args: takes(),
	}
	from := addRepoFlags(cmd)
	folder := cmd.Flags().String("archive", "", "the `DIR` with the WAL, where the repository has none")
	flags := addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		engine, err := flags.engine(a)
		if err != nil {
			return err
		}
		defer engine.Close()
		opened, err := from.open(cmd.Context(), a, engine, flags.memory)
		if err != nil {
			return refused(restore.Classify(err))
		}
		listing, err := backups.List(cmd.Context(), engine, opened, *folder)
		if err != nil {
			return refused(restore.Classify(err))
		}
		return a.result(listing, func(w io.Writer) { printBackups(w, listing) })
	}
	return cmd
}

func moment(t time.Time) string {
	if t.IsZero() {
		return "unknown"
	}
	return t.UTC().Format(time.DateTime + "-07")
}

func printBackups(w io.Writer, l backups.Listing) {
	if len(l.Backups) == 0 {
		fmt.Fprintln(w, "The repository holds no finished backup.")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Backup\tType\tEnded\tTimeline\tWAL\tSize")
	for _, b := range l.Backups {
		size := "unknown"
		if b.Bytes > 0 {
			size = units.Size(b.Bytes)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s to %s\t%s\n", quote.Printable(b.Label), b.Type, moment(cmp.Or(b.Ended, b.Began)), b.Timeline, b.Start, b.End, size)
	}
	table.Flush()
	for _, b := range l.Backups {
		if b.Problem != "" {
			fmt.Fprintf(w, "%s cannot be restored: %s\n", quote.Printable(b.Label), quote.Printable(b.Problem))
		}
	}
	fmt.Fprintln(w)
	for _, t := range l.Timelines {
		if t.Parent != 0 {
			fmt.Fprintf(w, "Timeline %d parts from timeline %d at %s.\n", t.Timeline, t.Parent, t.Start)
		}
	}
	for _, s := range l.Spans {
		to := "a moment with no later commit"
		if !s.To.IsZero() {
			to = commitTime(s.To)
		}
		fmt.Fprintf(w, "Timeline %d can be recovered from %s (%s) to %s (%s).\n", s.Timeline, moment(s.From), s.Start, to, s.End)
	}
	if l.WALProblem != "" {
		fmt.Fprintf(w, "What can be recovered is unknown: %s.\n", quote.Printable(l.WALProblem))
	} else if len(l.Spans) == 0 {
		fmt.Fprintln(w, "No archived WAL follows any backup, so only a backup that carries its own can be restored. --archive names a folder of WAL.")
	}
}
