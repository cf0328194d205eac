package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/cli/metrics"
	"github.com/pgahead/pgahead/internal/command/prefetch"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/wal"
)

func init() { register(prefetchCommand) }

func prefetchCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prefetch -D DIR [--dsn DSN]",
		Short: "Read ahead for a running server that is replaying WAL",
		Long: `Run beside a stock server in crash, archive or standby recovery, and load the
coming WAL and the data pages that replay will read into the page cache, in sorted
and combined reads. Nothing is written.

It may be started before the server, outlives restarts, and exits when the server
ends recovery. --memory bounds how much is cached ahead of replay. Set the server's
recovery_prefetch to off.`,
		Example: "  pgahead prefetch -D /var/lib/postgresql/18/main --memory 2GB",
		Args:    takes(),
	}
	var opt prefetch.Options
	where := addDirFlags(cmd)
	cmd.Flags().StringVar(&opt.DSN, "dsn", "", "ask the server for its exact position through this connection `DSN`")
	cmd.Flags().StringVar(&opt.Archive, "archive", "", "also read WAL from this `DIR`, before the server restores it")
	listen, flags := addMetricsFlag(cmd), addIOFlags(cmd)
	flags.cacheOnly = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if flags.config.Direct == aio.DirectOn {
			return refused(errors.New("prefetch fills the page cache, so it cannot work with --direct on"))
		}
		flags.config.Direct = aio.DirectOff
		if opt.Dir, opt.ConfigFile, err = where.open(); err != nil {
			return err
		}
		if err := checkOwn(cmd.Context(), opt.Dir); err != nil {
			return err
		}
		if opt.Engine, err = flags.engine(a); err != nil {
			return err
		}
		defer opt.Engine.Close()
		server, err := listen.listen(a)
		if err != nil {
			return err
		}
		defer server.Close()
		opt.Memory, opt.Warn = flags.memory, a.warn
		opt.Status = func(s prefetch.Status) {
			server.Set(metrics.State{Position: s.ReadLSN, Replayed: s.ReplayLSN, LastCommit: s.LastCommit, Waiting: s.Waiting, Errors: s.Errors, IO: opt.Engine.Stats()})
		}
		s, err := prefetch.Run(cmd.Context(), opt)
		if err != nil {
			return refused(err)
		}
		return a.reportPrefetch(s, opt.Engine)
	}
	return cmd
}

func (a *app) reportPrefetch(s prefetch.Status, engine *aio.Engine) error {
	return a.result(struct {
		Promoted bool      `json:"promoted"`
		EndLSN   wal.LSN   `json:"end_lsn"`
		WALBytes int64     `json:"wal_bytes"`
		Loaded   int64     `json:"pages_loaded"`
		Skipped  int64     `json:"pages_skipped"`
		Errors   int64     `json:"errors"`
		IO       ioSummary `json:"io"`
	}{s.Promoted, s.ReadLSN, s.WALBytes, s.Pages, s.Skipped, s.Errors, summarizeIO(engine)}, func(w io.Writer) {
		fmt.Fprintf(w, "Read %s of WAL ahead and loaded %s; the WAL supplied %s more.\n", units.Size(s.WALBytes), units.Count(s.Pages, "page"), units.Number(s.Skipped))
		if s.Promoted {
			fmt.Fprintln(w, "The server is not in recovery, so there is nothing more to do.")
		}
	})
}
