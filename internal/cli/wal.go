package cli

import (
	"cmp"
	"context"
	"errors"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/target"
	"github.com/pgahead/pgahead/internal/waltool"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

func init() { register(walCommand) }

func walCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "wal",
		Short: "List, measure and check WAL",
		Long: `List, measure and check the WAL of PostgreSQL 15 to 18.

PATH is a pg_wal directory, a data directory, an archive directory or one
segment. Segments may be partial, and compressed with gzip, lz4 or zstd.
Nothing is written.`,
	}
}

// walFlags are the flags that the wal commands share.
type walFlags struct {
	options waltool.Options
	io      *ioFlags
	// whenCached overrides the default size and depth of reads for cached WAL.
	whenCached aio.Config
}

func addWALFlags(cmd *cobra.Command) *walFlags {
	f := new(walFlags)
	o, flags := &f.options, cmd.Flags()
	position := func(to *wal.LSN) *value {
		return &value{kind: "LSN", parse: func(text string) error { return to.UnmarshalText([]byte(text)) }}
	}
	flags.VarP(position(&o.Start), "start", "s", "begin with the first record at or after this position")
	flags.VarP(position(&o.End), "end", "e", "stop before the first record that reaches past this position")
	flags.VarP(&value{kind: "TLI", parse: func(text string) (err error) {
		o.Timeline, _, err = target.Timeline(text, 0)
		return err
	}}, "timeline", "t", "read this timeline and its ancestors (default the newest)")
	flags.BoolVarP(&o.Follow, "follow", "f", false, "wait for more WAL at the end, until interrupted")
	f.io = addIOFlags(cmd)
	return f
}

// run opens the WAL at path for work. A label shows progress under it, until
// work calls finish.
func (f *walFlags) run(ctx context.Context, a *app, path, label string, work func(log *waltool.Log, finish func()) error) error {
	if err := becomeOwner(path); err != nil {
		return err
	}
	// A device wants large reads. From the page cache, those only push the
	// records out of the CPU's cache.
	c, best := &f.io.config, aio.Config{CombineLimit: aio.LargestCombineLimit}
	if f.options.Follow || waltool.LooksCached(ctx, path) {
		best = f.whenCached
	}
	c.CombineLimit, c.Concurrency = cmp.Or(c.CombineLimit, best.CombineLimit), cmp.Or(c.Concurrency, best.Concurrency, 4)
	engine, err := f.io.engine(a)
	if err != nil {
		return err
	}
	defer engine.Close()
	o, finish := f.options, func() {}
	o.Engine, o.Memory, o.Jobs, o.Note = engine, f.io.memory, f.io.jobs, a.notef
	if label != "" {
		bar := a.progress(label, bytesUnit)
		o.Progress, finish = bar.set, bar.finish
		defer finish()
	}
	log, err := waltool.Open(ctx, path, o)
	if err == nil {
		defer log.Close()
		err = work(log, finish)
	}
	switch {
	case o.Follow && err == ctx.Err():
		return nil
	case waltool.IsDamage(err):
		return withStatus(statusFound, err)
	case log == nil || errors.Is(err, waltool.ErrRange):
		return refused(err)
	}
	return err
}

func addFilterFlags(cmd *cobra.Command, f *waltool.Filter) {
	flags := cmd.Flags()
	flags.VarP(&value{kind: "names", parse: func(text string) error {
		for name := range strings.SplitSeq(text, ",") {
			r, err := waltool.ParseRmgr(strings.TrimSpace(name))
			if err != nil {
				return err
			}
			f.Rmgrs = append(f.Rmgrs, r)
		}
		return nil
	}}, "rmgr", "r", "only records of these resource managers, such as Heap,Btree")
	flags.VarP(&value{kind: "T/D/F", parse: func(text string) error {
		r, err := waltool.ParseRelation(text)
		f.Relation = &r
		return err
	}}, "relation", "R", "only records that refer to a page of this tablespace/database/filenode")
	flags.VarP(&value{kind: "name", parse: func(text string) error {
		f.Fork = new(wal.Fork)
		return choiceValue(f.Fork, []string{"main", "fsm", "vm", "init"}, wal.MainFork, wal.FreeSpaceFork, wal.VisibilityFork, wal.InitFork).parse(text)
	}}, "fork", "F", "only records that refer to this fork: main, fsm, vm or init")
	flags.VarP(&value{kind: "number", parse: func(text string) error {
		var n int
		err := countValue(&n, 0, math.MaxUint32-1).parse(text)
		f.Block = new(page.Number(n))
		return err
	}}, "block", "B", "only records that refer to this block")
	flags.VarP(&value{kind: "number", parse: func(text string) error {
		var n int // an epoch, as pg_current_xact_id() includes, is dropped
		err := countValue(&n, 0, math.MaxInt).parse(text)
		f.XID = new(wal.XID(n))
		return err
	}}, "xid", "x", "only records of this transaction")
}
