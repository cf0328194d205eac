package page_test

import (
	"encoding/binary"
	"errors"
	"testing"

	"github.com/pgahead/pgahead/page"
)

func TestVerify(t *testing.T) {
	set := func(offset int, value uint16) func(*page.Page) {
		return func(p *page.Page) { binary.LittleEndian.PutUint16(p[offset:], value) }
	}
	for _, c := range []struct {
		name                  string
		change                func(*page.Page)
		with, without, layout error
	}{
		{"sound", func(*page.Page) {}, nil, nil, nil},
		{"all zeros", func(p *page.Page) { clear(p[:]) }, nil, nil, nil},
		{"first sector zeroed", func(p *page.Page) { clear(p[:512]) }, page.ErrHeader, page.ErrHeader, nil},
		{"changed item", set(8000, 7), page.ErrChecksum, nil, nil},
		{"unknown flag", set(10, 8), page.ErrChecksum, page.ErrHeader, nil},
		{"lower past upper", set(12, 8190), page.ErrChecksum, page.ErrHeader, nil},
		{"upper past special", set(14, 8190), page.ErrChecksum, page.ErrHeader, nil},
		{"special past the end", set(16, 8200), page.ErrChecksum, page.ErrHeader, nil},
		{"unaligned special", set(16, 8180), page.ErrChecksum, page.ErrHeader, nil},
		{"lower in the header", set(12, 20), page.ErrChecksum, nil, page.ErrHeader},
		{"other layout", set(18, 0x2003), page.ErrChecksum, nil, page.ErrHeader},
	} {
		var p page.Page
		p.Init(16)
		p[page.Size-1] = 1
		p.SetChecksum(3)
		c.change(&p)
		with, without, layout := p.Verify(3, true), p.Verify(3, false), p.VerifyLayout()
		if !errors.Is(with, c.with) || !errors.Is(without, c.without) || !errors.Is(layout, c.layout) {
			t.Errorf("%s: with checksums %v; without %v; layout %v", c.name, with, without, layout)
		}
	}
}

func TestChecksumDependsOnTheBlockNumber(t *testing.T) {
	var p page.Page
	if p.SetChecksum(3); !p.IsZero() {
		t.Error("a page that was never initialised got a checksum")
	}
	p.Init(0)
	p.SetChecksum(3)
	if err := p.Verify(4, true); !errors.Is(err, page.ErrChecksum) {
		t.Errorf("a page in the wrong place: %v", err)
	}
}
