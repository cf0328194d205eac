package cli

import "github.com/spf13/cobra"

// repoFlags are the flags that name a backup repository.
type repoFlags struct{ location, stanza string }

func addRepoFlags(cmd *cobra.Command) *repoFlags {
	f := new(repoFlags)
	cmd.Flags().StringVar(&f.location, "repo", "", "the backup repository: a `PATH` or s3://BUCKET/PREFIX")
	cmd.Flags().StringVar(&f.stanza, "stanza", "", "the `NAME` of the pgBackRest stanza or Barman server, if there are several")
	return f
}
