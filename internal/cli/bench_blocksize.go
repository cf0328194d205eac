package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench/blocksize"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
)

func init() { registerUnder("bench", benchBlocksizeCommand) }

func benchBlocksizeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "blocksize",
		Short: "Measure read throughput by read size, order and queue depth",
		Long: `Read a scratch file with one plain read at a time, for each size, order and state
of the cache. Then read it directly at each queue depth. It needs no PostgreSQL,
and the full experiment takes about two minutes.`,
		Example: `  pgahead bench blocksize --html blocksize.html
  pgahead bench blocksize --cache direct --order random --sizes 8kB --depths 1,32`,
		Args: takes(),
	}
	var o blocksize.Options
	size := func(to *int64) *value { return sizeValue(to, 4<<10) }
	flags := cmd.Flags()
	flags.Var(listValue(&o.Sizes, size), "sizes", "read sizes (default 4kB,8kB,...,8MB)")
	flags.Var(namesValue(&o.Caches, disk.Cached, disk.Cold, disk.Direct), "cache", "some of cached, cold and direct (default all)")
	flags.Var(namesValue(&o.Orders, disk.Forward, disk.Backward, disk.Random), "order", "some of forward, backward and random (default all)")
	flags.Var(countsValue(&o.Depths, 1, 1000), "depths", "queue depths for direct reads (default 1,2,...,64)")
	flags.Var(listValue(&o.DepthSizes, size), "depth-sizes", "read sizes at each queue depth (default 8kB,128kB)")
	flags.Var(sizeValue(&o.FileBytes, disk.LargestRead), "size", "size of the file (default 1GB)")
	flags.Var(durationValue(&o.Duration), "duration", "length of one trial (default 200ms)")
	flags.BoolVar(&o.HugePages, "huge-pages", false, "read into huge pages, as pgahead itself does")
	flags.BoolVar(&o.Fio, "fio", false, "have fio repeat each direct trial, and show its figure too")
	setBenchmark(a, cmd, &o.Options, func(ctx context.Context) (*report.Report, error) { return blocksize.Run(ctx, o) })
	cmd.Flag("pg-bin").Hidden = true // accepted as by every benchmark, and of no use here
	return cmd
}
