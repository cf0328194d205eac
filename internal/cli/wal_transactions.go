package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/transactions"
	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

func init() { registerUnder("wal", walTransactionsCommand) }

type transactionFlags struct {
	query  transactions.Query
	wal    *walFlags
	dir    *dirFlags
	backup backupFlags
}

func walTransactionsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "transactions (--repo PATH | PATH [-D DIR])",
		Short: "List what each transaction did to which table",
		Long: `List committed transactions, one a line, with the rows that each inserted, updated
and deleted in each table, and the tables that it truncated or dropped. It ends with
the command that gets lost rows back. With --json each line is an object.

Names come from a backup in the repository. With PATH, which is a pg_wal, a data
directory or an archive, they come from -D, where a server may be running.
Nothing is changed.

The exit status is 1 if the WAL breaks off before its end.`,
		Example: "  pgahead wal transactions --repo /backups --since 12:00 --table orders --min-rows 1000",
	}
	f, flags := new(transactionFlags), cmd.Flags()
	q := &f.query
	addTimeFlags(a, cmd, &q.Since, &q.Until)
	flags.Var(&value{kind: "NAME", parse: func(text string) (err error) {
		q.Table, err = transactions.ParseTableName(text)
		return err
	}}, "table", "only transactions that changed this table or its partitions")
	flags.StringVarP(&q.Database, "database", "d", "", "only transactions that changed tables of the database with this `NAME`")
	flags.StringVar(&q.Database, "dbname", "", "") // as scan and restore spell it
	cmd.Flag("dbname").Hidden = true
	flags.Var(countValue(&q.MinRows, 0, math.MaxInt), "min-rows", "only transactions that changed so many rows, or truncated or dropped")
	flags.StringVar(&f.backup.label, "backup", "", "start from the backup with this `LABEL` (default the newest before --since)")
	addSourceFlags(cmd, &f.backup.replay)
	flags.Var(lsnValue(&f.backup.replay.AcceptEnd), "accept-end", "take this `LSN` for the end of a repository's WAL")
	f.dir, f.wal = addDirFlags(cmd), addWALFlags(cmd)
	f.backup.repoFlags = f.wal.repo
	cmd.Flag("pgdata").Usage = "take names from this data `DIR` (default the one that holds PATH)"
	cmd.Flag("start").Usage = "begin with the first commit at or after this position"
	cmd.Flag("follow").Hidden = true
	checkFirst(cmd, func() error { return f.check(cmd) })
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := outlivingTheTerminal(cmd.Context())
		defer stop()
		out := &transactionPrinter{app: a, out: bufio.NewWriter(a.stdout)}
		q.Emit, q.Warn = out.print, a.warn
		// These bound the commits. The reading goes beyond them, for whole transactions and for names.
		o := &f.wal.options
		q.Start, q.End, o.Start, o.End = o.Start, o.End, 0, 0
		list := f.fromPath
		if f.backup.given() {
			list = f.fromRepository
		}
		cmd.SetContext(ctx)
		summary, err := list(a, cmd, args)
		if err == nil {
			out.conclude(summary, f.sourceWords(args))
			if summary.Listed == 0 && f.backup.given() && q.Until.IsZero() && q.End == 0 {
				a.notef("a later commit may not be archived yet: run select pg_switch_wal() on the server, and try again")
			}
		}
		return transactionsStatus(ctx, cmp.Or(err, out.out.Flush()), summary)
	}
	return cmd
}

func (f *transactionFlags) check(cmd *cobra.Command) error {
	if f.wal.options.Follow {
		return errors.New("--follow is for wal dump, stats and verify")
	}
	if o := &f.wal.options; o.End != 0 && o.End <= o.Start {
		return fmt.Errorf("the end %s does not come after the start %s", o.End, o.Start)
	}
	for _, name := range []string{"backup", "archive", "restore-command", "fetches", "accept-end"} {
		if cmd.Flags().Changed(name) && !f.backup.given() {
			return fmt.Errorf("--%s needs --repo", name)
		}
	}
	if f.backup.given() && (f.dir.pgdata != "" || f.dir.configFile != "") {
		return errors.New("names come from either -D or a repository, not both")
	}
	return nil
}

func transactionsStatus(ctx context.Context, err error, s transactions.Summary) error {
	switch kind := failure.KindOf(err); {
	case ctx.Err() != nil && err != nil:
		return failed(context.Cause(ctx))
	case waltool.IsDamage(err) || kind == failure.DamagedWAL || kind == failure.EndInDoubt:
		return withStatus(statusFound, err)
	case kind == failure.Usage || s.End == 0 && kind != failure.Unreachable:
		return refused(err)
	}
	return failed(err)
}

// progressLabel is "" where a bar would run into the list.
func (a *app) progressLabel() string {
	if isTerminal(a.stdout) {
		return ""
	}
	return "reading"
}

func (f *transactionFlags) fromRepository(a *app, cmd *cobra.Command, _ []string) (transactions.Summary, error) {
	if timeline := f.wal.options.Timeline; timeline != 0 {
		f.backup.replay.Timeline = fmt.Sprint(timeline)
	}
	source, err := f.backup.open(a, cmd, f.wal.io, "reading")
	if err != nil {
		return transactions.Summary{}, err
	}
	defer source.close()
	if a.progressLabel() == "" {
		source.bar.finish()
		source.Progress = nil
	}
	return transactions.FromRepository(cmd.Context(), source.Options, f.query)
}

func (f *transactionFlags) fromPath(a *app, cmd *cobra.Command, args []string) (s transactions.Summary, err error) {
	var dir *datadir.Dir
	if f.dir.pgdata == "" && f.dir.configFile == "" {
		f.dir.pgdata = dataDirectoryOf(args[0])
	}
	if f.dir.pgdata != "" || f.dir.configFile != "" {
		if dir, _, err = f.dir.open(); err != nil {
			return s, err
		}
	}
	engine, err := aio.New(aio.Config{Method: aio.Sync}) // for a few pages of pg_xact
	if err != nil {
		return s, err
	}
	defer engine.Close()
	err = f.wal.run(cmd.Context(), a, args, a.progressLabel(), func(log *waltool.Log, _ func()) (err error) {
		s, err = transactions.FromPath(cmd.Context(), engine, log, dir, f.query)
		return err
	})
	if dir == nil && (s.Unnamed > 0 || failure.KindOf(err) == failure.Usage) {
		a.notef("for the names of tables, add -D with the cluster's data directory, or use --repo")
	}
	return s, err
}

// dataDirectoryOf returns the data directory that path is, or is the pg_wal of, or else "".
func dataDirectoryOf(path string) string {
	if abs, _ := filepath.Abs(path); filepath.Base(abs) == "pg_wal" {
		path = filepath.Dir(abs)
	}
	if _, err := os.Stat(filepath.Join(path, control.Path)); err != nil {
		return ""
	}
	return path
}
