package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/command/restore"
)

// addPartialFlags adds the flags that restore one database, or some of its tables.
func addPartialFlags(cmd *cobra.Command, req *restore.Request) {
	flags := cmd.Flags()
	flags.StringVarP(&req.Database, "dbname", "d", "", "restore only this `DATABASE`, in a cluster that neither archives nor runs autovacuum")
	flags.StringArrayVar(&req.Only, "only", nil, "of that database, restore only this `TABLE` with its partitions, indexes and sequences; may be repeated")
	checkFirst(cmd, func() error {
		for _, name := range []string{"standby", "check"} {
			if err := atMostOne(cmd, "dbname", name); err != nil {
				return err
			}
		}
		switch {
		case req.Database == "" && (flags.Changed("dbname") || flags.Changed("only")):
			return errors.New("name the database to restore with -d")
		case req.Database != "" && flags.Changed("archive-mode") && !req.ArchiveOff:
			return errors.New("a cluster that lacks tables must not archive: with -d, leave out --archive-mode")
		}
		return nil
	})
}
