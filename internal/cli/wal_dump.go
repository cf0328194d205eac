package cli

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/waltool"
)

func init() { registerUnder("wal", walDumpCommand) }

func walDumpCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dump PATH",
		Short: "List WAL records",
		Long: `List WAL records, one a line, with the pages that they change, the time of each
commit and the name of each restore point. With --json each line is an object.

` + walPathHelp + `

The exit status is 1 if the WAL breaks off before its end.`,
		Example: "  pgahead wal dump /srv/archive --rmgr Transaction --start 0/4E000000",
	}
	var options waltool.DumpOptions
	addFilterFlags(cmd, &options.Filter)
	cmd.Flags().VarP(countValue(&options.Limit, 1, math.MaxInt), "limit", "n", "stop after this many records")
	addTimeFlags(a, cmd, &options.Since, &options.Until)
	flags := addWALFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options.JSON = a.json
		label := "reading"
		if isTerminal(a.stdout) || isTerminal(a.stderr) || flags.options.Follow {
			label = "" // a bar would run into the records, or into a pager
		}
		return flags.run(cmd.Context(), a, args, label, func(log *waltool.Log, _ func()) error {
			return log.Dump(cmd.Context(), a.stdout, options)
		})
	}
	return cmd
}
