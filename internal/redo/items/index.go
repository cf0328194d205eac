package items

import (
	"github.com/pgahead/pgahead/internal/redo"
	"github.com/pgahead/pgahead/page"
)

// AppendTuples appends the index tuples that fill data, one after the other.
func AppendTuples(p *page.Page, data []byte) error {
	for len(data) > 0 {
		tuple, err := IndexTuple(data)
		if err != nil {
			return err
		}
		if err := Append(p, tuple); err != nil {
			return err
		}
		data = data[len(tuple):]
	}
	return nil
}

// Finish ends an index's redo routine, whose work gave err. It sets the LSN
// unless the record was short or p's special space is not at the offset where
// that kind of index has it.
func Finish(p *page.Page, special int, lsn page.LSN, main *redo.Fields, err error) error {
	switch {
	case main.Err() != nil:
		return main.Err()
	case err != nil:
		return err
	case p.Special() != special:
		return ErrSpecial
	}
	p.SetLSN(lsn)
	return nil
}
