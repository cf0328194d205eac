package scan

import (
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/catalog"
	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/internal/pg/tuple"
	"github.com/pgahead/pgahead/readstream"
)

// printer is the memory with which a worker turns tuples into text.
type printer struct {
	values     [][]byte
	scratch    []byte
	toasters   []*toaster // of the parts that needed one last, the latest first
	toastReads readstream.Stats
	chainReads readstream.Stats // of the versions that a Loss leads through
	version    [tuple.HeapHeaderSize]byte
}

// maxToasters bounds the pages that a worker pins while it merges partitions.
const maxToasters = 2

// printHeap adds a visible tuple of a part's table to the output.
func (w *worker) printHeap(p *part, id tuple.ID, t tuple.Heap) error {
	if w.request.Loss != nil {
		if lost, err := w.isLost(p, id, t); !lost {
			return err
		}
	}
	if !w.request.Count {
		values := w.valuesFor(&p.heapRow)
		err := t.Split(values, p.heapRow.layout)
		if err == nil {
			err = w.print(p, values, p.heapRow.picks)
		}
		if err != nil {
			return p.heap.damage(id, err)
		}
	}
	return w.rowDone()
}

// printIndex adds a row to the output from its entry in a part's index.
func (w *worker) printIndex(p *part, id tuple.ID, t tuple.Index) error {
	if !w.request.Count {
		values := w.valuesFor(&p.indexRow)
		err := t.Split(values, p.indexRow.layout)
		if err == nil {
			err = w.print(p, values, p.indexRow.picks)
		}
		if err != nil {
			return fmt.Errorf("%w: %s: %s, the entry for tuple %v: %v", ErrIndexDamaged, p.index.name, p.index.path(0), id, err)
		}
	}
	w.fromIndex++
	return w.rowDone()
}

func (pr *printer) valuesFor(s *shape) [][]byte {
	if len(pr.values) < len(s.layout) {
		pr.values = make([][]byte, len(s.layout))
	}
	return pr.values
}

// print appends a whole line to the output, or nothing.
func (w *worker) print(p *part, values [][]byte, picks []int) error {
	text, format := w.text, w.request.Format
	for i, pick := range picks {
		if i > 0 {
			text = append(text, format.Delimiter())
		}
		if values[pick] == nil {
			text = format.AppendNull(text)
			continue
		}
		c, start := &w.columns[i], len(text)
		data, err := values[pick], error(nil)
		if c.typ.Storage.Len == tuple.Varlena {
			data, err = w.unwrap(p, data)
		}
		if err == nil {
			text, err = c.typ.Append(text, data)
		}
		if err != nil {
			return fmt.Errorf("column %s: %w", w.quote(c.name), err)
		}
		if c.framed {
			text = format.Frame(text, start, len(picks) == 1)
		}
	}
	w.text = append(text, '\n')
	return nil
}

// unwrap returns the data of a variable-length value, valid until the next call.
func (w *worker) unwrap(p *part, stored []byte) ([]byte, error) {
	if data, ok := toast.Plain(stored); ok {
		return data, nil
	} else if !toast.IsExternal(stored) {
		return toast.Inline(stored, &w.scratch)
	}
	pointer, err := toast.DecodePointer(stored)
	var data []byte
	switch {
	case err != nil:
	case p.rel.Toast == nil:
		err = fmt.Errorf("it is said to be in relation %d, but pg_class gives this table no TOAST table", pointer.Table)
	case p.rel.Toast.OID != catalog.OID(pointer.Table):
		err = fmt.Errorf("it is said to be in relation %d, which is not this table's TOAST table", pointer.Table)
	case p.toastLost != nil:
		err = p.toastLost
	default:
		data, err = w.toasterFor(p).fetch(pointer, &w.scratch)
	}
	if err != nil {
		return nil, fmt.Errorf("TOAST value %d: %w", pointer.Value, err)
	}
	return data, nil
}

func (w *worker) toasterFor(p *part) *toaster {
	if i := slices.IndexFunc(w.toasters, func(t *toaster) bool { return t.part == p }); i >= 0 {
		return w.toasters[i]
	}
	w.closeToasters(maxToasters - 1)
	w.toasters = slices.Insert(w.toasters, 0, newToaster(w.ctx, p, max(w.pins()/maxToasters, 1)))
	return w.toasters[0]
}

// closeToasters closes all toasters but the latest few.
func (pr *printer) closeToasters(keep int) {
	for len(pr.toasters) > keep {
		last := len(pr.toasters) - 1
		pr.toastReads.Add(pr.toasters[last].close())
		pr.toasters = pr.toasters[:last]
	}
}
