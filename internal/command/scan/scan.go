// Package scan exports the tables of a stopped cluster as COPY would, with no
// server and without writing to the directory.
//
// [Open] accepts only a directory with no WAL left to replay. [Cluster.Prepare]
// resolves a [Request] through the catalogs and refuses, before any output,
// whatever could not be done right. [Plan.Run] then writes the rows.
//
// A run is cut into units, which are ranges of a table's pages or batches of
// an index's entries. A few workers take units in turn, read and print them side
// by side, and write their output in the order in which they took them:
//
//	table ----- page ranges ------------------+
//	                                          +-> workers -> output
//	index -> leaf stream -> batch of entries -+
//
// Nothing changes under a scan, so a batch need not visit the heap in key
// order. Its worker sorts the entries by block, streams each page once, keeps
// the visible tuples, and prints them in key order.
package scan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/control"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/replay/tablespace"
	"github.com/pgahead/pgahead/internal/sys/quote"
	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/readstream"
	"github.com/pgahead/pgahead/wal"
)

// Options say what a Cluster may use.
type Options struct {
	Engine *aio.Engine
	// Memory bounds the buffers, in bytes; 0 is no bound. A scan has no use for
	// more than about 250 MB, whatever the table's size, apart from room for
	// its largest rows.
	Memory int64
	// Jobs is the number of CPUs to use; 0 is all.
	Jobs int
	// Forks, if set, supplies the relations' pages in place of the directory's
	// files. For a fork that it lacks, its error matches fs.ErrNotExist.
	Forks func(wal.Relation, wal.Fork) (*io.SectionReader, error)
	// Warn, if set, is told what is not wrong but may surprise.
	Warn func(format string, args ...any)
}

const (
	leastMemory = 1 << 20
	mostMemory  = 256 << 20
)

// Cluster is an open data directory. It is for one goroutine at a time.
type Cluster struct {
	dir     *datadir.Dir
	options Options
	pool    *bufpool.Pool
	// crashed means that a server would empty the unlogged relations.
	crashed bool
	partial *Partial // nil for a whole directory
	// alsoCommitted are transactions that count as committed, whatever pg_xact says.
	alsoCommitted map[wal.XID]bool

	horizons     map[string]tablespace.Horizon // by a database's folder
	catalogReads readstream.Stats
	damage       []string // of the catalogs, and missing files
	noted        map[string]bool
}

// Open checks that dir is stopped, has no WAL to replay and links to no other
// cluster's files. The caller must close the result.
func Open(ctx context.Context, dir *datadir.Dir, o Options) (*Cluster, error) {
	c := newCluster(dir, o)
	err := c.checkReplayed(ctx)
	if err == nil {
		err = tablespace.CheckOwn(ctx, dir)
	}
	if err == nil {
		err = c.openPool()
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func newCluster(dir *datadir.Dir, o Options) *Cluster {
	o.Memory = min(max(cmp.Or(o.Memory, mostMemory), leastMemory), mostMemory)
	o.Jobs = cmp.Or(o.Jobs, runtime.GOMAXPROCS(0))
	if o.Warn == nil {
		o.Warn = func(string, ...any) {}
	}
	return &Cluster{dir: dir, options: o, horizons: map[string]tablespace.Horizon{}, noted: map[string]bool{}, crashed: dir.Control.State != control.ShutDown}
}

func (c *Cluster) openPool() (err error) {
	c.pool, err = bufpool.New(c.options.Engine, bufpool.Config{Size: int(max(c.options.Memory/8, leastMemory/2))})
	return err
}

// Close frees the buffers.
func (c *Cluster) Close() error { return c.pool.Close() }

func (c *Cluster) catalogs() catalog.Source { return catalog.Source{Dir: c.dir, Scan: c.scanCatalog} }

func (c *Cluster) scanCatalog(ctx context.Context, name string, files wal.Relation, visit func(tuple.Heap) error, lost func(error)) error {
	heap, err := c.openFork("the system catalog "+name, files, wal.MainFork)
	if errors.Is(err, fs.ErrNotExist) {
		lost(err)
		return nil
	} else if err != nil {
		return err
	}
	defer heap.close()
	stream := readstream.New(ctx, heap.file, readstream.Range(0, heap.blocks), readstream.Options{Expect: readstream.Everything, Once: true})
	defer func() {
		stream.Close()
		c.catalogReads.Add(stream.Stats())
	}()
	return heap.walk(stream, c.newOutcomes(ctx), func(id tuple.ID, t tuple.Heap) error {
		return heap.damage(id, visit(t))
	}, func(err error) error {
		if _, damage := err.(*DamageError); !damage {
			return err
		}
		lost(err)
		return nil
	})
}

// maxCatalogWarnings is how much of one database's damage is named: a lost page
// of one catalog leaves hundreds of orphans in the others.
const maxCatalogWarnings = 10

// note warns of damage that the work goes on in spite of, and keeps it for Damage.
func (c *Cluster) note(place string, damage ...error) {
	named := 0
	for _, err := range damage {
		text := fmt.Sprintf("%s: %v", place, err)
		if c.noted[text] {
			continue
		}
		c.noted[text], c.damage = true, append(c.damage, text)
		if named++; named <= maxCatalogWarnings {
			c.options.Warn("%s", quote.Printable(text))
		}
	}
	if named > maxCatalogWarnings {
		c.options.Warn("%s: %s", place, units.Count(named-maxCatalogWarnings, "further fault"))
	}
}

// Damage returns the faults that have been met in the catalogs, and the files
// that List has missed.
func (c *Cluster) Damage() []string { return append([]string{}, c.damage...) }

func placeOf(db catalog.Database) string { return fmt.Sprintf("damage in database %q", db.Name) }

// databases lists the databases whose rows can be read.
func (c *Cluster) databases(ctx context.Context) ([]catalog.Database, catalog.Damage, error) {
	databases, damage, err := c.catalogs().Databases(ctx)
	c.note("damage in the list of databases", damage...)
	return databases, damage, err
}

// database finds a database by its exact name.
func (c *Cluster) database(ctx context.Context, name string) (catalog.Database, error) {
	databases, damage, err := c.databases(ctx)
	if err != nil {
		return catalog.Database{}, err
	}
	var names []string
	for _, db := range databases {
		if db.Name == name && db.HalfDropped && (c.partial == nil || c.partial.Undropped != db.OID) {
			return db, c.errHalfDropped(name)
		} else if db.Name == name {
			return db, nil
		}
		names = append(names, fmt.Sprintf("%q", db.Name))
	}
	slices.Sort(names)
	return catalog.Database{}, damage.Explain(fmt.Errorf("there is no database %q; the cluster has %s", name, strings.Join(names, ", ")))
}

// lookup finds a relation, and says how to go on if there is none.
func lookup(cat *catalog.Catalog, name string) (*catalog.Relation, error) {
	rel, err := cat.Lookup(name)
	if missing, ok := errors.AsType[*catalog.NotFoundError](err); ok && len(missing.Similar) > 0 {
		return nil, fmt.Errorf("%w; did you mean %s?", err, strings.Join(missing.Similar, " or "))
	} else if ok {
		return nil, cat.Damage.Explain(fmt.Errorf("%w; --list shows those that it has", err))
	}
	return rel, err
}
