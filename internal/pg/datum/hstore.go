package datum

// An hstore is a count of pairs, an entry for each key and each value in turn,
// and their strings. An entry holds the offset of its string's end.
const (
	hstoreCurrent   = 0x80000000 // in the count: not the layout of PostgreSQL 8.4
	hstoreCountMask = 0x0fffffff
	hstoreNull      = 0x40000000
	hstoreEndMask   = 0x3fffffff
)

func appendHstore(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	head := r.uint32()
	r.require(head == 0 || head&hstoreCurrent != 0)
	count := 2 * r.count(head&hstoreCountMask, 8)
	entries, offset := reader{rest: r.take(4 * count)}, 0
	for i := range count {
		entry := entries.uint32()
		text := r.text(entry&hstoreEndMask - offset)
		offset += len(text)
		if dst = separate(dst, i, [2]string{", ", "=>"}[i%2]); entry&hstoreNull != 0 {
			r.require(i%2 == 1)
			dst = append(dst, "NULL"...)
		} else {
			dst = arrayQuoting.Apply(append(dst, text...), len(dst), true)
		}
	}
	return dst, !r.failed
}
