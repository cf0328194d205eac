package datum

import (
	"strings"

	"github.com/pgahead/pgahead/internal/pg/toast"
)

// A jsonb container is a count with flags, one entry for each child, and the
// children. An object has all its keys first and then all its values. An entry
// holds its child's type and either its length or the offset of its end.
// Numbers and containers start on a multiple of four, and own their padding.
const (
	jsonbCountMask = 0x0fffffff
	jsonbScalar    = 0x10000000 // an array of one that stands for a bare value
	jsonbObject    = 0x20000000
	jsonbArray     = 0x40000000

	jsonbHasEnd   = 0x80000000
	jsonbTypeMask = 0x70000000

	jsonbString    = 0x00000000
	jsonbNumber    = 0x10000000
	jsonbFalse     = 0x20000000
	jsonbTrue      = 0x30000000
	jsonbNull      = 0x40000000
	jsonbContainer = 0x50000000
)

// jsonbChildren walks a container's children in order.
type jsonbChildren struct {
	entries, data []byte
	offset        int
}

// next returns the next child's type and bytes.
func (c *jsonbChildren) next() (kind uint32, child []byte, ok bool) {
	entry := le.Uint32(c.entries)
	start, end := c.offset, int(entry&jsonbCountMask)
	if entry&jsonbHasEnd == 0 {
		end += start
	}
	if kind = entry & jsonbTypeMask; kind == jsonbNumber || kind == jsonbContainer {
		start = (start + 3) &^ 3
	}
	if start > end || end > len(c.data) {
		return 0, nil, false
	}
	c.entries, c.offset = c.entries[4:], end
	return kind, c.data[start:end], true
}

func (c *jsonbChildren) appendNext(dst []byte, depth int) ([]byte, bool) {
	kind, child, ok := c.next()
	if !ok {
		return dst, false
	}
	switch kind {
	case jsonbString:
		return appendJSONString(dst, child)
	case jsonbNumber:
		if toast.Size(child) == 0 {
			return dst, false
		}
		number, _ := toast.Plain(child)
		return appendNumeric(dst, number)
	case jsonbFalse:
		return append(dst, "false"...), true
	case jsonbTrue:
		return append(dst, "true"...), true
	case jsonbNull:
		return append(dst, "null"...), true
	case jsonbContainer:
		return appendJSONB(dst, child, depth+1)
	}
	return dst, false
}

func appendJSONB(dst, data []byte, depth int) ([]byte, bool) {
	if len(data) < 4 || depth > maxDepth {
		return dst, false
	}
	count, flags := int(le.Uint32(data)&jsonbCountMask), le.Uint32(data)&^jsonbCountMask
	entries := count
	if flags == jsonbObject {
		entries *= 2
	}
	if 4+4*entries > len(data) {
		return dst, false
	}
	children := jsonbChildren{entries: data[4 : 4+4*entries], data: data[4+4*entries:]}
	switch {
	case flags == jsonbObject:
		return children.appendObject(dst, count, depth)
	case flags == jsonbArray|jsonbScalar && count == 1:
		return children.appendNext(dst, depth)
	}
	dst, ok := append(dst, '['), flags == jsonbArray
	for i := 0; i < count && ok; i++ {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		dst, ok = children.appendNext(dst, depth)
	}
	return append(dst, ']'), ok
}

func (c *jsonbChildren) appendObject(dst []byte, count, depth int) ([]byte, bool) {
	keys := *c
	for range count {
		if kind, _, ok := c.next(); !ok || kind != jsonbString {
			return dst, false
		}
	}
	dst, ok := append(dst, '{'), true
	for i := 0; i < count && ok; i++ {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		if dst, ok = keys.appendNext(dst, depth); ok {
			dst, ok = c.appendNext(append(dst, ": "...), depth)
		}
	}
	return append(dst, '}'), ok
}

func appendJSONString(dst, s []byte) ([]byte, bool) {
	dst = append(dst, '"')
	done := 0
	for i, c := range s {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst, done = append(dst, s[done:i]...), i+1
		if short := strings.IndexByte("\"\\\b\f\n\r\t", c); short >= 0 {
			dst = append(dst, '\\', `"\bfnrt`[short])
		} else if c == 0 {
			return dst, false
		} else {
			dst = append(dst, '\\', 'u', '0', '0', '0'+c>>4, "0123456789abcdef"[c&15])
		}
	}
	return append(append(dst, s[done:]...), '"'), true
}
