package datum

import "bytes"

// maxDepth is far more nesting than a server's stack lets it store.
const maxDepth = 1 << 18

// reader takes fields from the front of a value's data. Once it has failed, as
// it does at the end of the data, all fields are zero or empty.
type reader struct {
	rest   []byte
	failed bool
}

// require fails the reader unless ok, and reports whether all is well so far.
func (r *reader) require(ok bool) bool {
	if !ok {
		r.rest, r.failed = nil, true
	}
	return !r.failed
}

// done reports whether the data was sound, and has all been read.
func (r *reader) done() bool { return !r.failed && len(r.rest) == 0 }

func (r *reader) take(n int) []byte {
	if !r.require(0 <= n && n <= len(r.rest)) {
		return nil
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

func (r *reader) unsigned(size int) uint64 {
	var word [8]byte
	copy(word[:], r.take(size))
	return le.Uint64(word[:])
}

func (r *reader) uint8() int  { return int(r.unsigned(1)) }
func (r *reader) uint16() int { return int(r.unsigned(2)) }
func (r *reader) uint32() int { return int(r.unsigned(4)) }

// count returns n if that many items of at least size bytes can follow, and else fails.
func (r *reader) count(n, size int) int {
	if !r.require(0 <= n && n <= len(r.rest)/size) {
		return 0
	}
	return n
}

// text takes a string, which cannot have a zero byte.
func (r *reader) text(n int) []byte {
	s := r.take(n)
	r.require(bytes.IndexByte(s, 0) < 0)
	return s
}

// readerAt returns a reader of data from an offset on.
func readerAt(data []byte, offset int) reader {
	r := reader{rest: data}
	r.take(offset)
	return r
}

// separate appends what goes before item i of a list.
func separate(dst []byte, i int, separator string) []byte {
	if i == 0 {
		return dst
	}
	return append(dst, separator...)
}

// align rounds n up to a multiple of a power of two.
func align(n, to int) int { return (n + to - 1) &^ (to - 1) }
