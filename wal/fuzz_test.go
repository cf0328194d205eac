package wal_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pg/walfmt"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// inMemory is one partial segment at origin.
type inMemory []byte

func (m inMemory) Open(_ context.Context, _ wal.Timeline, start wal.LSN) (wal.Segment, error) {
	if start != origin {
		return wal.Segment{}, fs.ErrNotExist
	}
	return wal.Segment{Path: "memory", Content: io.NopCloser(bytes.NewReader(m)), Partial: true}, nil
}

func (inMemory) Later(context.Context, wal.Timeline, wal.LSN) ([]wal.LSN, error) { return nil, nil }

func FuzzPages(f *testing.F) {
	l := newLog(1, origin)
	l.add(10, 8090, 300, 17000, 5)
	_, data := l.Bytes()
	f.Add(data, false)
	f.Add(data[:9000], true)
	f.Fuzz(func(t *testing.T, data []byte, seek bool) {
		options := wal.Options{Seek: seek}
		if seek {
			options.Start = origin + 9000
		}
		r, _ := open(t, inMemory(data), aio.Config{Method: aio.Sync, CombineLimit: 16 << 10, Concurrency: 2}, options)
		for end := origin; ; {
			rec, err := r.Next(t.Context())
			if err != nil {
				return
			}
			if rec.LSN < end || rec.End <= rec.LSN || !walfmt.CRCMatches(rec.Raw) {
				t.Fatalf("after %s came the record from %s to %s", end, rec.LSN, rec.End)
			}
			end = rec.End
		}
	})
}

// imageBody is the body of a record with one image of a page whose bytes 100
// to 8000 are a hole.
func imageBody(flags byte, stored []byte) []byte {
	le := binary.LittleEndian
	body := le.AppendUint16(le.AppendUint16([]byte{0, 0x10, 0, 0}, uint16(len(stored))), 100)
	if body = append(body, flags|0x03); flags != 0 {
		body = le.AppendUint16(body, 7900)
	}
	return slices.Concat(body, make([]byte, 16), stored)
}

func decode(body []byte) (*wal.Record, error) {
	raw := append(make([]byte, walfmt.RecordHeaderSize), body...)
	binary.LittleEndian.PutUint32(raw, uint32(len(raw)))
	rec := new(wal.Record)
	return rec, rec.Decode(raw)
}

func imageBodies(t testing.TB) map[string][]byte {
	packed := bytes.Repeat([]byte{7}, 292)
	block := make([]byte, 1000)
	n, err := lz4.CompressBlock(packed, block, nil)
	if err != nil {
		t.Fatal(err)
	}
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	return map[string][]byte{
		"plain": imageBody(0, packed),
		"pglz":  imageBody(0x04, []byte{0x06, 7, 0x0f, 1, 255, 0x0f, 1, 0}),
		"lz4":   imageBody(0x08, block[:n]),
		"zstd":  imageBody(0x10, encoder.EncodeAll(packed, nil)),
	}
}

func TestImages(t *testing.T) {
	want := slices.Concat(bytes.Repeat([]byte{7}, 100), make([]byte, 7900), bytes.Repeat([]byte{7}, 192))
	for name, body := range imageBodies(t) {
		rec, err := decode(body)
		if err != nil {
			t.Fatal(name, err)
		}
		p := page.Page(bytes.Repeat([]byte{0xff}, page.Size))
		if err := rec.Blocks[0].Image.Restore(&p); err != nil || !bytes.Equal(p[:], want) {
			t.Errorf("%s: wrong page, or %v", name, err)
		}
	}
}

func FuzzRecord(f *testing.F) {
	for _, body := range imageBodies(f) {
		f.Add(body)
	}
	f.Add(slices.Concat([]byte{0, 0x20, 2, 0}, make([]byte, 16), []byte{3, 0x80, 0, 0, 1, 0, 0, 0, 253, 1, 0, 255, 1, 'a', 'b', 'c'}))
	f.Fuzz(func(t *testing.T, body []byte) {
		rec, err := decode(body)
		if err != nil {
			return
		}
		payload := len(rec.Data)
		for _, blk := range rec.Blocks {
			payload += len(blk.Data) + blk.Image.Len()
			if err := blk.Image.Restore(new(page.Page)); err == nil && blk.Image.Len() == 0 {
				t.Error("restored a page from no image")
			}
		}
		if payload > len(body) {
			t.Errorf("%d bytes of payload in %d", payload, len(body))
		}
	})
}
