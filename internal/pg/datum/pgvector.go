package datum

import (
	"math"
	"strconv"
)

// appendDenseVector prints: dimensions(2) | zero(2) | floats of the given size.
func appendDenseVector(dst, data []byte, size int) ([]byte, bool) {
	r := reader{rest: data}
	count := r.uint16()
	r.require(r.uint16() == 0)
	dst = append(dst, '[')
	for i := range r.count(count, size) {
		if dst = separate(dst, i, ","); size == 2 {
			dst = appendFloat(dst, halfFloat(r.uint16()), 32)
		} else {
			dst = appendFloat(dst, float(r.take(4)), 32)
		}
	}
	return append(dst, ']'), r.done()
}

// halfFloat reads IEEE 754's binary16: sign(1) exponent(5) fraction(10).
func halfFloat(bits int) float64 {
	exponent, fraction, sign := bits>>10&31, float64(bits&1023), float64(1-bits>>15*2)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return math.Inf(int(sign))
	}
	return math.NaN()
}

// appendSparseVector prints: dimensions | count | zero | ascending indexes from 0 | values, all of four bytes.
func appendSparseVector(dst, data []byte) ([]byte, bool) {
	r := reader{rest: data}
	dimensions, count := r.uint32(), r.uint32()
	r.require(r.uint32() == 0)
	count = r.count(count, 8)
	indexes, last := reader{rest: r.take(4 * count)}, 0
	dst = append(dst, '{')
	for i := range count {
		index := indexes.uint32() + 1
		if index <= last || index > dimensions {
			return dst, false
		}
		dst, last = strconv.AppendInt(separate(dst, i, ","), int64(index), 10), index
		dst = appendFloat(append(dst, ':'), float(r.take(4)), 32)
	}
	return strconv.AppendInt(append(dst, "}/"...), int64(dimensions), 10), r.done()
}
