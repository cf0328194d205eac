package scan

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/wal"
)

// Partial describes a directory that holds some relations of a backup, replayed to a
// moment. Its Control must have the counters of that moment.
type Partial struct {
	// Has reports whether a relation is there, and whole. No other is read.
	Has func(wal.Relation) bool
	// Sizes, if set, has those of all relations, for List.
	Sizes map[wal.Relation]int64
	// Undropped is a database that DROP DATABASE has marked, and whose files were kept.
	Undropped wal.OID
	// Unreplayed says that the files are as the backup has them. Every transaction then
	// counts as committed, so what is read is no more than a guess.
	Unreplayed bool
}

// ErrNotExtracted matches the error for a relation that a Partial lacks.
var ErrNotExtracted = errors.New("it was not taken from the backup")

// OpenPartial is Open for a directory that this process has made.
func OpenPartial(dir *datadir.Dir, o Options, p Partial) (*Cluster, error) {
	c := newCluster(dir, o)
	c.partial, c.crashed = &p, true
	return c, c.openPool()
}

// Relations returns those that a request may read besides the catalogs. For one that
// Prepare would refuse, it may return none.
func (r *Request) Relations(ctx context.Context, cat *catalog.Catalog) (all []*catalog.Relation, _ error) {
	table, _ := cat.Lookup(r.Table)
	if table == nil {
		return nil, nil
	}
	family := []*catalog.Relation{table}
	if table.Kind == catalog.PartitionedTable || r.Inherited {
		family = cat.Family(ctx, table)
	}
	for _, rel := range family {
		if !rel.Unlogged && !rel.Temporary {
			all = append(all, rel.WithToast()...)
		}
	}
	if index, err := (&Plan{catalog: cat, request: *r, table: table}).namedIndex(); r.Index != "" && err == nil {
		all = append(all, cat.Family(ctx, index)...)
	}
	return all, nil
}

// Names returns the plain names that a request mentions.
func (r *Request) Names() []string {
	parts, _ := catalog.SplitNames(r.Table, '.')
	return append(parts[max(len(parts)-1, 0):], r.Index)
}

// Database finds a database by its exact name.
func (c *Cluster) Database(ctx context.Context, name string) (catalog.Database, error) {
	return c.database(ctx, name)
}

func (c *Cluster) errHalfDropped(name string) error {
	err := fmt.Errorf("database %q was being dropped, and its files cannot be trusted", name)
	if c.partial != nil {
		return fmt.Errorf("%w: choose an earlier moment, or give the transaction of DROP DATABASE to --lost-by", err)
	}
	return err
}
