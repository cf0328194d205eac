package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/scan"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/sys/units"
)

func init() { register(scanCommand) }

// scanFlags are the flags of scan that are not those of every command.
type scanFlags struct {
	request             scan.Request
	from, to            string
	limit               int64
	list, explain, skip bool
}

func scanCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scan (-D DIR | --repo PATH) -d DATABASE TABLE",
		Short: "Export a table from a stopped cluster or a backup, with no server",
		Long: `Print a table of a stopped or recovered cluster as COPY would, with times in UTC.
No server is needed, and nothing is written to the directory.

With --repo the table comes out of a backup repository, as of any target. Only it
and the catalogs are replayed, in $TMPDIR. --lost-by prints just the rows that one
transaction deleted, truncated or dropped, and with --lost updated those it overwrote.

TABLE and the names in --columns are read as SQL reads them: public.t or
'"Odd schema"."T"'. With --index the rows come in a B-tree's order, and --from
and --to are inclusive bounds on its first column.

Damage stops the scan with status 3. With --skip-damaged it goes on, and the
status is 1 if anything was left out. So it is for a --list that may be incomplete.`,
		Example: `  pgahead scan -D data --list
  pgahead scan -D data -d shop orders --format csv --header > orders.csv
  pgahead scan -D data -d shop orders --index orders_pkey --from 1000 --to 2000
  pgahead scan --repo /backups -d shop orders --target-time '2026-03-01 12:00+00'
  pgahead scan --repo /backups -d shop orders --lost-by 4667 > lost.tsv`,
	}
	where, f := addDirFlags(cmd), addScanFlags(cmd)
	cmd.PreRunE = f.complete
	from, resources := addScanSourceFlags(cmd, f), addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		start, ctx := time.Now(), cmd.Context()
		if a.json && !f.list && !f.explain && !f.request.Count {
			return refused(errors.New("rows have no JSON form: use --format text or csv, or --json with --count, --explain or --list"))
		}
		if from.given() {
			return a.scanRepository(cmd, f, from, resources, start)
		}
		dir, _, err := where.open()
		if err != nil {
			return err
		}
		engine, err := resources.engine(a)
		if err != nil {
			return err
		}
		defer engine.Close()
		cluster, err := scan.Open(ctx, dir, scan.Options{Engine: engine, Memory: resources.memory, Jobs: resources.jobs, Warn: a.warnf})
		if err != nil {
			return refusedUnlessStopped(ctx, err)
		}
		defer cluster.Close()
		if f.list {
			return a.list(ctx, cluster, f)
		}
		return a.export(ctx, cluster, engine, f, start)
	}
	return cmd
}

func (a *app) list(ctx context.Context, cluster *scan.Cluster, f *scanFlags) error {
	databases, err := cluster.List(ctx, f.request.Database)
	if err != nil {
		return refusedUnlessStopped(ctx, err)
	}
	return a.reportList(databases, cluster.Damage())
}

func addScanFlags(cmd *cobra.Command) *scanFlags {
	f := new(scanFlags)
	r, flags := &f.request, cmd.Flags()
	flags.StringVarP(&r.Database, "dbname", "d", "", "the `DATABASE` that the table is in")
	flags.BoolVar(&f.list, "list", false, "list databases, tables and indexes with their sizes")
	flags.StringVar(&r.Index, "index", "", "follow the B-tree with this `NAME`")
	flags.StringVar(&f.from, "from", "", "the least `VALUE` of the index's first column, also with --desc")
	flags.StringVar(&f.to, "to", "", "the greatest `VALUE` of the index's first column")
	flags.BoolVar(&r.Backward, "desc", false, "follow the index backward")
	flags.Int64Var(&f.limit, "limit", 0, "stop after `N` rows")
	flags.StringVar(&r.Columns, "columns", "", "print only the columns `A,B`, in that order")
	flags.BoolVar(&r.Inherited, "inherited", false, "add the rows of the tables that inherit from TABLE")
	flags.Var(choiceValue(&r.Format.CSV, []string{"text", "csv"}, false, true), "format", "COPY's `format`: text or csv")
	flags.BoolVar(&r.Header, "header", false, "start with a line of column names")
	flags.BoolVar(&r.Format.GuardFormulas, "escape-formulas", false, "put ' before a CSV cell that a spreadsheet would run as a formula")
	flags.BoolVar(&r.Count, "count", false, "print only the number of rows")
	flags.BoolVar(&f.explain, "explain", false, "say what was read and how long it took, on standard error; with --json, in place of the rows")
	flags.BoolVar(&f.skip, "skip-damaged", false, "leave out damaged pages and rows, and count them")
	return f
}

