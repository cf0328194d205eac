package gin

import (
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
)

// A page of a posting tree has its upper bound after the header, and then its
// postings up to the header's lower offset. On a leaf they are segments, and
// on an inner page children: a page number and an item pointer each.
const (
	postingsAt  = page.HeaderSize + 8
	maxPostings = specialAt - postingsAt
	childSize   = 4 + redo.PointerSize
)

var errSegment = errors.New("a GIN posting list is malformed or does not fit the record")

func setPostings(p *page.Page, postings []byte) error {
	if len(postings) > maxPostings {
		return items.ErrFull
	}
	p.SetLower(postingsAt + copy(p[postingsAt:], postings))
	return nil
}

// children returns the room for an inner page's children, the offset in it of
// the one in slot s, and the offset of their end.
func children(p *page.Page, s page.Slot) (room []byte, at, end int, err error) {
	if s == 0 || int(s) > count(p) || count(p)*childSize > maxPostings {
		return nil, 0, 0, items.ErrSlot
	}
	return p[postingsAt:specialAt], int(s-1) * childSize, count(p) * childSize, nil
}

func setChildCount(p *page.Page, n int) {
	setCount(p, n)
	p.SetLower(postingsAt + n*childSize)
}

func insertChild(p *page.Page, data []byte, rightHalf page.Number) error {
	f := redo.Read(data)
	room, at, end, err := children(p, f.Slot())
	if err != nil {
		return err
	}
	if end+childSize > len(room) {
		return items.ErrFull
	}
	redo.PutPointerPage(room[at:], rightHalf)
	copy(room[at+childSize:], room[at:end])
	copy(room[at:], f.Bytes(childSize))
	setChildCount(p, count(p)+1)
	return f.Err()
}

func deleteChild(p *page.Page, s page.Slot) error {
	room, at, end, err := children(p, s)
	if err != nil {
		return err
	}
	copy(room[at:], room[at+childSize:end])
	setChildCount(p, count(p)-1)
	return nil
}

// What a record can do to one segment of a leaf.
const (
	deleteSegment = iota + 1
	insertSegment
	replaceSegment
	addToSegment
)

// editLeaf applies a list of edits, which name segments by their old position
// and in order. It builds the new postings in scratch.
func editLeaf(p *page.Page, data []byte, scratch *page.Page) error {
	if flags(p)&compressed == 0 {
		if err := compressLeaf(p, scratch); err != nil {
			return err
		}
	}
	if p.Lower() < postingsAt || p.Lower() > specialAt {
		return items.ErrHeader
	}
	edits, old := redo.Read(data), redo.Read(p[postingsAt:p.Lower()])
	out, position := newWriter(scratch), 0
	for range edits.U16() {
		target, action := int(edits.U8()), edits.U8()
		for ; position < target; position++ {
			out.write(takeSegment(&old))
		}
		switch action {
		case insertSegment:
			out.write(takeSegment(&edits))
			continue
		case replaceSegment:
			out.write(takeSegment(&edits))
			takeSegment(&old)
		case deleteSegment:
			takeSegment(&old)
		case addToSegment:
			out.merge(takeSegment(&old), edits.Bytes(int(edits.U16())*redo.PointerSize))
		default:
			return errSegment
		}
		position++
	}
	out.write(old.Rest())
	if edits.Err() != nil || old.Err() != nil || out.failed {
		return errSegment
	}
	return setPostings(p, out.data)
}

// compressLeaf converts a leaf that pg_upgrade has brought along from before
// PostgreSQL 9.4, which holds a plain array of item pointers.
func compressLeaf(p, scratch *page.Page) error {
	size := count(p) * redo.PointerSize
	if size > maxPostings {
		return errSegment
	}
	out := newWriter(scratch)
	if out.merge(nil, p[postingsAt:][:size]); out.failed {
		return errSegment
	}
	setFlags(p, flags(p)|compressed)
	setCount(p, 0)
	return setPostings(p, out.data)
}
