package tarfile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/repo/repotest"
)

func must[T any](value T, err error) T { return repotest.Must(value, err) }

func file(name string, size int) tar.Header {
	return tar.Header{Name: name, Size: int64(size), Typeflag: tar.TypeReg, Mode: 0o600}
}

func content(h tar.Header) string {
	return strings.Repeat(h.Name, int(h.Size)/len(h.Name)+1)[:h.Size]
}

func pack(members ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range members {
		must(0, w.WriteHeader(&h))
		must(io.WriteString(w, content(h)))
	}
	must(0, w.Close())
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	var out bytes.Buffer
	w := must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

func stored(t testing.TB, name string, data []byte) Tar {
	dir := t.TempDir()
	must(0, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	return Tar{Store: repotest.Folder(t, dir), Name: name, Size: int64(len(data)), Codec: codec.BySuffix(filepath.Ext(name))}
}

func read(t *testing.T, tar Tar) (repotest.Files, error) {
	return repotest.ReadSource(t.Context(), tar.Files)
}

func TestFilesOfEverySize(t *testing.T) {
	var members []tar.Header
	want := repotest.Files{"p": repotest.Directory}
	for i, size := range []int{0, 1, 511, 512, 40_000, fileset.SmallFile, 3, fileset.SmallFile + 1, 3 << 20, 7} {
		members = append(members, file(fmt.Sprint("/", i, []string{"", "_vm"}[i%2]), size))
		want["p"+members[i].Name] = content(members[i])
	}
	data := pack(members...)
	for _, tar := range []Tar{stored(t, "a.tar", data), stored(t, "a.tar.gz", gzipped(data)), overNetwork(stored(t, "a.tar", data))} {
		tar.Prefix, tar.Rooted = "p", true
		repotest.Same(t, must(read(t, tar)), want)
	}
}

func TestNothingLeadsOutside(t *testing.T) {
	for _, h := range []tar.Header{
		file("../x", 1), file("/x", 1), file("a/../../x", 1), file("a//x", 1),
		{Name: "../", Typeflag: tar.TypeDir},
		{Name: "x", Typeflag: tar.TypeLink, Linkname: "y"},
		{Name: "base", Typeflag: tar.TypeSymlink, Linkname: "y"},
		{Name: "pg_tblspc/1/x", Typeflag: tar.TypeSymlink, Linkname: "y"},
		{Name: "x", Typeflag: tar.TypeChar},
		{Name: "x", Typeflag: tar.TypeFifo},
	} {
		_, err := read(t, stored(t, "a.tar", pack(h)))
		repotest.WantDamage(t, err, strings.TrimSuffix(h.Name, "/"))
	}
	links := pack(tar.Header{Name: "pg_wal", Typeflag: tar.TypeSymlink, Linkname: "y"}, tar.Header{Name: "pg_tblspc/7/", Typeflag: tar.TypeSymlink, Linkname: "y"})
	repotest.Same(t, must(read(t, stored(t, "a.tar", links))), repotest.Files{"pg_wal": repotest.Directory})
}

func TestEveryCutIsDamage(t *testing.T) {
	data := pack(file("a", 600), file("1", 512), file("c", 0))
	for length := 0; length < len(data); length += 128 {
		for _, tar := range []Tar{stored(t, "a.tar", data[:length]), stored(t, "a.tar.gz", gzipped(data[:length]))} {
			_, err := read(t, tar)
			repotest.WantDamage(t, err, "a.tar")
		}
	}
}

func TestDamageThatLooksLikeTheEnd(t *testing.T) {
	data := pack(file("a", 512), file("b", 512), file("c", 512))
	packed := gzipped(data)
	packed[len(packed)-6] ^= 1
	_, err := read(t, stored(t, "a.tar.gz", packed))
	repotest.WantDamage(t, err, "checksum")

	clear(data[1024:2048])
	_, err = read(t, stored(t, "a.tar", data))
	repotest.WantDamage(t, err, "has data after the zeros")
}

// network counts requests, and fails those past a limit.
type network struct {
	blob.Store
	requests atomic.Int64
	limit    int64
}

func overNetwork(tar Tar) Tar {
	tar.Store = &network{Store: tar.Store, limit: 1 << 30}
	return tar
}

func (n *network) Remote() bool { return true }

func (n *network) Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if n.requests.Add(1) > n.limit {
		return nil, &blob.AccessError{Place: name, Err: io.ErrUnexpectedEOF}
	}
	return n.Store.Open(ctx, name, offset, length)
}

func TestPlainTarsAreReadSparingly(t *testing.T) {
	members := []tar.Header{file("1", 8<<20)}
	for i := range 500 {
		members = append(members, file(fmt.Sprint(i, "_vm"), 8192))
	}
	tar := overNetwork(stored(t, "a.tar", pack(members...)))
	store := tar.Store.(*network)
	small := repo.Visitor{
		Want: func(e repo.Entry) (bool, error) { return e.Path != "1", nil },
		Read: func(context.Context, repo.Entry, io.Reader) error { return nil },
	}
	must(0, fileset.Walk(t.Context(), tar.Files, small))
	if requests, bytes := store.requests.Load(), store.BytesRead(); requests > 6 || bytes > 5<<20 {
		t.Errorf("4 MB in 500 files took %d requests for %d bytes", requests, bytes)
	}

	store.limit = store.requests.Load() + 2
	small.Damaged = func(d *repo.DamageError) { t.Errorf("a lost connection is taken for damage: %v", d) }
	if _, ok := errors.AsType[*blob.AccessError](fileset.Walk(t.Context(), tar.Files, small)); !ok {
		t.Error("a lost connection is not reported")
	}
}

func FuzzFiles(f *testing.F) {
	f.Add(pack(file("a", 600), tar.Header{Name: "d/", Typeflag: tar.TypeDir}, file(strings.Repeat("long", 40), 1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		err := fileset.Walk(t.Context(), stored(t, "a.tar", data).Files, repo.Visitor{
			Want: func(e repo.Entry) (bool, error) {
				if !filepath.IsLocal(e.Path) {
					t.Errorf("got the path %q", e.Path)
				}
				return true, nil
			},
			Read: func(context.Context, repo.Entry, io.Reader) error { return nil },
		})
		if err != nil {
			repotest.WantDamage(t, err, "a.tar")
		}
	})
}
