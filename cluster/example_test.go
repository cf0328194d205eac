package cluster_test

import (
	"fmt"
	"log"

	"github.com/pgahead/pgahead/cluster"
	"github.com/pgahead/pgahead/wal"
)

// The repository's examples/changedpages is a whole program.
func Example() {
	c, err := cluster.Open("/var/lib/postgresql/18/main")
	if err != nil {
		log.Fatal(err)
	}
	_, options, err := c.WAL()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("replay starts at", options.Start, "on timeline", options.History.At(options.Start))
	fmt.Println(c.Path(wal.Relation{Tablespace: 1663, Database: 5, File: 16384}, wal.VisibilityFork))
}
