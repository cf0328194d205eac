package pgbackrest

import (
	"hash"
	"io"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/codec"
	sums "github.com/pgahead/pgahead/internal/sys/checksum"
)

// An encoding is how plain bytes were turned into stored ones.
type encoding struct {
	keys  keyring
	codec *codec.Codec // nil for none
}

// codecFor returns the codec that pgBackRest calls name, which is also its suffix.
func codecFor(name string) (c *codec.Codec, known bool) {
	switch name {
	case "gz", "lz4", "zst", "bz2":
		return codec.BySuffix("." + name), true
	}
	return nil, name == "none"
}

func (e encoding) suffix() string {
	if e.codec == nil {
		return ""
	}
	return e.codec.Suffixes[0]
}

// decode returns the plain bytes of stored. Raw bytes have the shortest headers that
// cipher and codec allow. Closing the result does not close stored.
func (e encoding) decode(stored io.Reader, raw bool) (io.ReadCloser, error) {
	compressed, err := e.keys.decrypt(stored, raw)
	if err != nil || e.codec == nil {
		return compressed, err
	}
	open := e.codec.Open
	if raw && e.suffix() == ".gz" {
		open = codec.OpenZlib
	}
	plain, err := open(compressed)
	if err != nil {
		compressed.Close()
		return nil, cutShort(err)
	}
	return readCloser{plain, func() { plain.Close(); compressed.Close() }}, nil
}

type readCloser struct {
	io.Reader
	close func()
}

func (r readCloser) Close() error {
	r.close()
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// failing returns a reader that has only an error to give.
func failing(err error) io.ReadCloser {
	return io.NopCloser(readerFunc(func([]byte) (int, error) { return 0, err }))
}

// A checksum is a SHA-1 in the making, with the value that it should reach.
type checksum struct {
	want digest
	hash hash.Hash // nil if there is none to reach
}

func expect(want digest) checksum {
	if want == (digest{}) {
		return checksum{}
	}
	return checksum{want, sums.NewSHA1()}
}

// longFile is a variable for tests.
var longFile int64 = 32 << 20

// expectOf is expect for a file of some size. The hashing of a long one overlaps its decoding.
func expectOf(want digest, size int64) checksum {
	c := expect(want)
	if c.hash != nil && size >= longFile {
		c.hash = sums.Behind(c.hash)
	}
	return c
}

func (c checksum) Write(p []byte) (int, error) {
	if c.hash != nil {
		c.hash.Write(p)
	}
	return len(p), nil
}

// hashedAtOnce is large because a hash may give way to another goroutine, whose decoder
// then pushes this one's window out of the processor's cache.
const hashedAtOnce = 1 << 20

// read reads and hashes as much as fits.
func (c checksum) read(r io.Reader, p []byte) (n int, err error) {
	n, err = repo.Fill(r, p[:min(len(p), hashedAtOnce)])
	c.Write(p[:n])
	return n, err
}

func (c checksum) holds() bool { return c.hash == nil || digest(c.hash.Sum(nil)) == c.want }
