package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/sys/units"
)

func init() { registerUnder("wal", walVerifyCommand) }

func walVerifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify PATH",
		Short: "Check that WAL can be replayed",
		Long: `Check every record's CRC and the chain of records across segments and timelines,
and name each gap and damaged file. Without --timeline, every timeline is checked.

` + walPathHelp + `

The exit status is 0 if all is sound and 1 if there are problems.`,
		Example: "  pgahead wal verify /srv/archive",
	}
	flags := addWALFlags(cmd)
	cmd.Flag("timeline").Usage = "check only this timeline and its ancestors (default all)"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return flags.run(cmd.Context(), a, args, "checking", func(log *waltool.Log, finish func()) error {
			verdict, err := log.Verify(cmd.Context())
			if finish(); err != nil {
				return err
			}
			return a.verdict(verdict, func(w io.Writer) { printWALVerdict(w, verdict) }, len(verdict.Problems))
		})
	}
	return cmd
}

func printWALVerdict(w io.Writer, v waltool.Verdict) {
	for _, s := range v.Stretches {
		timelines := strings.ReplaceAll(strings.Trim(fmt.Sprint(s.Timelines), "[]"), " ", " then ")
		fmt.Fprintf(w, "%s to %s on timeline %s: %s", s.Start, s.End, timelines, units.Count(s.Records, "record"))
		if !s.FirstCommit.IsZero() {
			fmt.Fprintf(w, ", commits from %s to %s", commitTime(s.FirstCommit), commitTime(s.LastCommit))
		}
		fmt.Fprintln(w)
	}
	for _, p := range v.Problems {
		fmt.Fprintf(w, "%s: %s: %s\n", p.Kind, p.File, p.Reason)
	}
	verdict := "no problems."
	if n := len(v.Problems); n > 0 {
		verdict = units.Count(n, "problem") + ". Replace those files with good copies, or take a new base backup."
	}
	fmt.Fprintf(w, "Checked %s (%s) of PostgreSQL %d: %s\n", units.Count(v.Records, "record"), units.Size(v.Bytes), v.Version, verdict)
}
