package walg

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/ulikunitz/xz/lzma"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/repo/codec"
	"github.com/pgahead/pgahead/internal/sys/failure"
)

// object is a tar or a file of WAL.
type object struct {
	store blob.Store
	name  string
	codec *codec.Codec // nil if it is not compressed
}

func (o object) place() string { return o.store.Locate(o.name) }

// Only WAL-G writes these two, and neither has a checksum or a magic number.
var (
	lzmaCodec   = &codec.Codec{Program: "lzma", Open: openLZMA}
	brotliCodec = &codec.Codec{Program: "brotli", Open: func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(brotli.NewReader(r)), nil }}
)

// codecFor returns nil for a plain object.
func codecFor(place, suffix, wayRound string) (*codec.Codec, error) {
	switch suffix {
	case "", ".":
		return nil, nil
	case ".lz4", ".zst", ".gz":
		return codec.BySuffix(suffix), nil
	case ".lzma":
		return lzmaCodec, nil
	case ".br":
		return brotliCodec, nil
	}
	return nil, failure.Unsupported.Errorf("%s is compressed with %s, which pgahead does not read: %s", place, suffix[1:], wayRound)
}

// maxDictionary is 16 times what WAL-G uses. The decoder allocates what a header asks for.
const maxDictionary = 128 << 20

func openLZMA(r io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReader(r)
	head, err := in.Peek(lzma.HeaderLen)
	if err != nil {
		return nil, err
	} else if size := binary.LittleEndian.Uint32(head[1:]); size > maxDictionary {
		return nil, fmt.Errorf("it asks for a dictionary of %d bytes, and the limit is %d", size, maxDictionary)
	}
	d, err := lzma.NewReader(in)
	return io.NopCloser(d), err
}

// open returns the plain bytes. Its errors, and the reader's, have passed repo.Blame.
func (o object) open(ctx context.Context, k *keys) (io.ReadCloser, error) {
	stored, err := o.store.Open(ctx, o.name, 0, blob.ToEnd)
	if err != nil {
		return nil, repo.Blame(o.place(), err)
	}
	var in io.Reader = bufio.NewReaderSize(stored, 128<<10)
	if k.inUse() {
		in, err = k.decrypt(in)
	}
	plain := io.NopCloser(in)
	if err == nil && o.codec != nil {
		plain, err = o.codec.OpenWhole(in)
	}
	if err != nil {
		stored.Close()
		return nil, repo.Blame(o.place(), err)
	}
	return &objectReader{o.place(), plain, stored}, nil
}

type objectReader struct {
	place         string
	plain, stored io.ReadCloser
}

func (r *objectReader) Read(p []byte) (int, error) {
	n, err := r.plain.Read(p)
	return n, repo.Blame(r.place, err)
}

func (r *objectReader) Close() error {
	r.plain.Close()
	return r.stored.Close()
}

// isLegible reports whether an object begins as a tar, a segment or a history file does.
func (o object) isLegible(ctx context.Context, k *keys) (bool, error) {
	head := make([]byte, 512)
	in, err := o.open(ctx, k)
	if err == nil {
		var n int
		n, err = io.ReadFull(in, head)
		head = head[:n]
		in.Close()
	}
	if _, damaged := errors.AsType[*repo.DamageError](err); damaged || err == io.EOF {
		return false, nil
	} else if err != nil && err != io.ErrUnexpectedEOF {
		return false, err
	}
	isTar := len(head) == 512 && string(head[257:262]) == "ustar"
	isSegment := len(head) == 512 && head[1] == 0xD1 && head[3] == 0
	return isTar || isSegment || historyLine.Match(head), nil
}
