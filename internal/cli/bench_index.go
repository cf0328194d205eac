package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench/indexbench"
	"github.com/pgahead/pgahead/internal/command/bench/report"
)

func init() { registerUnder("bench", benchIndexCommand) }

func benchIndexCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "index",
		Short: "Time index scans by pgahead and by PostgreSQL",
		Long: `Generate tables, read a tenth of each in the order of a B-tree with pgahead scan
and with PostgreSQL, forward and backward, and check that the rows are the same.
Every combination of the lists below is measured.

Tables, of ten million rows in 3.6 GB at the default scale:
  jittered   in key order, each row moved by up to four places
  reversed   the same against key order
  scattered  each key's 32 rows together, the keys in random order
  shuffled   every row in a random place; an eightieth is read

Parts:
  ranges     the whole range, in each mode
  limits     its first rows, in the first mode
  memory     pgahead's peak memory while it exports the whole table

With --dir the generated tables stay there, and later runs use them again.
The exit status is 1 if the contenders' rows differ.`,
		Example: `  pgahead bench index --html index.html
  pgahead bench index --table jittered --scale 28,280 --part memory
  sudo pgahead bench index --volume gp3 --scale 10 --mode buffered --read-ahead-kb 0,128,256`,
		Args: takes(),
	}
	var o indexbench.Options
	flags := cmd.Flags()
	flags.Var(namesValue(&o.Layouts, indexbench.Layouts...), "table", "tables to read (default all but shuffled)")
	flags.Var(countsValue(&o.Scales, 1, 10000), "scale", "sizes, in 100,000 rows (default 100)")
	flags.Var(namesValue(&o.Modes, indexbench.Modes...), "mode", "some of direct, buffered and cached (default all)")
	flags.Var(namesValue(&o.Parts, indexbench.Parts...), "part", "some of ranges, limits and memory (default all)")
	flags.Var(countsValue(&o.Limits, 1, 1<<30), "limit", "the limits to try (default 1,32,1024)")
	flags.BoolVar(&o.PrefetchOn, "prefetch-only", false, "leave out pgahead without prefetching")
	flags.BoolVar(&o.PrepareOnly, "prepare", false, "only generate the tables, in --dir")
	setBenchmark(a, cmd, &o.Options, func(ctx context.Context) (*report.Report, error) { return indexbench.Run(ctx, o) })
	return cmd
}
