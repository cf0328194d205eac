package cli

import (
	"context"
	"errors"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/bench/volume"
)

func init() { register(benchCommand) }

// benchCommand is the parent of the benchmarks, each of which has a file.
func benchCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "bench",
		Short: "Measure pgahead, PostgreSQL and the disk side by side",
		Long: `Run an experiment and print its result as tables, as JSON, or as a page with
charts. Each makes its own data and servers, and touches no existing cluster.
Contenders take turns in alternating order, and figures have 95% intervals.`,
	}
}

// setBenchmark gives cmd the flags that all benchmarks have, which fill o, and
// has it print the report of measure.
func setBenchmark(a *app, cmd *cobra.Command, o *bench.Options, measure func(context.Context) (*report.Report, error)) {
	output := addReportFlags(a, cmd)
	o.Progress = a.step
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&o.PGBin, "pg-bin", nil, "`DIR` of PostgreSQL's programs; repeat to compare builds (default the newest found)")
	flags.StringVar(&o.Dir, "dir", "", "work in `DIR`, on the storage to measure (default "+bench.DefaultDir+")")
	flags.Var(countValue(&o.Runs, 1, 1000), "runs", "rounds to measure (default 3)")
	flags.BoolVar(&o.NoWarmUp, "no-warm-up", false, "do not run an uncounted round first")
	flags.Var(volumeValue(&o.Volume), "volume", "as root, make and work on a volume with `limits`: gp3, or IOPS,BANDWIDTH such as 6000,250MB")
	flags.Var(countsValue(&o.ReadAheadKB, 0, 1<<16), "read-ahead-kb", "the volume's kernel read-ahead, such as 0,128,256 (default 128)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if o.Binary, err = os.Executable(); err != nil {
			return refused(err)
		}
		return output.run(func() (*report.Report, error) { return measure(cmd.Context()) }, (*report.Report).WriteText)
	}
}

func volumeValue(to *volume.Limits) *value {
	return &value{kind: "limits", parse: func(text string) error {
		if strings.EqualFold(text, "gp3") {
			*to = volume.GP3
			return nil
		}
		iops, bandwidth, _ := strings.Cut(text, ",")
		err := errors.Join(countValue(&to.IOPS, 100, math.MaxInt32).parse(iops), bandwidthValue(&to.BytesPerSecond).parse(bandwidth))
		if err != nil || to.BytesPerSecond < 1<<20 {
			return errors.New("it must be gp3, or at least 100 IOPS and 1MB a second, written as 6000,250MB")
		}
		return nil
	}}
}
