package basebackup

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"hash"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/fileset"
)

var algorithms = map[string]func() hash.Hash{
	"": nil, "NONE": nil,
	"CRC32C": func() hash.Hash { return crc32c{crc32.New(crc32.MakeTable(crc32.Castagnoli))} },
	"SHA224": sha256.New224, "SHA256": sha256.New, "SHA384": sha512.New384, "SHA512": sha512.New,
}

// crc32c gives its sum in the byte order of the server's memory.
type crc32c struct{ hash.Hash32 }

func (c crc32c) Sum(b []byte) []byte { return binary.LittleEndian.AppendUint32(b, c.Sum32()) }

// editable reports whether operators, or pg_basebackup -R, may change, add or remove a file.
func editable(path string) bool {
	return path == "postgresql.auto.conf" || path == "standby.signal" || path == "recovery.signal"
}

// isWAL files come apart from the rest, so a manifest lists few of them, if any.
func isWAL(path string) bool { return strings.HasPrefix(path, "pg_wal/") }

// verified returns the reader of a file that is held to its listing.
func (l listing) verified(object string, r io.Reader) io.Reader {
	if l.algorithm == nil {
		return repo.Verified(object, r, l.size, nil)
	}
	h := l.algorithm()
	return repo.Verified(object, io.TeeReader(r, h), l.size, func() error {
		if !bytes.Equal(h.Sum(nil), l.checksum) {
			return repo.Damaged(object, "does not match its checksum in %s", manifestFile)
		}
		return nil
	})
}

func (d *Dir) readManifest(ctx context.Context, each func(path, modified string, l listing)) (manifest, error) {
	place := d.store.Locate(manifestFile)
	r, err := d.store.Open(ctx, manifestFile, 0, blob.ToEnd)
	if err != nil {
		return manifest{}, repo.Blame(place, err)
	}
	defer r.Close()
	return parseManifest(place, bufio.NewReaderSize(r, 256<<10), each)
}

// checked holds the stored files to the manifest. That is read anew for each walk,
// so that a long chain has only one in memory.
func (d *Dir) checked(stored fileset.Source) fileset.Source {
	return func(ctx context.Context, jobs int, yield func(fileset.File) error) error {
		awaited := map[string]listing{}
		if _, err := d.readManifest(ctx, func(path, _ string, l listing) { awaited[path] = l }); err != nil {
			return err
		}
		var mu sync.Mutex
		err := stored.Map(func(f fileset.File) (fileset.File, bool) {
			if f.Mode.IsDir() || editable(f.Path) {
				return f, true
			}
			mu.Lock()
			l, listed := awaited[f.Path]
			delete(awaited, f.Path)
			mu.Unlock()
			switch {
			case listed:
				return l.apply(f), true
			case isWAL(f.Path), d.layout.Copied && strings.HasPrefix(f.Path, "pg_tblspc/"):
				return f, true
			}
			return fileset.Damaged(f.Object, "is not in %s: if it was added after the backup, move it away", manifestFile), true
		})(ctx, jobs, yield)
		for _, path := range slices.Sorted(maps.Keys(awaited)) {
			if err == nil && !editable(path) && !isWAL(path) {
				err = yield(fileset.Damaged(d.store.Locate(""), "lacks %s, which %s lists", path, manifestFile))
			}
		}
		return err
	}
}

func (l listing) apply(f fileset.File) fileset.File {
	object := f.Object
	f.Size, f.Unchecked = l.size, f.Unchecked && l.algorithm == nil
	f.Provisional = f.Provisional && l.algorithm == nil
	return f.Through(func(_ context.Context, r io.Reader) (io.ReadCloser, error) {
		return io.NopCloser(l.verified(object, r)), nil
	})
}
