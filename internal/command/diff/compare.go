package diff

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/page"
)

// cost is the number of bytes that compare reads. Either item may be nil.
func cost(a, b *item) (n int64) {
	if a != nil && b != nil && a.kind == bytesItem {
		return 2 * min(a.size, b.size)
	}
	for _, it := range []*item{a, b} {
		if it != nil && it.kind == freeSpaceItem {
			n += it.size
		}
	}
	return n
}

// compare finds the differences between the items at one path, of which one may be nil.
func (w *worker) compare(ctx context.Context, path string, a, b *item) ([]Difference, error) {
	switch kind := cmp.Or(a, b).kind; {
	case kind == freeSpaceItem:
		first, err := w.checkFreeSpace(ctx, path, "first", a, b)
		if err != nil {
			return nil, err
		}
		second, err := w.checkFreeSpace(ctx, path, "second", b, a)
		return append(first, second...), err
	case a == nil || b == nil:
		return []Difference{onlyIn(path, a != nil)}, nil
	case kind == valuesItem:
		return compareValues(path, a.values, b.values), nil
	case kind == directoryItem:
		return nil, nil
	}
	found, err := w.compareBytes(ctx, path, a, b)
	if a.size != b.size {
		found = append(found, Difference{File: path, Kind: Length, Block: new(min(a.size, b.size) / page.Size),
			Reason: fmt.Sprintf("the length is %s in the first directory and %s in the second", units.Count(a.size, "byte"), units.Number(b.size))})
	}
	return found, err
}

func onlyIn(path string, first bool) Difference {
	if first {
		return Difference{File: path, Kind: OnlyFirst, Reason: "only in the first directory"}
	}
	return Difference{File: path, Kind: OnlySecond, Reason: "only in the second directory"}
}

// compareBytes compares as much as both items have.
func (w *worker) compareBytes(ctx context.Context, path string, a, b *item) ([]Difference, error) {
	first, err := w.open(a, 0)
	if err != nil {
		return nil, err
	}
	defer first.close()
	second, err := w.open(b, 1)
	if err != nil {
		return nil, err
	}
	defer second.close()

	d, blocks := Difference{File: path, Kind: Content}, 0
	for offset, end := int64(0), min(a.size, b.size); offset < end; offset += chunkSize {
		x, errX := first.chunk(ctx, offset, end)
		y, errY := second.chunk(ctx, offset, end)
		if err := cmp.Or(errX, errY); err != nil {
			return nil, err
		}
		for at := 0; at < len(x); at += page.Size {
			to := min(at+page.Size, len(x))
			if bytes.Equal(x[at:to], y[at:to]) {
				continue
			}
			if blocks++; blocks == 1 {
				d.Block = new((offset + int64(at)) / page.Size)
				d.Byte, d.Reason = describe(x[at:to], y[at:to], a.relation)
			}
		}
	}
	if blocks == 0 {
		return nil, nil
	} else if blocks > 1 {
		d.Reason += fmt.Sprintf("; %s differ", units.Count(blocks, "block"))
	}
	return []Difference{d}, nil
}

// describe finds the first byte at which two unequal blocks differ. On a
// relation's page that is nearly always the LSN or the checksum, so it also
// says what led to that.
func describe(x, y []byte, relation bool) (at *int64, reason string) {
	const afterChecksum = 10
	first := mismatch(x, y, 0)
	reason = fmt.Sprintf("0x%02X in the first directory and 0x%02X in the second", x[first], y[first])
	if relation && len(x) == page.Size && first < afterChecksum {
		if p, q := (*page.Page)(x), (*page.Page)(y); p.LSN() != q.LSN() {
			reason += fmt.Sprintf("; the LSNs are %v and %v", p.LSN(), q.LSN())
		}
		if next := mismatch(x, y, afterChecksum); next < page.Size {
			reason += fmt.Sprintf("; after LSN and checksum, byte %d differs (0x%02X and 0x%02X)", next, x[next], y[next])
		}
	}
	return new(int64(first)), reason
}

func mismatch(x, y []byte, from int) int {
	for from < len(x) && x[from] == y[from] {
		from++
	}
	return from
}

// checkFreeSpace reports the first invalid page of a free space map. Damage that
// the other directory shares byte for byte is no difference.
func (w *worker) checkFreeSpace(ctx context.Context, path, side string, it, other *item) ([]Difference, error) {
	if it == nil {
		return nil, nil
	}
	c, err := w.open(it, 0)
	if err != nil {
		return nil, err
	}
	defer c.close()
	for offset := int64(0); offset < it.size; offset += chunkSize {
		chunk, err := c.chunk(ctx, offset, it.size)
		if err != nil {
			return nil, err
		}
		for at := 0; at < len(chunk); at += page.Size {
			data, block := chunk[at:min(at+page.Size, len(chunk))], (offset+int64(at))/page.Size
			fault := freeSpaceFault(data, it.first+page.Number(block), it.checksums)
			if fault == nil {
				continue
			}
			if shared, err := w.holds(ctx, other, block*page.Size, data); err != nil {
				return nil, err
			} else if !shared {
				return []Difference{{File: path, Kind: Invalid, Block: &block, Reason: fmt.Sprintf("in the %s directory, %v", side, fault)}}, nil
			}
		}
	}
	return nil, nil
}

func freeSpaceFault(data []byte, n page.Number, checksums bool) error {
	if len(data) < page.Size {
		return errors.New("the file ends inside this page")
	}
	p := (*page.Page)(data)
	if err := p.Verify(n, checksums); err != nil || p.IsNew() {
		return err
	}
	if p.Lower() != page.HeaderSize || p.Upper() != page.Size {
		return errors.New("this is no page of a free space map")
	}
	return nil
}

// holds reports whether an item, which may be nil, has the same block, whole or cut short.
func (w *worker) holds(ctx context.Context, it *item, offset int64, data []byte) (bool, error) {
	end := offset + int64(len(data))
	if it == nil || it.size < end || len(data) < page.Size && it.size != end {
		return false, nil
	}
	c, err := w.open(it, 1)
	if err != nil {
		return false, err
	}
	defer c.close()
	theirs, err := c.chunk(ctx, offset, end)
	return bytes.Equal(theirs, data), err
}
