package datum

import (
	"bytes"
	"math"
	"math/bits"
	"strconv"
)

// appendFloat prints the fewest digits that read back as f, a float of the
// given width in bits.
func appendFloat(dst []byte, f float64, width int) []byte {
	switch {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	}
	smallest, largest, precision := 1e-4, 1e15, 53
	if width == 32 {
		smallest, largest, precision = float64(float32(1e-4)), 1e6, 24
	}
	size := math.Abs(f)
	if width == 32 && size == 0x1p-12 {
		// 0.000244140625 is as near to ...62 as to ...63. This is the one such tie
		// that Go's shortest form does not round to even.
		return strconv.AppendFloat(dst, f, 'f', 11, width)
	}
	if size == 0 || smallest <= size && size < largest {
		return strconv.AppendFloat(dst, f, 'f', -1, width)
	}
	text := strconv.AppendFloat(dst, f, 'e', -1, width)
	if size < float64(uint64(1)<<precision) {
		return text
	}
	// Go takes digits that lie exactly half-way to the next float if rounding
	// to even leads back to f. PostgreSQL adds digits until it is nearer than
	// that: its 1e23 is 9.999999999999999e+22.
	for {
		digits, count, exponent := splitExponent(text[len(dst):])
		if !halfWay(precision, digits, exponent-count+1) {
			return text
		}
		text = strconv.AppendFloat(dst, f, 'e', count, width)
	}
}

// splitExponent takes apart text such as -1.25e+30, whose exponent is positive.
func splitExponent(text []byte) (digits uint64, count, exponent int) {
	mantissa, power, _ := bytes.Cut(text, []byte("e+"))
	for _, c := range mantissa {
		if c >= '0' {
			digits, count = digits*10+uint64(c-'0'), count+1
		}
	}
	for _, c := range power {
		exponent = exponent*10 + int(c-'0')
	}
	return digits, count, exponent
}

// halfWay reports whether digits × 10^scale is exactly in the middle
// between two floats. Such a number is a power of two times an odd
// number that is one bit wider than the floats' precision.
func halfWay(precision int, digits uint64, scale int) bool {
	odd := digits >> bits.TrailingZeros64(digits)
	for ; scale > 0; scale-- {
		if odd >= 1<<60 {
			return false
		}
		odd *= 5
	}
	return scale == 0 && bits.Len64(odd) == precision+1
}
