package diff

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
)

// Digests stand in for a directory that is not at hand. They give the SHA-256
// of each thing that Run compares, by path, and do not depend on whether a
// server has opened the directory. Free space maps have none.
type Digests map[string]string

// Digest reads a stopped data directory.
func Digest(ctx context.Context, dir string, o Options) (Digests, error) {
	r, err := newReader(o)
	if err != nil {
		return nil, err
	}
	defer r.close()
	v, err := openView(dir)
	if err != nil {
		return nil, err
	}
	if err := v.load(ctx, r.engine, false); err != nil {
		return nil, err
	}
	var paths []string
	for path, it := range v.items {
		if it.kind != freeSpaceItem {
			paths = append(paths, path)
			r.total += it.size
		}
	}
	sums := make([]string, len(paths))
	err = r.each(ctx, len(paths), func(ctx context.Context, w *worker, i int) error {
		hash := sha256.New()
		err := w.copy(ctx, hash, v.items[paths[i]])
		sums[i] = hex.EncodeToString(hash.Sum(nil))
		return err
	})
	if err != nil {
		return nil, err
	}
	digests := make(Digests, len(paths))
	for i, path := range paths {
		digests[path] = sums[i]
	}
	return digests, nil
}

func (w *worker) copy(ctx context.Context, to io.Writer, it *item) error {
	if it.kind != bytesItem {
		for _, name := range sortedKeys(it.values, nil) {
			fmt.Fprintf(to, "%s=%s\n", name, it.values[name])
		}
		return nil
	}
	c, err := w.open(it, 0)
	if err != nil {
		return err
	}
	defer c.close()
	for offset := int64(0); offset < it.size && err == nil; offset += chunkSize {
		var chunk []byte
		chunk, err = c.chunk(ctx, offset, it.size)
		to.Write(chunk)
	}
	return err
}

// Compare lists the paths whose digests differ, with d as the first directory.
func (d Digests) Compare(second Digests) []Difference {
	var found []Difference
	for _, path := range sortedKeys(d, second) {
		switch a, b := d[path], second[path]; {
		case a == "" || b == "":
			found = append(found, onlyIn(path, a != ""))
		case a != b:
			found = append(found, Difference{File: path, Kind: Content, Reason: "the digests differ"})
		}
	}
	return found
}
