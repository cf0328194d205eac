package datum

import (
	"fmt"
	"slices"

	"github.com/pgahead/pgahead/internal/pg/tuple"
)

func (t *Type) appendComposite(dst, data []byte) ([]byte, error) {
	var few [32][]byte
	values := slices.Grow(few[:0], len(t.Layout))[:len(t.Layout)]
	if err := tuple.SplitComposite(data, values, t.Layout); err != nil {
		return dst, fmt.Errorf("in a value of type %s: %w", t.Name, err)
	}
	dst = append(dst, '(')
	first := true
	for i, field := range t.Fields {
		if field == nil {
			continue
		}
		if !first {
			dst = append(dst, ',')
		}
		if first = false; values[i] == nil {
			continue
		}
		text, err := field.appendStored(dst, values[i])
		if err != nil {
			return dst, err
		}
		dst = compositeQuoting.Apply(text, len(dst), false)
	}
	return append(dst, ')'), nil
}

// The flags of a range.
const (
	rangeEmpty = 1 << iota
	rangeLowerInclusive
	rangeUpperInclusive
	rangeNoLower
	rangeNoUpper
)

// appendRange prints a type's OID, the bounds that are finite, and a byte of flags.
func (t *Type) appendRange(dst, data []byte) ([]byte, error) {
	if len(data) < 5 {
		return dst, t.invalid()
	}
	bounds := data[4 : len(data)-1]
	dst, used, err := t.appendBounds(dst, bounds, data[len(data)-1])
	if err == nil && used != len(bounds) {
		err = t.invalid()
	}
	return dst, err
}

// appendBounds prints one range, and returns how many bytes its bounds took.
func (t *Type) appendBounds(dst, bounds []byte, flags byte) (_ []byte, used int, err error) {
	if flags&rangeEmpty != 0 {
		return append(dst, "empty"...), 0, nil
	}
	before := [2]byte{"(["[flags/rangeLowerInclusive&1], ','}
	for i, absent := range [2]byte{rangeNoLower, rangeNoUpper} {
		if dst = append(dst, before[i]); flags&absent != 0 {
			continue
		}
		var stored []byte
		if stored, used = t.Element.Storage.Next(bounds, used); stored == nil {
			return dst, 0, t.invalid()
		}
		start := len(dst)
		if dst, err = t.Element.appendStored(dst, stored); err != nil {
			return dst, 0, err
		}
		dst = rangeQuoting.Apply(dst, start, false)
	}
	return append(dst, ")]"[flags/rangeUpperInclusive&1]), used, nil
}

// appendMultirange prints
//
//	type | count | count-1 offsets | count flag bytes | each range's bounds, aligned
//
// The offsets serve only to jump to a range.
func (t *Type) appendMultirange(dst, data []byte) (_ []byte, err error) {
	if len(data) < 8 {
		return dst, t.invalid()
	}
	count := int(le.Uint32(data[4:]))
	flags := 8 + 4*max(count-1, 0)
	offset := t.Element.Storage.Pad(4+flags+count) - 4
	dst = append(dst, '{')
	for i := 0; i < count && err == nil; i++ {
		if offset > len(data) {
			return dst, t.invalid()
		}
		if i > 0 {
			dst = append(dst, ',')
		}
		var used int
		dst, used, err = t.appendBounds(dst, data[offset:], data[flags+i])
		offset += t.Element.Storage.Pad(used)
	}
	return append(dst, '}'), err
}
