package cli

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/internal/command/tune"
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
		Args: takes(),
	}
	o := tune.Options{Duration: tune.DefaultDuration, Progress: a.step}
	var asConf bool
	cmd.Flags().SortFlags = false
	where, output := addDirFlags(cmd), addReportFlags(a, cmd)
	cmd.Flags().StringVar(&o.PGBin, "pg-bin", "", "`DIR` of the server's programs (default those that last served the directory)")
	cmd.Flags().Var(durationValue(&o.Duration), "duration", "how long to measure, 1s to 1h")
	cmd.Flags().BoolVar(&asConf, "conf", false, "print only lines for postgresql.conf, with the reasons as comments")
	o.Running = func() { a.warnOfLoad(cmd.Context(), o.Duration) }
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if asConf && a.json {
			return refused(errors.New("--conf and --json both say what to print; give one of them"))
		}
		if o.Dir, o.ConfigFile, err = where.open(); err != nil {
			return err
		}
		var result *tune.Result
		text := func(_ *report.Report, w io.Writer) error {
			if asConf {
				return result.WriteConf(w)
			}
			return result.WriteText(w)
		}
		return output.run(func() (_ *report.Report, err error) {
			if result, err = tune.Run(cmd.Context(), o); err != nil {
				return nil, err
			}
			return result.Report(), nil
		}, text)
	}
	return cmd
}

// warnOfLoad says what a running server is in for.
func (a *app) warnOfLoad(ctx context.Context, duration time.Duration) {
	a.warnf("a server is running on this directory, and its volume will be fully loaded for %v; the server will slow down, and its own I/O will lower the figures", duration)
	if !isTerminal(a.stderr) {
		return
	}
	a.notef("starting in %v; press Ctrl-C to stop", runningGrace)
	select {
	case <-time.After(runningGrace):
	case <-ctx.Done():
	}
}
