package cli

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/waltool"
	"github.com/pgahead/pgahead/internal/replay/target"
)

func init() { register(walCommand) }

const walPathHelp = `PATH is a pg_wal directory, a data directory, an archive directory or one
segment. Segments may be partial, and compressed with gzip, lz4 or zstd.
With --repo or --stanza in its place, a backup repository's WAL is read.
Nothing is changed.`

func walCommand(*app) *cobra.Command {
	return &cobra.Command{
		Use:   "wal",
		Short: "Find a transaction; list, measure and check WAL",
		Long: `List, measure and check the WAL of PostgreSQL 15 to 19.

` + walPathHelp,
	}
}

// walFlags are the flags that the wal commands share.
type walFlags struct {
	options waltool.Options
	io      *ioFlags
	repo    *repoFlags
	// whenCached overrides the default size and depth of reads for cached WAL.
	whenCached aio.Config
}

func addWALFlags(cmd *cobra.Command) *walFlags {
	f := new(walFlags)
	o, flags := &f.options, cmd.Flags()
	flags.VarP(lsnValue(&o.Start), "start", "s", "begin with the first record at or after this position")
	flags.VarP(lsnValue(&o.End), "end", "e", "stop before the first record that reaches past this position")
	flags.VarP(&value{kind: "TLI", parse: func(text string) (err error) {
		o.Timeline, _, err = target.Timeline(text, 0)
		return err
	}}, "timeline", "t", "read this timeline and its ancestors (default the newest)")
	flags.BoolVarP(&o.Follow, "follow", "f", false, "wait for more WAL at the end, until interrupted")
	f.repo, f.io = addRepoFlags(cmd), addIOFlags(cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !f.repo.given() && len(args) == 0:
			return errors.New("PATH is missing: name a folder of WAL or a data directory, or a repository with --repo")
		case !f.repo.given():
			return takes("PATH")(cmd, args)
		case len(args) > 0 && cmd.Flag("table") != nil:
			return errors.New("name either PATH or a repository, not both; name a table with --table")
		case len(args) > 0:
			return errors.New("name either PATH or a repository, not both")
		}
		return nil
	}
	return f
}

// run opens the WAL that args or the flags name for work. A label shows progress under it, until
// work calls finish.
func (f *walFlags) run(ctx context.Context, a *app, args []string, label string, work func(log *waltool.Log, finish func()) error) error {
	path := f.repo.location
	if len(args) > 0 {
		path = args[0]
	}
	if err := becomeOwner(path); err != nil {
		return err
	}
	// A device wants large reads. From the page cache, those only push the
	// records out of the CPU's cache.
	c, best := &f.io.config, aio.Config{CombineLimit: aio.LargestCombineLimit}
	if f.options.Follow || !f.repo.given() && waltool.LooksCached(ctx, path) {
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
	log, err := f.open(ctx, a, path, o)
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

func (f *walFlags) open(ctx context.Context, a *app, path string, o waltool.Options) (*waltool.Log, error) {
	if !f.repo.given() {
		return waltool.Open(ctx, path, o)
	}
	repository, err := f.repo.open(ctx, a, o.Engine, o.Memory)
	if err != nil {
		return nil, err
	}
	archive, err := repository.WAL(ctx, 0)
	if err != nil {
		return nil, err
	}
	return waltool.OpenRepository(ctx, archive, o)
}
