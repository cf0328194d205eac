package verifybench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/volume"
	"github.com/pgahead/pgahead/internal/pg/datadir"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

const (
	bytesPerScale = 16 << 20
	rowsPerScale  = 2048 * 7 // seven rows fill a page
	overhead      = 200 << 20
)

// A cluster is a stopped one with checksums and one large table.
type cluster struct {
	dir   string
	scale int
	bytes int64    // in its relations
	table []string // the table's files, relative to dir
}

// keeps reports whether clusters stay in Dir for later runs.
func (o Options) keeps() bool { return o.Dir != "" && o.Volume == volume.Limits{} }

func clusterDir(parent string, pg pgserver.Install, scale int) string {
	return filepath.Join(parent, fmt.Sprintf("pgahead-%s-verify-%d", pg, scale))
}

func (o Options) needs() (bench.Needs, error) {
	needs := bench.Needs{Server: true, Pgahead: true, Programs: []string{"pg_checksums"}}
	if o.PrepareOnly && o.Volume != (volume.Limits{}) {
		return needs, bench.Refusef("nothing stays on a capped volume; leave out --prepare or --volume")
	}
	installs, err := o.Installs()
	if err != nil {
		return needs, err
	}
	for _, scale := range o.Scales {
		size := int64(scale)*bytesPerScale + overhead
		if !o.keeps() {
			needs.Bytes = max(needs.Bytes, size)
		} else if _, err := os.Stat(clusterDir(o.Dir, installs[0], scale)); err != nil {
			needs.Bytes += size
		}
	}
	if slices.Contains(o.Caches, disk.Cached) && !o.PrepareOnly {
		err = bench.CheckCacheable(int64(slices.Max(o.Scales))*bytesPerScale, "--scale")
	}
	return needs, err
}

// prepare finds or generates the cluster of a scale.
func (e *experiment) prepare(ctx context.Context, scale int) (*cluster, error) {
	parent, pg := e.lab.Dir, e.lab.Installs[0]
	if e.keeps() {
		parent = e.Dir
	}
	dir, err := filepath.Abs(clusterDir(parent, pg, scale))
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(dir); err != nil {
		e.lab.Stepf("generating a cluster at scale %d", scale)
		draft := filepath.Join(e.lab.Dir, "draft") // so that an interrupt leaves no part of one
		if err := e.lab.Volume.Uncapped(func() error { return generate(ctx, pg, draft, scale) }); err != nil {
			return nil, err
		}
		if err := os.Rename(draft, dir); err != nil {
			return nil, err
		}
	}
	return describe(dir, scale)
}

func (e *experiment) discard(c *cluster) error {
	if e.keeps() {
		return nil
	}
	return os.RemoveAll(c.dir)
}

func generate(ctx context.Context, pg pgserver.Install, dir string, scale int) (err error) {
	server, err := pg.Init(ctx, dir, pgserver.InitOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Close()) }()
	if err := server.Start(ctx, "wal_level=minimal", "max_wal_senders=0", "fsync=off", "autovacuum=off"); err != nil {
		return err
	}
	err = server.Exec(ctx, fmt.Sprintf("create table big as select n, repeat(md5(n::text), 34) as filler from (select generate_series(1, %d::bigint) n) s",
		scale*rowsPerScale))
	if err != nil {
		return err
	}
	if err := server.Stop(ctx); err != nil {
		return err
	}
	return bench.Sync(dir)
}

func describe(path string, scale int) (*cluster, error) {
	const firstUserOID = 16384
	dir, err := datadir.Open(path)
	if err != nil {
		return nil, err
	}
	listing, err := dir.Walk()
	if err != nil {
		return nil, err
	}
	c := &cluster{dir: dir.Path, scale: scale}
	for _, f := range listing.Files {
		if c.bytes += f.Size; f.Relation.File >= firstUserOID && f.Size >= bytesPerScale {
			c.table = append(c.table, f.Path)
		}
	}
	return c, nil
}
