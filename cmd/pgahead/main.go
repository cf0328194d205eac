// Command pgahead recovers, checks and reads PostgreSQL data directories.
package main

import (
	"os"

	"github.com/pgahead/pgahead/internal/cli"
)

func main() { os.Exit(cli.Main()) }
