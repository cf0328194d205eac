package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/bench"
	"github.com/pgahead/pgahead/internal/bench/report"
	"github.com/pgahead/pgahead/internal/bench/volume"
)

func init() { register(benchCommand) }

// benchCommand is the parent of the benchmarks. Each has a file like this:
//
//	func init() { registerUnder("bench", benchNameCommand) }
//
//	flags := addBenchFlags(a, cmd)
//	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
//		return flags.run(func() (*report.Report, error) { return name.Run(cmd.Context(), flags.Options) })
//	}
func benchCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "bench",
		Short: "Measure pgahead, PostgreSQL and the disk side by side",
		Long: `Run an experiment and print its result as tables, as JSON, or as a page with
charts. Each makes its own data and servers, and touches no existing cluster.
Contenders take turns in alternating order, and figures have 95% intervals.`,
	}
}

// benchFlags are the flags of every benchmark.
type benchFlags struct {
	bench.Options
	*reportFlags
}

func addBenchFlags(a *app, cmd *cobra.Command) *benchFlags {
	f := &benchFlags{reportFlags: addReportFlags(a, cmd)}
	f.Progress = func(step string) { a.notef("%s", printable(step)) }
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.PGBin, "pg-bin", nil, "`DIR` of PostgreSQL's programs; repeat to compare builds (default the newest found)")
	flags.StringVar(&f.Dir, "dir", "", "work in `DIR`, on the storage to measure (default "+bench.DefaultDir+")")
	flags.Var(countValue(&f.Runs, 1, 1000), "runs", "rounds to measure (default 3)")
	flags.BoolVar(&f.NoWarmUp, "no-warm-up", false, "do not run an uncounted round first")
	flags.Var(volumeValue(&f.Volume), "volume", "as root, make and work on a volume with `limits`: gp3, or IOPS,BANDWIDTH such as 6000,250MB")
	flags.Var(listValue(&f.ReadAheadKB, func(to *int) *value { return countValue(to, 0, 1<<16) }),
		"read-ahead-kb", "the volume's kernel read-ahead, such as 0,128,256 (default 128)")
	return f
}

// listValue takes values that are separated by commas, or given by repeating
// the flag, each as one takes it.
func listValue[T any](to *[]T, one func(*T) *value) *value {
	given := false
	return &value{kind: "list", parse: func(text string) error {
		if !given {
			given, *to = true, nil
		}
		for item := range strings.SplitSeq(text, ",") {
			var v T
			if err := one(&v).parse(strings.TrimSpace(item)); err != nil {
				return err
			}
			*to = append(*to, v)
		}
		return nil
	}}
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

// reportFlags say where a report goes.
type reportFlags struct {
	app  *app
	html string
}

func addReportFlags(a *app, cmd *cobra.Command) *reportFlags {
	f := &reportFlags{app: a}
	cmd.Flags().StringVar(&f.html, "html", "", "also write the result to `FILE` as a page with charts")
	return f
}

// run makes sure that the page can be written, measures, and prints the report.
// A report that comes with an error is printed too.
func (f *reportFlags) run(measure func() (*report.Report, error)) error {
	if err := checkWritable(f.html); err != nil {
		return refused(fmt.Errorf("%w; name a file that you can write with --html", err))
	}
	r, err := measure()
	if errors.As(err, new(bench.Refusal)) {
		err = refused(err)
	}
	if r == nil {
		return err
	}
	r.Command = commandLine(os.Args[1:])
	// The buffered writer keeps any error for result to return.
	printed := f.app.result(r, func(w io.Writer) { _ = r.WriteText(w) })
	return cmp.Or(f.writeHTML(r), printed, err)
}

// checkWritable tries a file, if one is named, and leaves it as it was.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	_, absent := os.Lstat(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	if absent != nil {
		err = os.Remove(path)
	}
	return errors.Join(err, file.Close())
}

func (f *reportFlags) writeHTML(r *report.Report) error {
	if f.html == "" {
		return nil
	}
	file, err := os.Create(f.html)
	if err != nil {
		return err
	}
	return errors.Join(r.WriteHTML(file), file.Close())
}

func commandLine(args []string) string {
	bare := regexp.MustCompile(`^[\w./,=:+-]+$`)
	line := "pgahead"
	for _, arg := range args {
		if !bare.MatchString(arg) {
			arg = strconv.Quote(arg)
		}
		line += " " + arg
	}
	return line
}
