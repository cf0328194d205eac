package datum

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// A numeric is a header and digits in base 10,000, two bytes each. The weight
// is the power of 10,000 of the first digit; the scale is how many decimals
// are shown. The top bits of the first word say which header it is:
//
//	0 sign scale(14) | weight(16)   long
//	10 sign scale(6) weight(7)      short
//	11 00 NaN, 11 01 infinity, 11 11 minus infinity
const (
	numericNegative = 0x4000
	numericShort    = 0x8000
	numericNaN      = 0xc000
	numericPlusInf  = 0xd000
	numericMinusInf = 0xf000
	numericBase     = 10000
)

// numberClass sorts numbers before their digits are looked at.
type numberClass int

const (
	minusInfinity numberClass = iota
	negative
	nonNegative
	plusInfinity
	notANumber
)

type numeric struct {
	class         numberClass
	weight, scale int
	digits        []byte
}

func decodeNumeric(data []byte) (n numeric, ok bool) {
	if len(data) < 2 || len(data)%2 != 0 {
		return n, false
	}
	var minus bool
	switch head := le.Uint16(data); {
	case head == numericNaN:
		return numeric{class: notANumber}, true
	case head == numericPlusInf:
		return numeric{class: plusInfinity}, true
	case head == numericMinusInf:
		return numeric{class: minusInfinity}, true
	case head > numericNaN, head < numericShort && len(data) < 4:
		return n, false
	case head >= numericShort:
		minus, n.scale, n.weight, n.digits = head&0x2000 != 0, int(head>>7&0x3f), int(int8(head<<1)>>1), data[2:]
	default:
		minus, n.scale, n.weight, n.digits = head&numericNegative != 0, int(head&0x3fff), int(signed(data[2:4])), data[4:]
	}
	if n.class = nonNegative; minus {
		n.class = negative
	}
	for i := 0; i < len(n.digits); i += 2 {
		if le.Uint16(n.digits[i:]) >= numericBase {
			return n, false
		}
	}
	return n, true
}

// digit returns the digit that counts the given power of 10,000.
func (n *numeric) digit(power int) int {
	if i := 2 * (n.weight - power); 0 <= i && i < len(n.digits) {
		return int(le.Uint16(n.digits[i:]))
	}
	return 0
}

func appendNumeric(dst, data []byte) ([]byte, bool) {
	n, ok := decodeNumeric(data)
	switch {
	case !ok:
		return dst, false
	case n.class == notANumber:
		return append(dst, "NaN"...), true
	case n.class == plusInfinity:
		return append(dst, "Infinity"...), true
	case n.class == minusInfinity:
		return append(dst, "-Infinity"...), true
	case n.class == negative:
		dst = append(dst, '-')
	}
	top := max(n.weight, 0)
	dst = strconv.AppendInt(dst, int64(n.digit(top)), 10)
	for power := top - 1; power >= 0; power-- {
		dst = appendFour(dst, n.digit(power))
	}
	if n.scale == 0 {
		return dst, true
	}
	dst = append(dst, '.')
	end := len(dst) + n.scale
	for power := -1; len(dst) < end; power-- {
		dst = appendFour(dst, n.digit(power))
	}
	return dst[:end], true
}

// appendTwo and appendFour print a number below 100 or 10,000 with leading zeros.
func appendTwo(dst []byte, n int) []byte  { return append(dst, byte('0'+n/10), byte('0'+n%10)) }
func appendFour(dst []byte, n int) []byte { return appendTwo(appendTwo(dst, n/100), n%100) }

func (n *numeric) compare(other *numeric) int {
	if n.class != other.class {
		return cmp.Compare(n.class, other.class)
	}
	last := min(n.weight-len(n.digits)/2, other.weight-len(other.digits)/2)
	for power := max(n.weight, other.weight); power > last; power-- {
		if order := cmp.Compare(n.digit(power), other.digit(power)); order != 0 {
			if n.class == negative {
				return -order
			}
			return order
		}
	}
	return 0
}

var decimalSyntax = lazyre.New(`^([+-]?)(\d*)\.?(\d*)(?:e([+-]?\d{1,6}))?$`)

// parseNumeric returns data that compares as the number in text, which is in
// lower case.
func parseNumeric(text string) ([]byte, error) {
	switch strings.TrimPrefix(text, "+") {
	case "nan":
		return le.AppendUint16(nil, numericNaN), nil
	case "infinity", "inf":
		return le.AppendUint16(nil, numericPlusInf), nil
	case "-infinity", "-inf":
		return le.AppendUint16(nil, numericMinusInf), nil
	}
	m := decimalSyntax.FindStringSubmatch(text)
	if m == nil || m[2]+m[3] == "" {
		return nil, errors.New("write it like -12.5 or 1e6")
	}
	exponent, _ := strconv.Atoi(m[4])
	point := len(m[2]) + exponent
	// Put the decimal point between two groups of four.
	lead := -point & 3
	decimals := "000"[:lead] + m[2] + m[3] + "000"
	weight := (point+lead)/4 - 1
	if weight != int(int16(weight)) {
		return nil, errors.New("it is out of range")
	}
	var head uint16
	if m[1] == "-" && strings.Trim(decimals, "0") != "" {
		head = numericNegative
	}
	data := le.AppendUint16(le.AppendUint16(nil, head), uint16(weight))
	for ; len(decimals) >= 4; decimals = decimals[4:] {
		digit, _ := strconv.Atoi(decimals[:4])
		data = le.AppendUint16(data, uint16(digit))
	}
	return data, nil
}
