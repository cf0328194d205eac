package codec

import (
	"io"
	"io/fs"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A decoder's window takes up to megabytes, and a backup may have 100,000 streams.
var gzipDecoders, zlibDecoders, lz4Decoders, zstdDecoders sync.Pool

// pooled gives its decoder back when it is first closed.
type pooled struct {
	decoder io.Reader
	release func()
}

func (p *pooled) Read(b []byte) (int, error) {
	if p.decoder == nil {
		return 0, fs.ErrClosed
	}
	return p.decoder.Read(b)
}

func (p *pooled) Close() error {
	if p.decoder != nil {
		p.decoder = nil
		p.release()
	}
	return nil
}

func openGzip(r io.Reader) (io.ReadCloser, error) {
	d, ok := gzipDecoders.Get().(*gzip.Reader)
	if !ok {
		d = new(gzip.Reader)
	}
	if err := d.Reset(r); err != nil {
		return nil, err
	}
	return &pooled{d, func() { gzipDecoders.Put(d) }}, nil
}

// OpenZlib is [Codec.Open] for gzip's method in zlib's framing, which no file's name announces.
func OpenZlib(r io.Reader) (_ io.ReadCloser, err error) {
	d, ok := zlibDecoders.Get().(io.ReadCloser)
	if ok {
		err = d.(zlib.Resetter).Reset(r, nil)
	} else {
		d, err = zlib.NewReader(r)
	}
	if err != nil {
		return nil, err
	}
	return &pooled{d, func() { zlibDecoders.Put(d) }}, nil
}

func openLZ4(r io.Reader) (io.ReadCloser, error) {
	d, ok := lz4Decoders.Get().(*lz4.Reader)
	if !ok {
		d = lz4.NewReader(nil)
	}
	d.Reset(r)
	return &pooled{d, func() { d.Reset(nil); lz4Decoders.Put(d) }}, nil
}

func openZstd(r io.Reader) (_ io.ReadCloser, err error) {
	d, ok := zstdDecoders.Get().(*zstd.Decoder)
	if ok {
		err = d.Reset(r)
	} else {
		d, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(128<<20))
	}
	if err != nil {
		return nil, err
	}
	return &pooled{d, func() {
		if d.Reset(nil) == nil {
			zstdDecoders.Put(d)
		}
	}}, nil
}
