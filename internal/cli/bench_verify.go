package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/bench/report"
	"github.com/pgahead/pgahead/internal/bench/verifybench"
)

func init() { registerUnder("bench", benchVerifyCommand) }

func benchVerifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Time pgahead verify and pg_checksums",
		Long: `Generate a cluster with one large table, and time pgahead verify and
pg_checksums --check on it, cached and cold. If fio is installed, its figure for
the device stands beside them.

With --dir the generated cluster stays there, and later runs use it again.`,
		Example: `  pgahead bench verify
  pgahead bench verify --scale 64,640 --cache cold`,
		Args: cobra.NoArgs,
	}
	var o verifybench.Options
	flags := cmd.Flags()
	flags.Var(listValue(&o.Scales, func(to *int) *value { return countValue(to, 1, 100000) }), "scale", "sizes of the table, in units of 16MB (default 240)")
	flags.Var(namesValue(&o.Caches, verifybench.Cached, verifybench.Cold), "cache", "cached, cold or both (default both)")
	flags.BoolVar(&o.PrepareOnly, "prepare", false, "only generate the clusters, in --dir")
	common := addBenchFlags(a, cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		o.Options = common.Options
		if o.Binary, err = os.Executable(); err != nil {
			return refused(err)
		}
		return common.run(func() (*report.Report, error) { return verifybench.Run(cmd.Context(), o) })
	}
	return cmd
}
