package scan

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/internal/redo/xact"
	"github.com/pgahead/pgahead/page"
	"github.com/pgahead/pgahead/wal"
)

// Loss narrows a Request to the rows that one transaction took away. The cluster must
// be as of just before its commit record. Those rows are then still visible, no vacuum
// can have removed them, and each leads through the transaction's own versions to its fate.
type Loss struct {
	// Updated asks for the rows that it overwrote, in place of those that it deleted,
	// truncated or dropped.
	Updated bool
	Commit  *xact.Outcome
	Trail   *Trail
}

// committed returns the transaction and the subtransactions that commit with it.
func (l *Loss) committed() map[page.XID]bool {
	own := map[page.XID]bool{l.Commit.XID: true}
	for _, xid := range l.Commit.SubXIDs {
		own[xid] = true
	}
	return own
}

// fate is what the transaction does to a row.
type fate int

const (
	kept fate = iota
	deleted
	updated
)

// isLost reports whether a visible tuple is one of those asked for, and counts the other kind.
func (w *worker) isLost(p *part, id tuple.ID, t tuple.Heap) (bool, error) {
	f, err := w.fateOf(p, id, t)
	if err != nil || f == kept {
		return false, err
	}
	asked := (f == updated) == w.request.Loss.Updated
	if !asked {
		w.otherLost.Add(1)
	}
	return asked, nil
}

// fateOf follows a visible tuple through the versions that the transaction gives it.
func (w *worker) fateOf(p *part, id tuple.ID, t tuple.Heap) (fate, error) {
	f := kept
	for range w.longestChain() {
		if p.emptied {
			return deleted, nil
		}
		by, err := t.Deleter(w.outcomes)
		if err != nil || !w.own[by] {
			return f, p.heap.damage(id, err)
		}
		if f == kept && p.indexRel != nil {
			if id, err = w.visibleFrom(p, id); err != nil {
				return kept, err
			}
		}
		switch next := t.Next(); next {
		case id:
			return deleted, nil
		case tuple.Moved:
			if p, id = w.destinationOf(p, id); p == nil {
				return updated, nil
			}
		default:
			id = next
		}
		if t, err = w.versionAt(p, id); err != nil {
			return kept, err
		} else if !w.own[t.Inserter()] {
			return kept, p.heap.damage(id, fmt.Errorf("it should be a version that transaction %d made", by))
		}
		f = updated
	}
	return kept, p.heap.damage(id, errors.New("its chain of versions is a loop"))
}

// longestChain is more than the versions that one row can have.
func (r *run) longestChain() int64 {
	last := r.parts[len(r.parts)-1]
	return (last.base + int64(last.heap.blocks)) * maxHeapSlot
}

// destinationOf returns where a row was moved, or nil if that is outside the table or unknown.
func (w *worker) destinationOf(from *part, id tuple.ID) (*part, tuple.ID) {
	if m := w.request.Loss.Trail.moves[rowPlace{from.rel.Files, id}]; m != nil {
		for _, to := range m.to {
			if p := w.partIn(to.files); p != nil && p != from {
				return p, to.id
			}
		}
	}
	w.unfollowed.Add(1)
	return nil, id
}

func (p *Plan) partIn(files wal.Relation) *part {
	if i := slices.IndexFunc(p.parts, func(part *part) bool { return part.rel.Files == files }); i >= 0 {
		return p.parts[i]
	}
	return nil
}

// inPage calls read with the page of a tuple, and names that tuple in its error.
func (w *worker) inPage(p *part, id tuple.ID, read func(*page.Page) error) error {
	buffer, err := p.heap.get(w.ctx, id.Block, &w.chainReads)
	if err != nil {
		return err
	}
	defer buffer.Release()
	pg, err := p.heap.heapPage(buffer.Block(), buffer, nil)
	if err != nil {
		return err
	}
	return p.heap.damage(id, read(pg))
}

// visibleFrom returns the place of the visible version of a row that an index names.
func (w *worker) visibleFrom(p *part, id tuple.ID) (tuple.ID, error) {
	err := w.inPage(p, id, func(pg *page.Page) (err error) {
		_, id.Slot, err = followChain(pg, id.Slot, w.outcomes)
		return err
	})
	return id, err
}

// versionAt returns the header of a tuple, valid until the next call.
func (w *worker) versionAt(p *part, id tuple.ID) (tuple.Heap, error) {
	return w.version[:], w.inPage(p, id, func(pg *page.Page) error {
		if id.Slot-1 >= pg.LastSlot() || pg.Line(id.Slot).State() != page.Normal {
			return errors.New("an update leads to it, but the page has no such tuple")
		}
		t, err := heapTuple(pg, pg.Line(id.Slot))
		copy(w.version[:], t)
		return err
	})
}
