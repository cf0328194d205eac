// Package codec decompresses what backup tools and archivers write.
package codec

import (
	"bytes"
	"compress/bzip2"
	"io"
	"slices"

	"github.com/klauspost/compress/snappy"
	"github.com/ulikunitz/xz"
)

// A Codec is a way to compress a file.
type Codec struct {
	Program  string
	Suffixes []string // with their dots
	magics   []string
	// Checked says that every stream has a checksum of its content.
	Checked bool
	// Open returns the plain bytes. Closing its result does not close r.
	Open func(r io.Reader) (io.ReadCloser, error)
}

var all = []*Codec{
	{"gzip", []string{".gz"}, []string{"\x1f\x8b"}, true, openGzip},
	{"lz4", []string{".lz4"}, []string{"\x04\x22\x4d\x18"}, false, openLZ4},
	// pzstd begins with a skippable frame.
	{"zstd", []string{".zst", ".zstd"}, []string{"\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"}, false, openZstd},
	{"bzip2", []string{".bz2"}, []string{"BZh"}, true, func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil }},
	{"xz", []string{".xz"}, []string{"\xfd7zX"}, true, openXZ},
	{"snappy", []string{".snappy"}, []string{"\xff\x06\x00\x00"}, true, func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(snappy.NewReader(r)), nil }},
}

// Magics returns the bytes with which a stream may begin.
func (c *Codec) Magics() []string { return c.magics }

// MagicLength is how many bytes ByContent needs.
const MagicLength = 4

// ByContent returns the codec with which a file begins, or nil.
func ByContent(head []byte) *Codec {
	return find(func(c *Codec) bool {
		return slices.ContainsFunc(c.magics, func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) })
	})
}

// BySuffix returns the codec for the end of a name, such as ".gz", or nil.
func BySuffix(suffix string) *Codec {
	return find(func(c *Codec) bool { return slices.Contains(c.Suffixes, suffix) })
}

func find(match func(*Codec) bool) *Codec {
	if i := slices.IndexFunc(all, match); i >= 0 {
		return all[i]
	}
	return nil
}

func openXZ(r io.Reader) (io.ReadCloser, error) {
	d, err := xz.NewReader(r)
	return io.NopCloser(d), err
}
