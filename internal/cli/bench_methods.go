package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/methods"
	"github.com/pgahead/pgahead/internal/command/bench/report"
)

func init() { registerUnder("bench", benchMethodsCommand) }

func benchMethodsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "methods",
		Short: "Compare the I/O methods of pgahead and PostgreSQL 18 or 19",
		Long: `Load 32 tables, and have concurrent scans read them and verify their checksums.

Experiments:
  scans     sync, worker and io_uring in both programs, by number of scans
  workers   the worker method in both, by number of workers
  queue     pgahead's worker method by queue size, beside its sync method
  checksum  scalar and vector checksums, in the worker and in the waiter`,
		Example: `  pgahead bench methods --html methods.html
  pgahead bench methods --experiments scans --scans 1,2,4,8,16,32 --cache cold`,
		Args: takes(),
	}
	var o methods.Options
	flags := cmd.Flags()
	flags.Var(namesValue(&o.Experiments, methods.Experiments...), "experiments", "experiments to run (default all)")
	flags.Var(namesValue(&o.Caches, disk.Cached, disk.Cold, disk.Direct), "cache", "some of cached, cold and direct (default cached,direct)")
	flags.Var(countsValue(&o.Scans, 1, methods.MaxScans), "scans", "numbers of scans; the other experiments use the largest (default 1,4,32)")
	flags.Var(countsValue(&o.Workers, 1, 32), "workers", "numbers of workers (default 1,3,8,32)")
	flags.Var(countsValue(&o.QueueSizes, 1, aio.MaxQueueSize), "queue-sizes", "sizes of the worker queue (default 16,64,512)")
	flags.Var(sizeValue(&o.Bytes, 16<<20), "size", "size of all tables together (default 1GB)")
	setBenchmark(a, cmd, &o.Options, func(ctx context.Context) (*report.Report, error) { return methods.Run(ctx, o) })
	return cmd
}
