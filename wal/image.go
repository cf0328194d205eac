package wal

import (
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/pgahead/pgahead/internal/pg/pglz"
	"github.com/pgahead/pgahead/page"
)

const (
	imageHasHole    = 0x01
	imageApply      = 0x02
	imagePglz       = 0x04
	imageLZ4        = 0x08
	imageZstd       = 0x10
	imageCompressed = imagePglz | imageLZ4 | imageZstd
)

// Image is a copy of a whole page inside a record, stored without the free
// space in its middle and perhaps compressed. The zero value is no image.
// It points into the record, and lasts as long as the record's bytes do.
type Image struct {
	stored              []byte
	holeStart, holeSize uint16
	flags               uint8
}

// Len is the number of bytes that the image takes in the log, or 0 if there is none.
func (im *Image) Len() int { return len(im.stored) }

// Applies reports whether redo replaces the page with the image. The images
// that wal_consistency_checking adds are only for comparison.
func (im *Image) Applies() bool { return im.flags&imageApply != 0 }

// Restore writes the image to p, with zeros for the free space. It does not
// give p the record's LSN or a checksum, as replay would. After an error the
// content of p is undefined.
func (im *Image) Restore(p *page.Page) error {
	if len(im.stored) == 0 {
		return errors.New("the block has no page image")
	}
	start, end := int(im.holeStart), int(im.holeStart+im.holeSize)
	packed := im.stored
	if im.flags&imageCompressed != 0 {
		packed = p[: page.Size-im.holeSize : page.Size-im.holeSize]
		if err := im.decompress(packed); err != nil {
			return fmt.Errorf("the page image does not decompress: %w", err)
		}
	} else {
		copy(p[:start], packed)
	}
	copy(p[end:], packed[start:])
	clear(p[start:end])
	return nil
}

// zstdDecoders is a pool because the goroutines that use one decoder share its lock.
var zstdDecoders = sync.Pool{New: func() any {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(1<<20)) // only wrong options fail
	return d
}}

// decompress fills dst exactly.
func (im *Image) decompress(dst []byte) error {
	var n int
	var err error
	switch {
	case im.flags&imagePglz != 0:
		return pglz.Decompress(dst, im.stored)
	case im.flags&imageLZ4 != 0:
		n, err = lz4.UncompressBlock(im.stored, dst)
	default:
		d := zstdDecoders.Get().(*zstd.Decoder)
		defer zstdDecoders.Put(d)
		var out []byte
		out, err = d.DecodeAll(im.stored, dst[:0])
		n = len(out)
	}
	if err == nil && n != len(dst) {
		err = fmt.Errorf("it holds %d bytes, not %d", n, len(dst))
	}
	return err
}

// decodeHeader reads the image header at h. It returns the length of the
// stored image and of the header.
func (im *Image) decodeHeader(h []byte) (stored uint16, n int, err error) {
	if len(h) < 5 {
		return 0, 0, errHeadersOverrun
	}
	stored, im.holeStart, im.flags, n = le.Uint16(h), le.Uint16(h[2:]), h[4], 5
	hasHole, compressed := im.flags&imageHasHole != 0, im.flags&imageCompressed != 0
	switch {
	case !compressed:
		im.holeSize = page.Size - stored
	case hasHole && len(h) < 7:
		return 0, 0, errHeadersOverrun
	case hasHole:
		im.holeSize, n = le.Uint16(h[5:]), 7
	}
	if stored == 0 || stored > page.Size || (compressed && stored == page.Size) ||
		hasHole != (im.holeStart != 0) || hasHole != (im.holeSize != 0) ||
		int(im.holeStart)+int(im.holeSize) > page.Size {
		return 0, 0, fmt.Errorf("a page image of %d bytes cannot have a hole of %d at %d", stored, im.holeSize, im.holeStart)
	}
	return stored, n, nil
}
