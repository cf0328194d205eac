package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/formats"
)

// repoFlags name a backup repository.
type repoFlags struct{ location, stanza string }

func addRepoFlags(cmd *cobra.Command) *repoFlags {
	f := new(repoFlags)
	// An unset variable in a script must not send the command to another repository.
	set := func(to *string) func(string) error {
		return func(text string) error {
			if *to = text; text == "" {
				return errors.New("it must not be empty")
			}
			return nil
		}
	}
	cmd.Flags().Func("repo", "read the backup repository at this `PATH` or s3://BUCKET/PREFIX", set(&f.location))
	cmd.Flags().Func("stanza", "`NAME` of the pgBackRest stanza or Barman server, where there are several; wal-g goes by WAL-G's settings", set(&f.stanza))
	return f
}

// given reports whether a repository is named. A stanza alone is looked up in the
// backup tool's own configuration.
func (f *repoFlags) given() bool { return f.location != "" || f.stanza != "" }

// open opens the repository, for a command that may use so much memory in all.
func (f *repoFlags) open(ctx context.Context, a *app, engine *aio.Engine, memory int64) (formats.Opened, error) {
	return formats.Open(ctx, engine, f.location, repo.Options{Stanza: f.stanza, Memory: formats.ReadAhead(memory), Warn: a.warn})
}
