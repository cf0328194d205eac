package scan

import (
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/nbtree"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/readstream"
)

// cursor returns the entries of a range of a B-tree, in either direction. It
// follows the leaves' sibling links. The links in their parents only say what
// to read ahead, since after a crash a leaf may have none.
type cursor struct {
	tree
	// ahead shapes the stream of leaves; with MaxPins 0 there is none.
	ahead readstream.Options

	key tuple.Index // of the current entry, valid until the next call of next
	id  tuple.ID

	leaf      node
	low, high page.Slot // the leaf's items in range that are still to come
	ids       []byte    // the same of the current item's posting list
	more      bool      // the range may go on in the next leaf
	steps     int64     // leaves left before the links must be a loop

	link     tuple.ID // in a parent, to the last leaf that the stream was given
	parent   *node
	stream   *readstream.Stream[struct{}]
	expected readstream.Item[struct{}] // from the stream, and not yet reached
}

// seek starts the scan of c.keys.
func (c *cursor) seek() error {
	c.low, c.high, c.ids, c.more, c.steps = 0, 0, nil, false, int64(c.fork.blocks)
	root, err := c.root()
	if err != nil || root == nbtree.MetaBlock {
		return err
	}
	if c.link, err = c.descend(&c.leaf, root); err != nil {
		return err
	}
	return c.enterLeaf()
}

// next moves to the next entry, and reports whether there is one. As in the server,
// a posting list is taken in ascending order in either direction before PostgreSQL 19.
func (c *cursor) next() (bool, error) {
	for len(c.ids) == 0 {
		var err error
		switch {
		case c.low < c.high:
			err = c.nextItem()
		case c.more:
			err = c.nextLeaf()
		default:
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	if last := len(c.ids) - tuple.IDSize; c.backward && c.fork.dir.Control.Version >= 19 {
		c.id, c.ids = tuple.DecodeID(c.ids[last:]), c.ids[:last]
	} else {
		c.id, c.ids = tuple.DecodeID(c.ids), c.ids[tuple.IDSize:]
	}
	return true, nil
}

func (c *cursor) nextItem() error {
	slot := c.low
	if c.backward {
		c.high--
		slot = c.high
	} else {
		c.low++
	}
	if c.leaf.Dead(slot) {
		return nil
	}
	item, err := c.leaf.Item(slot)
	if err == nil {
		if c.key, c.ids, err = item.Entry(); err == nil {
			return nil
		}
	}
	return c.fork.pageDamage(c.leaf.block, err)
}

// enterLeaf finds the range's items in a leaf that has just been read.
func (c *cursor) enterLeaf() (err error) {
	leaf := &c.leaf
	if c.low, err = c.search(leaf, leaf.First, 0); err != nil {
		return err
	}
	if c.high, err = c.search(leaf, c.low, 1); err != nil {
		return err
	}
	c.more = c.sibling(leaf) != nbtree.MetaBlock
	if c.backward {
		c.more = c.more && c.low == leaf.First
	} else if c.more && !leaf.Gone {
		var side int
		side, err = c.locate(leaf, nbtree.HighKey)
		c.more = side <= 0
	}
	return err
}

func (c *cursor) nextLeaf() (err error) {
	from, block := c.leaf.block, c.sibling(&c.leaf)
	if c.steps--; c.steps < 0 {
		return c.fork.pageDamage(from, errors.New("the links between the leaves form a loop"))
	}
	if p := c.prefetched(block); p != nil {
		c.leaf.page = *p
		err = c.decode(&c.leaf, block)
	} else {
		err = c.read(&c.leaf, block)
	}
	if err != nil {
		return err
	}
	back := c.leaf.Left
	if c.backward {
		back = c.leaf.Right
	}
	if back != from || c.leaf.Level != 0 {
		return c.fork.pageDamage(block, fmt.Errorf("leaf %d links to it, but it is not a leaf that links back", from))
	}
	return c.enterLeaf()
}

// prefetched returns a leaf if it is the stream's next. A leaf that failed
// there is left for a plain read to report.
func (c *cursor) prefetched(block page.Number) *page.Page {
	if c.ahead.MaxPins == 0 {
		return nil
	}
	if c.stream == nil {
		c.parent, c.stream = new(node), readstream.New(c.ctx, c.fork.file, c.predict, c.ahead)
	}
	if c.expected.Buffer == nil {
		c.expected, _ = c.stream.Next()
	}
	buffer := c.expected.Buffer
	if buffer == nil || page.Number(c.expected.Block) != block {
		return nil
	}
	c.expected.Buffer = nil
	return pageOf(buffer)
}

// predict is the stream's source: the next link in the leaves' parents that
// may lead into the range. It gives up at any trouble.
func (c *cursor) predict() (readstream.Block, struct{}, bool) {
	if c.link.Block != nbtree.MetaBlock && c.loadParent(c.link.Block) && c.stepLink() {
		if item, err := c.parent.Item(c.link.Slot); err == nil {
			return readstream.Block(item.Child()), struct{}{}, true
		}
	}
	c.link.Block = nbtree.MetaBlock
	return 0, struct{}{}, false
}

func (c *cursor) loadParent(block page.Number) bool {
	return c.parent.block == block || c.read(c.parent, block) == nil && c.parent.Level == 1 && !c.parent.Gone
}

// stepLink moves c.link on by one. Between two links stands a key, which is
// the later link's own or else the high key of the parent on the left.
func (c *cursor) stepLink() bool {
	within := func(key page.Slot) bool {
		side, err := c.locate(c.parent, key)
		return err == nil && (c.backward && side >= 0 || !c.backward && side <= 0)
	}
	switch slot, next := c.link.Slot, c.sibling(c.parent); {
	case c.backward && slot > c.parent.First:
		c.link.Slot--
		return within(slot)
	case !c.backward && slot < c.parent.Last:
		c.link.Slot++
		return within(slot + 1)
	case next == nbtree.MetaBlock:
		return false
	case c.backward:
		ok := c.loadParent(next) && within(nbtree.HighKey)
		c.link = tuple.ID{Block: next, Slot: c.parent.Last}
		return ok
	default:
		ok := within(nbtree.HighKey) && c.loadParent(next)
		c.link = tuple.ID{Block: next, Slot: c.parent.First}
		return ok
	}
}

// close releases the stream, and returns what the cursor has read.
func (c *cursor) close() readstream.Stats {
	if c.stream != nil {
		c.stream.Close()
		c.stats.Add(c.stream.Stats())
		c.stream, c.expected.Buffer = nil, nil
	}
	return c.stats
}
