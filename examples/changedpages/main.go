// Changedpages shows pgahead's public packages at work together. It reads the WAL that
// a stopped or crashed cluster would replay, counts its records by type, and then reads
// the pages that they change to see how many the data files lack.
//
//	go run ./examples/changedpages DATADIR
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"os"
	"slices"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/cluster"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
	"github.com/pgahead/pgahead/wal"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: changedpages DATADIR")
	}
	if err := run(context.Background(), os.Args[1], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// changes holds the end of the last record for each page of a file.
type changes map[bufpool.Block]wal.LSN

func run(ctx context.Context, dir string, out io.Writer) error {
	c, err := cluster.Open(dir)
	if err != nil {
		return err
	}
	engine, err := aio.New(aio.Config{})
	if err != nil {
		return err
	}
	defer engine.Close()
	files, err := readWAL(ctx, engine, c, out)
	if err != nil {
		return err
	}
	pool, err := bufpool.New(engine, bufpool.Config{})
	if err != nil {
		return err
	}
	defer pool.Close()
	for _, path := range slices.Sorted(maps.Keys(files)) {
		length, current, err := readPages(ctx, pool, c, path, files[path])
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %d pages, %d changed, %d not yet written\n", path, length, len(files[path]), len(files[path])-current)
	}
	return nil
}

// readWAL prints the count of each record type, and returns the changes to main forks by path.
func readWAL(ctx context.Context, engine *aio.Engine, c *cluster.Cluster, out io.Writer) (map[string]changes, error) {
	source, options, err := c.WAL()
	if err != nil {
		return nil, err
	}
	reader, err := wal.NewReader(engine, source, options)
	if err != nil {
		return nil, err
	}
	defer reader.Close()

	types, files := map[string]int{}, map[string]changes{}
	for {
		record, err := reader.Next(ctx)
		if err == io.EOF && len(types) == 0 {
			return nil, fmt.Errorf("the checkpoint is not in %s: %s", reader.Tail().File, reader.Tail().Reason)
		} else if err == io.EOF {
			break
		} else if err != nil {
			return nil, err
		}
		types[record.Rmgr.String()+"/"+record.TypeName()]++
		for _, block := range record.Blocks {
			if block.Fork != wal.MainFork {
				continue
			}
			path := c.Path(block.Relation, block.Fork)
			if files[path] == nil {
				files[path] = changes{}
			}
			files[path][bufpool.Block(block.Number)] = record.End
		}
	}
	end := reader.Tail().End
	fmt.Fprintf(out, "WAL from %s to %s, on timeline %d\n", options.Start, end, options.History.At(end))
	for _, name := range slices.Sorted(maps.Keys(types)) {
		fmt.Fprintf(out, "%s: %d\n", name, types[name])
	}
	return files, nil
}

// readPages returns a file's length, and how many of its changed pages are up to date.
func readPages(ctx context.Context, pool *bufpool.Pool, c *cluster.Cluster, path string, changed changes) (length bufpool.Block, current int, err error) {
	file, err := pool.Open(path, bufpool.FileOptions{
		SegmentBlocks: bufpool.Block(c.SegmentBlocks),
		Verify: func(block bufpool.Block, b []byte) error {
			return (*page.Page)(b).Verify(page.Number(block), c.Checksums)
		},
	})
	if errors.Is(err, fs.ErrNotExist) {
		return 0, 0, nil // dropped, or lost in the crash
	} else if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	if length, err = file.Blocks(); err != nil {
		return 0, 0, err
	}
	blocks := slices.DeleteFunc(slices.Sorted(maps.Keys(changed)), func(b bufpool.Block) bool { return b >= length })
	stream := readstream.New(ctx, file, readstream.List(blocks), readstream.Options{})
	defer stream.Close()
	for item, err := range stream.All() {
		if errors.Is(err, page.ErrChecksum) {
			continue // torn by the crash
		} else if err != nil {
			return 0, 0, err
		}
		if (*page.Page)(item.Buffer.Bytes()).LSN() >= changed[item.Block] {
			current++
		}
	}
	return length, current, nil
}
