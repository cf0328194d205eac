package cli

import (
	"context"
	"encoding/csv"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/recoverybench"
	"github.com/pgahead/pgahead/internal/command/bench/report"
)

func init() { registerUnder("bench", benchRecoveryCommand) }

func benchRecoveryCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recovery",
		Short: "Time recovery by pgahead and by PostgreSQL",
		Long: `Generate a crashed or archived cluster, have each contender recover a copy of it
until the server accepts writes, and check that they all leave the same bytes.
Every combination of the lists below is measured.

Workloads at their default scale, the first four with pgbench's tables:
  bulk     load scale 100, kill -9
  oltp     scale 100, checkpoint, 600,000 TPC-B transactions, kill -9
  updates  scale 20, checkpoint, 60,000 updates, kill -9
  archive  scale 32, base backup, 12 rounds of 128,000 updates and a checkpoint
  shop     scale 100, base backup, 6 rounds of 160,000 sales and a checkpoint
  standby  the same WAL on an idle primary; timed until a stopped standby has caught up

Contenders:
  pgahead   pgahead recover, with --stream for a standby, then the tuned server
  in-place  the same with --archive in place of restore_command
  tuned     the server, with the settings that recover fastest
  default   the server as initdb configures it
  prefetch  that server with pgahead prefetch in place of its own prefetcher

With --dir the generated cluster stays there, and later runs use it again.
The exit status is 1 if the contenders' results differ.`,
		Example: `  pgahead bench recovery --workload bulk,oltp --html recovery.html
  pgahead bench recovery --contenders pgahead --flag io-combine-limit=16,32,64,128
  pgahead bench recovery --contenders default --pg-bin base/bin --pg-bin patched/bin
  sudo pgahead bench recovery --volume gp3 --read-ahead-kb 0,128,256`,
		Args: takes(),
	}
	var o recoverybench.Options
	flags := cmd.Flags()
	flags.Var(namesValue(&o.Workloads, recoverybench.Workloads...), "workload", "workloads to run (default bulk)")
	flags.Var(countsValue(&o.Scales, 1, 20000), "scale", "pgbench scales, such as 25,100,300; transactions grow with the scale")
	flags.Var(namesValue(&o.Caches, disk.Cold, disk.Cached), "cache", "cold, cached or both (default cold)")
	flags.Var(namesValue(&o.Kinds, recoverybench.Kinds...), "contenders", "contenders to run (default all but prefetch)")
	flags.Var(sweepValue(&o.Settings), "set", "try a server setting at each value; may be repeated")
	flags.Var(sweepValue(&o.Flags), "flag", "try a flag of pgahead recover at each value; may be repeated")
	flags.Var(listValue(&o.Chunks, combineValue), "chunk", "read sizes for the prefetch contender (default 128kB,512kB)")
	flags.Var(choiceValue(&o.WALCompression, []string{"off", "pglz", "lz4", "zstd"}, "", "pglz", "lz4", "zstd"),
		"wal-compression", "compress page images by this `method`: pglz, lz4 or zstd")
	flags.BoolVar(&o.FiveIndexes, "five-indexes", false, "give the large table five indexes in place of one")
	flags.BoolVar(&o.NoFullPageWrites, "no-full-page-writes", false, "generate with full_page_writes off")
	flags.Var(countValue(&o.Repeat, 1, 1000), "repeat", "make the workload's changes this many times, for more WAL")
	flags.Var(durationValue(&o.RestoreDelay), "restore-delay", "make each restore_command take this much longer, such as 200ms")
	flags.BoolVar(&o.PrepareOnly, "prepare", false, "only generate the clusters, in --dir")
	setBenchmark(a, cmd, &o.Options, func(ctx context.Context) (*report.Report, error) { return recoverybench.Run(ctx, o) })
	return cmd
}

// sweepValue takes NAME=A,B,C. A value that holds a comma goes in double quotes.
func sweepValue(to *[]recoverybench.Sweep) *value {
	return &value{kind: "NAME=A,B", parse: func(text string) error {
		name, list, _ := strings.Cut(strings.TrimLeft(text, "-"), "=")
		values, err := csv.NewReader(strings.NewReader(list)).Read()
		if err != nil || name == "" {
			return errors.New("it must be a name, an equals sign, and values separated by commas")
		}
		*to = append(*to, recoverybench.Sweep{Name: name, Values: values})
		return nil
	}}
}
