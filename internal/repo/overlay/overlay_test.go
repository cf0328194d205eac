package overlay

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/fileset"
	"github.com/pgahead/pgahead/internal/repo/repotest"
	"github.com/pgahead/pgahead/page"
)

// streamed returns a source of one file that can be read only as it goes by.
func streamed(path string, data []byte, end error) fileset.Source {
	return func(_ context.Context, _ int, yield func(fileset.File) error) error {
		size := int64(len(data))
		f := fileset.File{Entry: repo.Entry{Path: path, Size: size}, Object: path, StoredSize: size, Stream: bytes.NewReader(data)}
		return yield(f.Through(func(_ context.Context, r io.Reader) (io.ReadCloser, error) {
			return io.NopCloser(io.MultiReader(r, iotest.ErrReader(end))), nil
		}))
	}
}

// layer takes a file's role from the end of its name.
func layer(files fileset.Source) Layer {
	return Layer{
		Files: files,
		Role: func(f fileset.File) (string, Role) {
			path, ending, _ := strings.Cut(f.Path, "-")
			return path, map[string]Role{"patch": Patched, "same": Inherited}[ending]
		},
		ReadPatch: func(r io.Reader, _ int64) (Patch, error) {
			var head [3]int64
			repotest.Must(0, binary.Read(r, binary.BigEndian, &head))
			p := Patch{head[0], head[1], make([]uint32, head[2])}
			return p, binary.Read(r, binary.BigEndian, p.Blocks)
		},
	}
}

func encode(p Patch, fill byte) []byte {
	data := repotest.Must(binary.Append(nil, binary.BigEndian, []int64{p.Size, p.Keep, int64(len(p.Blocks))}))
	data = repotest.Must(binary.Append(data, binary.BigEndian, p.Blocks))
	for _, block := range p.Blocks {
		data = append(data, bytes.Repeat([]byte{fill + byte(block)}, page.Size)...)
	}
	return data
}

// apply is the plain way: one patch at a time, on the whole file.
func apply(file []byte, p Patch, fill byte) []byte {
	result := make([]byte, p.Size)
	copy(result, file[:min(p.Keep, int64(len(file)))])
	for _, block := range p.Blocks {
		copy(result[min(int64(block)*page.Size, p.Size):], bytes.Repeat([]byte{fill + byte(block)}, page.Size))
	}
	return result
}

func TestChainsEqualPatchingInTurn(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		size := rapid.Map(rapid.Int64Range(0, 16), func(halves int64) int64 { return halves * page.Size / 2 })
		whole := func(seed int) []byte {
			data := make([]byte, size.Draw(r, "whole"))
			for i := range data {
				data[i] = byte(i%251 + seed)
			}
			return data
		}
		want := whole(0)
		c := &Chain{Full: streamed("1", want, io.EOF), TempDir: dir}
		defer c.Close()
		for i := range rapid.IntRange(1, 5).Draw(r, "layers") {
			files := streamed("1-same", nil, io.EOF)
			switch kind := rapid.IntRange(0, 5).Draw(r, "kind"); {
			case kind == 5:
				want = whole(i + 1)
				files = streamed("1", want, io.EOF)
			case kind < 4:
				p := Patch{size.Draw(r, "size"), size.Draw(r, "keep"), rapid.SliceOfDistinct(rapid.Uint32Range(0, 8), rapid.ID).Draw(r, "blocks")}
				slices.Sort(p.Blocks)
				want, files = apply(want, p, byte(16*i+1)), streamed("1-patch", encode(p, byte(16*i+1)), io.EOF)
			}
			c.Layers = slices.Insert(c.Layers, 0, layer(files))
		}
		if got, err := repotest.ReadSource(t.Context(), c.Files); err != nil || len(got) != 1 || got["1"] != string(want) {
			r.Fatalf("got %d bytes and %v, want %d other bytes", len(got["1"]), err, len(want))
		}
	})
}

func TestDamageInAnyLayer(t *testing.T) {
	bad := repo.Damaged("it", "fails its checksum")
	patch := func(end error, blocks ...uint32) fileset.Source {
		return streamed("1-patch", encode(Patch{page.Size, page.Size, blocks}, 1), end)
	}
	full, other := streamed("1", make([]byte, 2*page.Size), io.EOF), streamed("2", nil, io.EOF)
	for _, c := range []struct {
		words        string
		middle, full fileset.Source
	}{
		// The newest layer covers the file, so only the checksums need these read.
		{"fails its checksum", patch(io.EOF), streamed("1", make([]byte, 2*page.Size), bad)},
		{"fails its checksum", patch(bad, 0), full},
		{"fails its checksum", patch(bad), full},
		{"block 0 after block 1", patch(io.EOF, 1, 0), full},
		{"bytes follow", streamed("1-patch", append(encode(Patch{}, 0), 0), io.EOF), full},
		{"is missing from an incremental backup", other, full},
		{"lacks 1, which a later backup builds on", patch(io.EOF), other},
		{"is the second file", fileset.Join(patch(io.EOF), full), full},
	} {
		chain := &Chain{Layers: []Layer{layer(patch(io.EOF, 0)), layer(c.middle)}, Full: c.full, TempDir: t.TempDir()}
		for range 2 { // the index must not forget
			_, err := repotest.ReadSource(t.Context(), chain.Files)
			repotest.WantDamage(t, err, c.words)
		}
		chain.Close()
	}
}
