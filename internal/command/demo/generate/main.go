// Generate makes the files that package demo embeds: a crashed cluster, and the
// digests of PostgreSQL's own recovery of it. "go generate ./internal/command/demo"
// runs it with the newest PostgreSQL that it finds.
package main

import (
	"archive/tar"
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

//go:embed workload.sql
var workload string

func main() {
	if err := generate(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func generate(ctx context.Context) error {
	pg, err := pgserver.Newest()
	if err != nil {
		return err
	}
	scratch, err := pgserver.MkdirTemp("", "pgahead-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	c, err := pg.Init(ctx, filepath.Join(scratch, "data"), pgserver.InitOptions{SegmentMB: 1})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := crash(ctx, c); err != nil {
		return err
	}
	cluster, err := pack(c.Dir)
	if err != nil {
		return err
	}
	if err := c.Open(ctx); err != nil {
		return err
	}
	digests, err := diff.Digest(ctx, c.Dir, diff.Options{})
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(digests, "", "\t")
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile("cluster.tar.zst", cluster, 0o644), os.WriteFile("digests.json", append(text, '\n'), 0o644))
}

func crash(ctx context.Context, c *pgserver.Cluster) error {
	if err := c.Start(ctx, "autovacuum=off", "max_wal_size=1GB", "wal_recycle=off"); err != nil {
		return err
	}
	if err := c.Exec(ctx, strings.Split(workload, "\n\n")...); err != nil {
		return err
	}
	// These two describe this machine, not the cluster.
	return errors.Join(c.Crash(), os.Remove(c.Path("postmaster.pid")), os.Remove(c.Path("postmaster.opts")))
}

// pack returns a compressed tar archive of dir, without owners or times. The
// window spans the three databases, which are nearly the same.
func pack(dir string) ([]byte, error) {
	var packed bytes.Buffer
	compressor, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedBestCompression), zstd.WithWindowSize(16<<20))
	if err != nil {
		return nil, err
	}
	archive, root := tar.NewWriter(compressor), os.DirFS(dir)
	err = fs.WalkDir(root, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if e.IsDir() {
			return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o700})
		}
		content, err := fs.ReadFile(root, name)
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))}); err != nil {
			return err
		}
		_, err = archive.Write(content)
		return err
	})
	err = errors.Join(err, archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
