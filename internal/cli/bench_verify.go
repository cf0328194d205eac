package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/bench/verifybench"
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
		Args: takes(),
	}
	var o verifybench.Options
	flags := cmd.Flags()
	flags.Var(countsValue(&o.Scales, 1, 100000), "scale", "sizes of the table, in units of 16MB (default 240)")
	flags.Var(namesValue(&o.Caches, disk.Cached, disk.Cold), "cache", "cached, cold or both (default both)")
	flags.BoolVar(&o.PrepareOnly, "prepare", false, "only generate the clusters, in --dir")
	setBenchmark(a, cmd, &o.Options, func(ctx context.Context) (*report.Report, error) { return verifybench.Run(ctx, o) })
	return cmd
}
