package scan

import (
	"context"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/datum"
	"github.com/pgahead/pgahead/internal/pg/nbtree"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// keyRange is the values of an index's first column that a scan wants. With
// either bound it holds no nulls; with neither it holds everything, unless
// only is set.
type keyRange struct {
	from, to []byte // inclusive; nil for no bound
	only     selection
	typ      *datum.Type
	key      catalog.Key
	column   [1]tuple.Column
	scratch  []byte
}

// selection narrows a range that has no bounds.
type selection uint8

const (
	everything selection = iota
	onlyValues
	onlyNulls
)

func (r *keyRange) bounded() bool { return r.from != nil || r.to != nil }

// locate returns -1, 0 or 1 as an index tuple lies before, within or after the
// range, in the index's order.
func (r *keyRange) locate(t tuple.Index) (int, error) {
	if !r.bounded() && r.only == everything {
		return 0, nil
	}
	var first [1][]byte
	if err := t.Split(first[:], r.column[:]); err != nil {
		return 0, err
	}
	switch null := first[0] == nil; {
	case null && r.only == onlyNulls, !null && r.only == onlyValues:
		return 0, nil
	case null:
		return nullSide(r.key), nil
	case r.only == onlyNulls:
		return -nullSide(r.key), nil
	}
	data, err := r.typ.Data(first[0], &r.scratch)
	if err != nil {
		return 0, err
	}
	if r.from != nil {
		if order, err := r.typ.Compare(data, r.from); order < 0 || err != nil {
			return -direction(r.key), err
		}
	}
	if r.to != nil {
		if order, err := r.typ.Compare(data, r.to); order > 0 || err != nil {
			return direction(r.key), err
		}
	}
	return 0, nil
}

// direction is 1 if greater values come later in the index, and else -1.
func direction(key catalog.Key) int {
	if key.Descending {
		return -1
	}
	return 1
}

// nullSide is 1 if nulls come after all values in the index, and else -1.
func nullSide(key catalog.Key) int {
	if key.NullsFirst {
		return -1
	}
	return 1
}

// node is a private copy of one page of a B-tree.
type node struct {
	nbtree.Node
	block page.Number
	page  page.Page
}

// tree reads the pages of a B-tree for one goroutine, and finds a range in them.
type tree struct {
	ctx      context.Context
	fork     *fork
	keys     keyRange
	backward bool
	stats    readstream.Stats
}

func (t *tree) read(n *node, block page.Number) error {
	if err := t.fork.copyPage(t.ctx, &n.page, block, &t.stats); err != nil {
		return err
	}
	return t.decode(n, block)
}

func (t *tree) decode(n *node, block page.Number) (err error) {
	n.block = block
	n.Node, err = nbtree.Decode(&n.page)
	return t.fork.pageDamage(block, err)
}

// locate places the item in a slot against the range.
func (t *tree) locate(n *node, slot page.Slot) (side int, err error) {
	item, err := n.Item(slot)
	if err == nil {
		side, err = t.keys.locate(tuple.Index(item))
	}
	return side, t.fork.pageDamage(n.block, err)
}

// search returns the first slot from first on whose item lies on the given side
// of the range or later, or the slot after the last.
func (t *tree) search(n *node, first page.Slot, side int) (page.Slot, error) {
	for end := n.Last + 1; first < end; {
		middle := first + (end-first)/2
		if at, err := t.locate(n, middle); err != nil {
			return 0, err
		} else if at < side {
			first = middle + 1
		} else {
			end = middle
		}
	}
	return first, nil
}

// descend reads into leaf the page at which the scan starts, and returns the
// place of the link that led there: block 0 if the leaf is the root.
func (t *tree) descend(leaf *node, root page.Number) (link tuple.ID, err error) {
	// A forward scan passes all that is before the range, a backward one all
	// that is not after it.
	side := 0
	if t.backward {
		side = 1
	}
	level := -1
	for block, steps := root, t.fork.blocks; steps > 0; steps-- {
		if err := t.read(leaf, block); err != nil {
			return link, err
		}
		if level >= 0 && leaf.Level != level {
			return link, t.fork.pageDamage(block, fmt.Errorf("it is on level %d, where level %d was expected", leaf.Level, level))
		}
		level = leaf.Level
		if passed, err := t.passed(leaf, side); err != nil {
			return link, err
		} else if passed {
			block = leaf.Right
			continue
		}
		if level == 0 {
			return link, nil
		}
		slot, err := t.search(leaf, leaf.First+1, side)
		if err != nil {
			return link, err
		}
		item, err := leaf.Item(slot - 1)
		if err != nil {
			return link, t.fork.pageDamage(block, err)
		}
		link, block, level = tuple.ID{Block: block, Slot: slot - 1}, item.Child(), level-1
	}
	return link, t.fork.pageDamage(root, errors.New("the links below it form a loop"))
}

// passed reports whether a descent has to move right from n, as it does where
// a crash left a split without its link from above.
func (t *tree) passed(n *node, side int) (bool, error) {
	if n.Right == nbtree.MetaBlock || n.Gone {
		return n.Gone, nil
	}
	at, err := t.locate(n, nbtree.HighKey)
	return at < side, err
}

// root reads the metapage.
func (t *tree) root() (page.Number, error) {
	buffer, err := t.fork.get(t.ctx, nbtree.MetaBlock, &t.stats)
	if err != nil {
		return 0, err
	}
	defer buffer.Release()
	root, err := nbtree.Root(pageOf(buffer))
	return root, t.fork.pageDamage(nbtree.MetaBlock, err)
}

// sibling is the page that follows n in the scan's direction, or block 0.
func (t *tree) sibling(n *node) page.Number {
	if t.backward {
		return n.Left
	}
	return n.Right
}
