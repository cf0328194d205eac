package pagestore

import (
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// A compression has two functions that any goroutine may call. They may use the memory of to.
type compression struct {
	pack   func(to, plain []byte) []byte
	expand func(to, packed []byte) ([]byte, error)
}

var uncompressed = compression{
	func(_, plain []byte) []byte { return plain },
	func(_, packed []byte) ([]byte, error) { return packed, nil },
}

// compressionsFor has a recovery pack each unit quickly, and never expand one that a later
// image makes needless. A restore also has to write the whole backup, so it spends more
// time, on whole extents, to spill about half as much.
func compressionsFor(cfg *Config) (ofUnits, ofExtents compression) {
	if cfg.Base == nil {
		return compression{s2.Encode, s2.Decode}, uncompressed
	}
	return uncompressed, compression{packZstd, expandZstd}
}

// Only wrong options make these fail.
var (
	encoders = sync.Pool{New: func() any {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithEncoderCRC(false), zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true))
		return e
	}}
	decoders = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
		return d
	}}
)

func packZstd(to, plain []byte) []byte {
	e := encoders.Get().(*zstd.Encoder)
	defer encoders.Put(e)
	return e.EncodeAll(plain, to[:0])
}

func expandZstd(to, packed []byte) ([]byte, error) {
	d := decoders.Get().(*zstd.Decoder)
	defer decoders.Put(d)
	return d.DecodeAll(packed, to[:0])
}
