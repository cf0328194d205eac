package cli

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/pgahead/pgahead/internal/pg/conf"
	"github.com/pgahead/pgahead/internal/pg/datadir"
)

// dirFlags are the flags that name a data directory.
type dirFlags struct{ pgdata, configFile string }

func addDirFlags(cmd *cobra.Command) *dirFlags {
	f := new(dirFlags)
	cmd.Flags().StringVarP(&f.pgdata, "pgdata", "D", "", "the data directory, or a `DIR` whose postgresql.conf names it (default $PGDATA)")
	cmd.Flags().StringVar(&f.configFile, "config-file", "", "the `FILE` to read in place of DIR/postgresql.conf")
	return f
}

// open finds and opens the data directory, and returns it with its main
// configuration file, which is "" if none was found. If root started the process,
// it belongs to the directory's owner from here on. Errors count as refusals.
func (f *dirFlags) open() (dir *datadir.Dir, configFile string, err error) {
	pgdata := f.pgdata
	if pgdata == "" {
		pgdata = os.Getenv("PGDATA")
	}
	// Whoever can write the configuration must not get root to read a file for
	// them. Only a configuration that root owns is read as root.
	for _, path := range []string{pgdata, f.configFile} {
		if err := becomeOwner(path); err != nil {
			return nil, "", err
		}
	}
	path, configFile, err := conf.Locate(pgdata, f.configFile)
	if err != nil {
		return nil, "", refused(err)
	}
	if err := becomeOwner(path); err != nil {
		return nil, "", err
	}
	// A file that was found elsewhere may have another owner than root's directory.
	if filepath.Dir(configFile) != path {
		if err := becomeOwner(configFile); err != nil {
			return nil, "", err
		}
	}
	dir, err = datadir.Open(path)
	return dir, configFile, refused(err)
}