// complete checks the flags against each other and fills in the request.
func (f *scanFlags) complete(cmd *cobra.Command, args []string) error {
	r, given := &f.request, cmd.Flags().Changed
	if f.list {
		for _, name := range []string{"index", "from", "to", "desc", "limit", "columns", "inherited", "format", "header", "escape-formulas", "count", "explain", "skip-damaged"} {
			if given(name) {
				return fmt.Errorf("--list does not take --%s", name)
			}
		}
		return takes()(cmd, args)
	}
	switch {
	case len(args) == 0:
		return errors.New("name a TABLE, or use --list to see them")
	case len(args) > 1:
		return takes("TABLE")(cmd, args)
	case r.Database == "":
		return errors.New("name the table's database with -d; --list shows them")
	case f.limit < 0:
		return errors.New("--limit cannot be negative")
	case given("columns") && r.Columns == "", given("index") && r.Index == "":
		return errors.New("--columns and --index cannot be empty")
	case r.Format.GuardFormulas && !r.Format.CSV:
		return errors.New("--escape-formulas needs --format csv")
	}
	r.Table = args[0]
	if given("from") {
		r.From = &f.from
	}
	if given("to") {
		r.To = &f.to
	}
	if given("limit") {
		r.Limit = &f.limit
	}
	return nil
}

// refusedUnlessStopped is refused for an error that an interrupt may have caused.
func refusedUnlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return refused(err)
}

// maxDamageWarnings is how many skipped pages and rows are named.
const maxDamageWarnings = 1000

func (a *app) export(ctx context.Context, cluster *scan.Cluster, engine *aio.Engine, f *scanFlags, start time.Time) error {
	request, out, named := f.request, a.stdout, 0
	if a.json {
		out = io.Discard
	}
	if f.skip {
		request.Skip = func(d *scan.DamageError) {
			if named++; named <= maxDamageWarnings {
				a.warnf("skipped %v", d)
			} else if named == maxDamageWarnings+1 {
				a.warnf("further damage is only counted")
			}
		}
	}
	var bar *progress
	if request.Count || !isTerminal(out) { // a bar would draw over the rows
		request.Progress = func(done, total int64) { bar.set(done, total) }
	}
	plan, err := cluster.Prepare(ctx, request)
	if err != nil {
		return refusedUnlessStopped(ctx, err)
	}
	finish := func() {}
	if request.Progress != nil {
		bar = a.progress("scanning", bytesUnit)
		finish = bar.finish
	}
	result, err := plan.Run(ctx, out)
	finish()
	if errors.Is(err, tablespace.ErrForeign) && (result.Rows == 0 && !request.Header || request.Count) {
		return refused(err)
	} else if err != nil {
		return adviseOnDamage(err, result.Rows)
	}
	a.noteLoss(&request, result)
	if err := a.reportScan(summarizeScan(result, engine, time.Since(start)), f); err != nil || named == 0 && result.SkippedParts == 0 {
		return err
	}
	if named > 0 {
		a.warnf("left out %s and %s", units.Count(result.SkippedPages, "damaged page"), units.Count(result.SkippedRows, "damaged row"))
	}
	return errFound
}

func adviseOnDamage(err error, rows int64) error {
	if errors.Is(err, scan.ErrIndexDamaged) {
		return fmt.Errorf("%w; stopped after %s: scan without --index to read the table itself", err, units.Count(rows, "row"))
	} else if _, ok := errors.AsType[*scan.DamageError](err); ok {
		return fmt.Errorf("%w; stopped after %s: --skip-damaged leaves out what is damaged and goes on", err, units.Count(rows, "row"))
	}
	return err
}
