package methods

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/page"
)

// A dataset is a stopped cluster with MaxScans equal tables of one row a page.
// Concurrent scans get different tables, so that none profits from another's reads.
type dataset struct {
	dir   string
	paths []string // of each table's one segment
	pages int64    // in each
	warm  bool
}

func load(ctx context.Context, lab *bench.Lab, bytes int64) (_ *dataset, err error) {
	d := &dataset{dir: filepath.Join(lab.Dir, "data"), pages: bytes / MaxScans / page.Size}
	c, err := lab.Installs[0].Init(ctx, d.dir, pgserver.InitOptions{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	err = c.Configure("autovacuum=off", "jit=off", "max_parallel_workers_per_gather=0", "wal_level=minimal", "max_wal_senders=0",
		fmt.Sprintf("shared_buffers=%dkB", d.bufferBytes()>>10), fmt.Sprint("max_connections=", MaxScans+8))
	if err != nil {
		return nil, err
	}
	if err := c.Start(ctx, "fsync=off"); err != nil {
		return nil, err
	}
	for i := range MaxScans {
		err := c.Exec(ctx, fmt.Sprintf("create unlogged table t%d with (fillfactor = 10) as select repeat(md5(n::text), 16) from generate_series(1, %d) n", i, d.pages),
			fmt.Sprintf("vacuum freeze t%d", i))
		if err != nil {
			return nil, err
		}
		path, err := c.Value(ctx, fmt.Sprintf("select pg_relation_filepath('t%d')", i))
		if err != nil {
			return nil, err
		}
		d.paths = append(d.paths, c.Path(path))
	}
	if err := c.Stop(ctx); err != nil {
		return nil, err
	}
	if size, err := bench.Size(d.paths...); err != nil || size < MaxScans*d.pages*page.Size {
		return nil, errors.Join(err, fmt.Errorf("the tables came to %d bytes, less than one page a row", size))
	}
	return d, bench.Cold(d.dir)
}

// bufferBytes is the size of either program's buffer pool: too small for the tables to stay in it.
func (d *dataset) bufferBytes() int64 { return min(d.pages*page.Size*2, 128<<20) }

// place puts the tables into the page cache or takes them out.
func (d *dataset) place(cache disk.Cache) error {
	wasWarm := d.warm
	if d.warm = cache == disk.Cached; !d.warm {
		return d.evict()
	} else if !wasWarm {
		return bench.Warm(d.paths...)
	}
	return nil
}

func (d *dataset) evict() error {
	for _, path := range d.paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(bench.Evict(f), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// scanAll has scans goroutines work through so many tables, checks that each saw
// every page, and returns the bytes read.
func (d *dataset) scanAll(ctx context.Context, s session, scans, tables int) (int64, error) {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	next.Store(int64(scans))
	for scan := range scans {
		group.Go(func() error {
			for n := scan; n < tables; n = int(next.Add(1)) - 1 {
				pages, err := s.scan(ctx, scan, n%MaxScans)
				if err != nil {
					return err
				}
				if pages != d.pages {
					return fmt.Errorf("a scan of table %d saw %d pages of %d", n%MaxScans, pages, d.pages)
				}
			}
			return nil
		})
	}
	return int64(tables) * d.pages * page.Size, group.Wait()
}
