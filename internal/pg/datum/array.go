package datum

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/pgahead/pgahead/internal/pg/tuple"
)

const maxDimensions = 6

// array walks the elements of an array, whose data is
//
//	dimensions | offset of the elements, or 0 | element type | lengths | lower bounds | null bitmap | elements
//
// in four-byte words. The bitmap is there only if the offset is not 0. Offsets
// and alignment count the four-byte header that the data lacks.
type array struct {
	lengths, lowers [maxDimensions]int
	dimensions      int
	count           int

	present, elements []byte
	index, offset     int
}

func (a *array) decode(data []byte) bool {
	if len(data) < 12 || le.Uint32(data) > maxDimensions {
		return false
	}
	a.dimensions = int(le.Uint32(data))
	header := 12 + 8*a.dimensions
	if header > len(data) {
		return false
	}
	a.count = min(a.dimensions, 1)
	for i := range a.dimensions {
		a.lengths[i] = int(le.Uint32(data[12+4*i:]))
		a.lowers[i] = int(int32(le.Uint32(data[12+4*(a.dimensions+i):])))
		// Every element takes at least a bit.
		if a.count *= a.lengths[i]; a.lengths[i] > math.MaxInt32 || a.count > min(8*len(data), math.MaxInt32) {
			return false
		}
	}
	start := header
	if offset := int(le.Uint32(data[4:])); offset != 0 {
		if start = offset - 4; start < header+(a.count+7)/8 || start > len(data) {
			return false
		}
		a.present = data[header:start]
	}
	a.elements = data[start:]
	return true
}

// next returns the next element as stored, or nil for a null.
func (a *array) next(element *tuple.Column) (stored []byte, ok bool) {
	i := a.index
	if a.index++; a.present != nil && a.present[i/8]&(1<<(i%8)) == 0 {
		return nil, true
	}
	stored, a.offset = element.Next(a.elements, element.Pad(a.offset))
	return stored, stored != nil
}

// Elements returns the stored elements of an array, in place, with nil for a null.
func Elements(data []byte, element tuple.Column) ([][]byte, error) {
	var a array
	var elements [][]byte
	ok := a.decode(data)
	for ok && a.index < a.count {
		var stored []byte
		stored, ok = a.next(&element)
		elements = append(elements, stored)
	}
	if !ok {
		return nil, errors.New("the stored value is not a valid array")
	}
	return elements, nil
}

func (t *Type) appendArray(dst, data []byte) ([]byte, error) {
	var a array
	var err error
	switch {
	case !a.decode(data):
		return dst, t.invalid()
	case t.Kind == Vector:
		for a.index < a.count && err == nil {
			if a.index > 0 {
				dst = append(dst, ' ')
			}
			dst, err = t.appendElement(dst, &a)
		}
	case a.count == 0:
		dst = append(dst, "{}"...)
	default:
		dst, err = t.appendDimension(a.appendBounds(dst), &a, 0)
	}
	if err == nil && t.Element.Storage.Pad(a.offset) < len(a.elements) {
		err = t.invalid()
	}
	return dst, err
}

// appendBounds prints the subscripts' ranges, unless all start at 1.
func (a *array) appendBounds(dst []byte) []byte {
	usual := true
	for _, lower := range a.lowers[:a.dimensions] {
		usual = usual && lower == 1
	}
	if usual {
		return dst
	}
	for i, lower := range a.lowers[:a.dimensions] {
		dst = strconv.AppendInt(append(dst, '['), int64(lower), 10)
		dst = append(strconv.AppendInt(append(dst, ':'), int64(lower+a.lengths[i]-1), 10), ']')
	}
	return append(dst, '=')
}

func (t *Type) appendDimension(dst []byte, a *array, dimension int) (_ []byte, err error) {
	dst = append(dst, '{')
	for i := 0; i < a.lengths[dimension] && err == nil; i++ {
		if i > 0 {
			dst = append(dst, t.Element.Delimiter)
		}
		if dimension+1 < a.dimensions {
			dst, err = t.appendDimension(dst, a, dimension+1)
		} else {
			dst, err = t.appendElement(dst, a)
		}
	}
	return append(dst, '}'), err
}

func (t *Type) appendElement(dst []byte, a *array) ([]byte, error) {
	stored, ok := a.next(&t.Element.Storage)
	if !ok {
		return dst, t.invalid()
	}
	if stored == nil {
		return append(dst, "NULL"...), nil
	}
	start := len(dst)
	dst, err := t.Element.appendStored(dst, stored)
	if err != nil || t.Element.IsNumber() {
		return dst, err
	}
	null := len(dst)-start == 4 && bytes.EqualFold(dst[start:], []byte("NULL"))
	if delimiter := t.Element.Delimiter; delimiter != ',' {
		return commaFreeQuoting.Apply(dst, start, null || bytes.IndexByte(dst[start:], delimiter) >= 0), nil
	}
	return arrayQuoting.Apply(dst, start, null), nil
}

func (t *Type) appendAnyArray(dst, data []byte) ([]byte, error) {
	if len(data) < 12 {
		return dst, t.invalid()
	}
	typed := Type{Name: t.Name, Kind: Array, Element: t.Types[le.Uint32(data[8:])]}
	if typed.Element == nil {
		return dst, fmt.Errorf("the array's elements are of type %d, which cannot be printed without a server", le.Uint32(data[8:]))
	}
	return typed.appendArray(dst, data)
}
