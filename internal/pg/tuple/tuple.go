// Package tuple splits heap tuples, index tuples and composite values into
// their columns, in place. The layouts are the same from PostgreSQL 15 to 19.
//
// A heap tuple. A composite value is the same, with its length and type in
// place of the first 12 bytes.
//
//	0      4      8     12     18          20         22       23
//	+------+------+-----+------+-----------+----------+--------+-------------+---------+
//	| xmin | xmax | cid | next | infomask2 | infomask | offset | null bitmap | columns |
//	+------+------+-----+------+-----------+----------+--------+-------------+---------+
//
// An index tuple:
//
//	0     6              8
//	+-----+--------------+------------------------------+---------+
//	| tid | flags, size  | null bitmap, padded to 8     | columns |
//	+-----+--------------+------------------------------+---------+
//
// The bitmap is there only if a column is null; a set bit means not null.
// Nothing here panics, whatever the bytes are.
package tuple

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/pgahead/pgahead/internal/pg/toast"
	"github.com/pgahead/pgahead/page"
)

var le = binary.LittleEndian

// ID is the place of a tuple in its table: PostgreSQL's ctid.
type ID struct {
	Block page.Number
	Slot  page.Slot
}

// IDSize is the length of a stored ID.
const IDSize = 6

// DecodeID reads the first IDSize bytes of b.
func DecodeID(b []byte) ID {
	return ID{page.Number(le.Uint16(b))<<16 | page.Number(le.Uint16(b[2:])), page.Slot(le.Uint16(b[4:]))}
}

// String spells id as PostgreSQL does, such as (3,17).
func (id ID) String() string { return fmt.Sprintf("(%d,%d)", id.Block, id.Slot) }

// The values of Column.Len that are not a length.
const (
	Varlena = -1 // the value has a header; see package toast
	CString = -2 // the value ends with a zero byte
)

// Column says how one column is stored.
type Column struct {
	Len   int // in bytes, or Varlena or CString
	Align int // 1, 2, 4 or 8
	// Missing is the stored value for tuples older than the column, or nil
	// for null.
	Missing []byte
}

// Pad rounds offset up to the column's alignment.
func (c *Column) Pad(offset int) int { return (offset + c.Align - 1) &^ (c.Align - 1) }

// Next returns the value that follows offset in data, with its header if it
// has one, and the offset of its end. It returns nil if no value fits there.
func (c *Column) Next(data []byte, offset int) (value []byte, end int) {
	// Padding is zeros, and a short header, which needs none, is never zero.
	if c.Len != Varlena || offset < len(data) && data[offset] == 0 {
		offset = c.Pad(offset)
	}
	if offset >= len(data) {
		return nil, 0
	}
	n := c.Len
	switch n {
	case Varlena:
		n = toast.Size(data[offset:])
	case CString:
		n = bytes.IndexByte(data[offset:], 0) + 1
	}
	if end = offset + n; n <= 0 || end > len(data) {
		return nil, 0
	}
	return data[offset:end:end], end
}

// split stores the values of columns in values, nil for a null, and returns
// where the last one ends.
func split(values [][]byte, columns []Column, present, data []byte) (end int, err error) {
	for i := range columns {
		if present != nil && present[i/8]&(1<<(i%8)) == 0 {
			values[i] = nil
		} else if values[i], end = columns[i].Next(data, end); values[i] == nil {
			return 0, fmt.Errorf("column %d runs past the end of the tuple", i+1)
		}
	}
	return end, nil
}

// Index is an index tuple of at least IndexHeaderSize bytes.
type Index []byte

const (
	// IndexHeaderSize is the length of an index tuple with no columns.
	IndexHeaderSize = 8

	indexHasNulls   = 0x8000
	indexBitmapSize = 8
	indexMaxColumns = 32
)

// Split stores the tuple's first len(columns) values in values.
func (t Index) Split(values [][]byte, columns []Column) error {
	data := t[IndexHeaderSize:]
	var present []byte
	if le.Uint16(t[6:])&indexHasNulls != 0 {
		if len(data) < indexBitmapSize || len(columns) > indexMaxColumns {
			return errors.New("the null bitmap runs past the end of the tuple")
		}
		present, data = data[:indexBitmapSize], data[indexBitmapSize:]
	}
	_, err := split(values, columns, present, data)
	return err
}
