package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
)

func init() { register(diffCommand) }

func diffCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff DIR1 DIR2",
		Short: "Compare two data directories byte for byte",
		Long: `Compare two stopped data directories, such as one that pgahead recovered and one
that PostgreSQL did, and name the file, block and first byte of each difference.

Relations, relation maps, commit status, multixacts, commit timestamps and
prepared transactions must have the same bytes. Free space maps may differ but
must be valid. A directory that no server has opened since its recovery is
compared as it will be afterwards. Nothing is written.

The exit status is 0 if they are the same and 1 if they differ.`,
		Args: takes("DIR1", "DIR2"),
	}
	flags := addIOFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, dirs []string) error {
		// Only root may be able to read the directories of two owners.
		if first, _, _ := ownerOf(dirs[0]); first != 0 {
			if second, _, _ := ownerOf(dirs[1]); first == second {
				if err := becomeOwner(dirs[0]); err != nil {
					return err
				}
			}
		}
		for _, path := range dirs {
			if dir, err := datadir.Open(path); err != nil {
				return refused(fmt.Errorf("%w: %w", diff.ErrRefused, err))
			} else if err := checkOwn(cmd.Context(), dir); err != nil {
				return err
			}
		}
		flags.fitOpenFiles()
		engine, err := flags.engine(a)
		if err != nil {
			return err
		}
		defer engine.Close()
		bar := a.progress("comparing", bytesUnit)
		jobs := int(min(int64(flags.jobs), max(flags.memory/diff.MemoryPerJob, 1)))
		result, err := diff.Run(cmd.Context(), dirs[0], dirs[1], diff.Options{Engine: engine, Jobs: jobs, Progress: bar.set})
		bar.finish()
		if errors.Is(err, diff.ErrRefused) {
			return refused(err)
		} else if err != nil {
			return err
		}
		return a.reportDiff(result)
	}
	return cmd
}

func (a *app) reportDiff(r diff.Result) error {
	for _, dir := range r.Unopened {
		a.notef("%s is compared as it will be once a server has reset its unlogged relations", dir)
	}
	for _, link := range r.Shared {
		a.warnf("both directories link %s to the same place, so it was compared with itself", link)
	}
	return a.verdict(r, func(w io.Writer) {
		printSkipped(w, r.Skipped)
		for _, d := range r.Differences {
			fmt.Fprintln(w, d)
		}
		verdict := "no differences"
		if n := len(r.Differences); n > 0 {
			verdict = units.Count(n, "difference")
		}
		fmt.Fprintf(w, "Compared %s (%s): %s.\n", units.Count(r.Files, "file"), units.Size(r.Bytes), verdict)
	}, len(r.Differences))
}

func printSkipped(w io.Writer, paths []string) {
	for _, path := range paths {
		fmt.Fprintf(w, "skipped %s\n", quote.Printable(path))
	}
}
