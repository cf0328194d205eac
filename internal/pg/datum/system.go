package datum

import (
	"fmt"
	"math"
	"strconv"
)

// appendName prints the name of the object with an OID, or the OID if there is no such object.
func (t *Type) appendName(dst []byte, oid uint32) ([]byte, error) {
	name, exists := t.Labels[oid]
	if !exists {
		return strconv.AppendUint(dst, uint64(oid), 10), nil
	} else if name == "" {
		return dst, fmt.Errorf("the system catalogs lack part of the name of the %s with OID %d", t.Name, oid)
	}
	return append(dst, name...), nil
}

// appendACLItem prints: grantee | grantor | rights | rights that may be granted on.
// The last two take two bytes each, and four from PostgreSQL 16 on.
func (t *Type) appendACLItem(dst, data []byte) (_ []byte, err error) {
	const letters, public = "arwdDxtXUCTcsAm", 0
	if len(data) != 12 && len(data) != 16 {
		return dst, t.invalid()
	}
	r, width := reader{rest: data}, (len(data)-8)/2
	grantee, grantor, rights, grantable := uint32(r.uint32()), uint32(r.uint32()), r.unsigned(width), r.unsigned(width)
	if grantee != public {
		if dst, err = t.appendName(dst, grantee); err != nil {
			return dst, err
		}
	}
	dst = append(dst, '=')
	for i := range len(letters) {
		if rights>>i&1 != 0 {
			dst = append(dst, letters[i])
		}
		if grantable>>i&1 != 0 {
			dst = append(dst, '*')
		}
	}
	return t.appendName(append(dst, '/'), grantor)
}

// appendSnapshot prints: count(4) | xmin | xmax | the transactions in progress, of eight bytes each.
func appendSnapshot(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	count := r.uint32()
	for range 2 {
		dst = append(strconv.AppendUint(dst, r.unsigned(8), 10), ':')
	}
	for i := range r.count(count, 8) {
		dst = strconv.AppendUint(separate(dst, i, ","), r.unsigned(8), 10)
	}
	return dst, r.done()
}

// Extended statistics start with a magic number, a 1 and a count of items.
const (
	nDistinctMagic    = 0xa352bfa4
	dependenciesMagic = 0xb4549a2c
)

// appendStatistics prints a pg_ndistinct or a pg_dependencies. An item is a float8, a
// count of columns (four bytes in the one, two in the other) and their numbers.
func appendStatistics(dst, data []byte, kind Kind) ([]byte, bool) {
	magic, countSize, brackets := dependenciesMagic, 2, "{}"
	if kind == NDistinct || kind == NDistinctList {
		magic, countSize = nDistinctMagic, 4
	}
	if kind == NDistinctList || kind == DependencyList {
		brackets = "[]"
	}
	r := reader{rest: data}
	r.require(r.uint32() == magic && r.uint32() == 1)
	dst = append(dst, brackets[0])
	for i := range r.count(r.uint32(), 8) {
		value := math.Float64frombits(r.unsigned(8))
		columns := r.take(2 * int(r.unsigned(countSize)))
		if len(columns) < 4 {
			return dst, false
		}
		dst = appendStatistic(separate(dst, i, ", "), kind, columns, value)
	}
	return append(dst, brackets[1]), r.done()
}

func appendStatistic(dst []byte, kind Kind, columns []byte, value float64) []byte {
	list := func(columns []byte) (text []byte) {
		for i := 0; i < len(columns); i += 2 {
			text = strconv.AppendInt(separate(text, i, ", "), signed(columns[i:i+2]), 10)
		}
		return text
	}
	given, implied := columns[:len(columns)-2], signed(columns[len(columns)-2:])
	count := int32(math.MinInt32) // as C's conversion gives on x86
	if value <= math.MaxInt32 {
		count = int32(value)
	}
	switch kind {
	case NDistinct:
		return fmt.Appendf(dst, `"%s": %d`, list(columns), count)
	case NDistinctList:
		return fmt.Appendf(dst, `{"attributes": [%s], "ndistinct": %d}`, list(columns), count)
	case Dependencies:
		return fmt.Appendf(dst, `"%s => %d": %f`, list(given), implied, value)
	}
	return fmt.Appendf(dst, `{"attributes": [%s], "dependency": %d, "degree": %f}`, list(given), implied, value)
}
