package scan

import (
	"errors"
	"fmt"
	"io"

	"github.com/pgahead/pgahead/bufpool"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// maxHeapSlot is the most line pointers that a heap page can have.
const maxHeapSlot = (page.Size - page.HeaderSize) / (24 + page.LineSize)

// heapPage returns the page of a stream's item, or says what is wrong with it.
func (f *fork) heapPage(block bufpool.Block, buffer *bufpool.Buffer, err error) (*page.Page, error) {
	if _, aboutPage := err.(*bufpool.PageError); aboutPage {
		return nil, f.pageDamage(page.Number(block), err)
	} else if err != nil {
		return nil, err
	}
	p := pageOf(buffer)
	if !p.IsNew() && (p.Special() != f.special || p.Lower() < page.HeaderSize || p.LastSlot() > maxHeapSlot) {
		return nil, f.pageDamage(page.Number(block), errors.New("its header is not that of a table's page"))
	}
	return p, nil
}

// heapTuple returns the tuple that a normal line pointer points at.
func heapTuple(p *page.Page, line page.Line) (tuple.Heap, error) {
	start, end := line.Offset(), line.Offset()+line.Len()
	if start < p.Upper() || start%8 != 0 || line.Len() < tuple.HeapHeaderSize || end > min(p.Special(), page.Size) {
		return nil, fmt.Errorf("its line pointer gives it bytes %d to %d of the page", start, end)
	}
	return tuple.Heap(p[start:end:end]), nil
}

func visible(p *page.Page, t tuple.Heap, o tuple.Outcomes) (bool, error) {
	if p.Flags()&page.AllVisible != 0 {
		return true, nil
	}
	return t.Visible(o)
}

// walk visits the visible tuples of a stream's pages until the stream pauses.
// It passes every error to check, and goes on if that returns nil.
func (f *fork) walk(stream *readstream.Stream[struct{}], o tuple.Outcomes,
	visit func(tuple.ID, tuple.Heap) error, check func(error) error) error {
	for {
		item, err := stream.Next()
		if err == io.EOF {
			return nil
		}
		p, err := f.heapPage(item.Block, item.Buffer, err)
		if err == nil && p.IsNew() && f.heldRows != nil && f.heldRows(page.Number(item.Block)) {
			err = f.pageDamage(page.Number(item.Block), errors.New("it is all zeros, but the visibility map shows that it was in use"))
		}
		if err != nil {
			err = check(err)
		} else {
			err = f.walkPage(p, page.Number(item.Block), o, visit, check)
		}
		if err != nil {
			return err
		}
	}
}

func (f *fork) walkPage(p *page.Page, block page.Number, o tuple.Outcomes,
	visit func(tuple.ID, tuple.Heap) error, check func(error) error) error {
	for slot, last := page.Slot(1), p.LastSlot(); slot <= last; slot++ {
		line := p.Line(slot)
		if line.State() != page.Normal {
			continue
		}
		id, seen := tuple.ID{Block: block, Slot: slot}, false
		t, err := heapTuple(p, line)
		if err == nil {
			seen, err = visible(p, t, o)
		}
		if seen || err == nil && f.alsoVisit != nil && f.alsoVisit(t) {
			err = visit(id, t)
		} else if err != nil {
			err = f.damage(id, err)
		}
		if err != nil {
			if err = check(err); err != nil {
				return err
			}
		}
	}
	return nil
}

// followChain returns the visible version, if there is one, of the row that an
// index finds at slot, and the slot that it or the damage is in.
func followChain(p *page.Page, slot page.Slot, o tuple.Outcomes) (tuple.Heap, page.Slot, error) {
	if slot-1 >= p.LastSlot() || p.Line(slot).State() == page.Unused {
		return nil, max(slot, 1), errors.New("the index has an entry for it, but the page has no such tuple")
	}
	root := slot
	if line := p.Line(slot); line.State() == page.Redirect {
		if slot = page.Slot(line.Offset()); slot-1 >= p.LastSlot() || p.Line(slot).State() != page.Normal {
			return nil, root, fmt.Errorf("it is redirected to slot %d, which has no tuple", slot)
		}
	}
	var inserter page.XID
	for step := range maxHeapSlot {
		if slot-1 >= p.LastSlot() || p.Line(slot).State() != page.Normal {
			return nil, slot, nil
		}
		t, err := heapTuple(p, p.Line(slot))
		switch {
		case err != nil:
			return nil, slot, err
		case step > 0 && t.Inserter() != inserter:
			return nil, slot, nil
		case t.HeapOnly() == (slot == root):
			return nil, slot, errors.New("its heap-only flag contradicts the way that the index reaches it")
		}
		if seen, err := visible(p, t, o); seen {
			return t, slot, nil
		} else if err != nil {
			return nil, slot, err
		}
		previous := slot
		if slot, inserter, err = t.Successor(o); err != nil {
			return nil, previous, err
		}
	}
	return nil, root, errors.New("its chain of versions is a loop")
}
