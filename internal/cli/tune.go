package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/bench"
	"github.com/pgahead/pgahead/internal/bench/report"
	"github.com/pgahead/pgahead/internal/tune"
)

func init() { register(tuneCommand) }

// runningGrace is the time that somebody at a terminal gets to heed the warning about a running server.
const runningGrace = 5 * time.Second

func tuneCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tune -D DIR",
		Short: "Measure a data directory's volume and recommend I/O settings",
		Long: `Measure the volume under a data directory with a scratch file, and recommend the
server's I/O settings and the kernel's read-ahead, each with its reason. Only
what that server's version and build accept is offered. Nothing is changed.

The volume is fully loaded meanwhile, which a running server will feel.`,
		Example: `  pgahead tune -D /var/lib/postgresql/18/main
  pgahead tune -D "$PGDATA" --conf > io.conf`,
		Args: cobra.NoArgs,
	}
	o := tune.Options{Progress: func(step string) { a.notef("%s", printable(step)) }}
	var asConf bool
	where, output := addDirFlags(cmd), addReportFlags(a, cmd)
	cmd.Flags().StringVar(&o.PGBin, "pg-bin", "", "`DIR` of the server's programs (default those that last served the directory)")
	cmd.Flags().DurationVar(&o.Duration, "duration", tune.DefaultDuration, "how long to measure")
	cmd.Flags().BoolVar(&asConf, "conf", false, "print only lines for postgresql.conf, with the reasons as comments")
	o.Running = func() {
		a.warnf("a server is running on this directory, and its volume will be fully loaded for %v; the server will slow down, and its own I/O will lower the figures", o.Duration)
		if isTerminal(a.stderr) {
			a.notef("starting in %v; press Ctrl-C to stop", runningGrace)
			select {
			case <-time.After(runningGrace):
			case <-cmd.Context().Done():
			}
		}
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if asConf && a.json {
			return refused(errors.New("--conf and --json both say what to print; give one of them"))
		}
		if o.Dir, o.ConfigFile, err = where.open(); err != nil {
			return err
		}
		if asConf {
			return tuneAsConf(cmd, o, output)
		}
		return output.run(func() (*report.Report, error) {
			result, err := tune.Run(cmd.Context(), o)
			if err != nil {
				return nil, err
			}
			return result.Report(), nil
		})
	}
	return cmd
}

func tuneAsConf(cmd *cobra.Command, o tune.Options, output *reportFlags) error {
	if err := checkWritable(output.html); err != nil {
		return refused(fmt.Errorf("%w; name a file that you can write with --html", err))
	}
	result, err := tune.Run(cmd.Context(), o)
	if errors.As(err, new(bench.Refusal)) {
		return refused(err)
	} else if err != nil {
		return err
	}
	r := result.Report()
	r.Command = commandLine(os.Args[1:])
	return cmp.Or(result.WriteConf(output.app.stdout), output.writeHTML(r))
}
