package btree

import (
	"cmp"
	"errors"

	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/internal/redo/items"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// The first blocks of a split. The neighbour is the page that was to the right
// of the one that splits, if there was one.
const (
	leftBlock = iota
	rightBlock
	neighbourBlock
)

var errNoHalf = errors.New("the split lacks the reference to one of its halves")

// split is what a SPLIT_L or SPLIT_R record says of all its pages.
//
//	main data: level u32, first slot that goes right u16, the new tuple's slot u16,
//	           its position in a posting list u16
type split struct {
	level               uint32
	firstRight, newSlot page.Slot
	postingAt           int

	left, right, neighbour page.Number
}

func readSplit(rec *wal.Record) (split, error) {
	f := redo.Read(rec.Data)
	s := split{level: f.U32(), firstRight: f.Slot(), newSlot: f.Slot(), postingAt: int(f.U16())}
	left, right := rec.Block(leftBlock), rec.Block(rightBlock)
	if left == nil || right == nil {
		return s, errNoHalf
	}
	s.left, s.right = left.Number, right.Number
	if neighbour := rec.Block(neighbourBlock); neighbour != nil {
		s.neighbour = neighbour.Number
	}
	return s, f.Err()
}

// splitLeft rebuilds the page that splits from the tuples that it keeps.
//
//	block data: [the new tuple, if it goes left or splits a posting list] high key
func splitLeft(env *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	s, errRecord := readSplit(rec)
	n, errPage := readNode(p)
	if err := cmp.Or(errRecord, errPage); err != nil {
		return err
	}
	goesLeft := kindOf(rec) == kindSplitLeft
	added, id, data, err := s.newTuple(p, blk.Data, goesLeft)
	if err != nil {
		return err
	}
	key, _, err := nextTuple(data)
	if err != nil {
		return err
	}
	old := &env.Scratch
	*old = *p
	node{left: n.left, right: s.right, level: n.level, flags: splitIncomplete | leafFlag(s.level)}.init(p)
	err = items.Append(p, key)
	for slot := n.firstData(); slot <= s.firstRight && err == nil; slot++ {
		if goesLeft && slot == s.newSlot {
			err = addWithTID(p, added, id, p.LastSlot()+1)
		}
		if slot < s.firstRight && err == nil {
			err = appendFrom(p, old, slot)
		}
	}
	return err
}

// newTuple takes the new tuple from the front of data, if it is there, and finds
// the tuple id that it will have. It splits a posting list on p for that.
func (s split) newTuple(p *page.Page, data []byte, goesLeft bool) (tuple []byte, id tid, rest []byte, err error) {
	if !goesLeft && s.postingAt == 0 {
		return nil, id, data, nil
	}
	if tuple, rest, err = nextTuple(data); err != nil {
		return nil, id, nil, err
	}
	if s.postingAt == 0 {
		return tuple, tid(tuple), rest, nil
	}
	id, err = splitPosting(p, s.newSlot-1, s.postingAt, tuple)
	return tuple, id, rest, err
}

// nextTuple takes a tuple and its padding from the front of data.
func nextTuple(data []byte) (tuple, rest []byte, err error) {
	if tuple, err = items.IndexTuple(data); err != nil {
		return nil, nil, err
	}
	size := items.Align(len(tuple))
	if size > len(data) {
		return nil, nil, redo.ErrShort
	}
	return data[:size], data[size:], nil
}

// splitRight builds the new page, whose block data holds all its tuples.
func splitRight(_ *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	s, err := readSplit(rec)
	if err != nil {
		return err
	}
	node{left: s.left, right: s.neighbour, level: s.level, flags: leafFlag(s.level)}.init(p)
	return fill(p, blk.Data)
}

func splitNeighbour(_ *redo.Env, rec *wal.Record, _ *wal.Block, p *page.Page) error {
	s, err := readSplit(rec)
	if err != nil {
		return err
	}
	return setLeft(p, s.right)
}

// finishSplit notes on the left half of a split that the parent now points to
// the right half.
func finishSplit(_ *redo.Env, _ *wal.Record, _ *wal.Block, p *page.Page) error {
	return editNode(p, func(n node) node { n.flags &^= splitIncomplete; return n })
}

// buildRoot builds a new root: an empty leaf, or the parent of the old root's halves.
//
//	main data:  block u32, level u32
//	block data: the tuples
func buildRoot(_ *redo.Env, rec *wal.Record, blk *wal.Block, p *page.Page) error {
	f := redo.Read(rec.Data)
	_, level := f.U32(), f.U32()
	node{level: level, flags: isRoot | leafFlag(level)}.init(p)
	if level == 0 {
		return f.Err()
	}
	return fill(p, blk.Data)
}

// fill puts tuples on the empty page p. They are the bytes between a page's free
// and special space, so the last comes first.
func fill(p *page.Page, tuples []byte) error {
	count := 0
	for rest := tuples; len(rest) > 0; count++ {
		var err error
		if _, rest, err = nextTuple(rest); err != nil {
			return err
		}
	}
	lower, upper := page.HeaderSize+count*page.LineSize, specialAt-len(tuples)
	if lower > upper {
		return items.ErrFull
	}
	p.SetLower(lower)
	p.SetUpper(upper)
	copy(p[upper:], tuples)
	for s := page.Slot(count); s > 0; s-- {
		tuple, rest, _ := nextTuple(tuples) // checked above
		p.SetLine(s, page.MakeLine(page.Normal, specialAt-len(tuples), len(tuple)))
		tuples = rest
	}
	return nil
}
