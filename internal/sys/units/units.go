// Package units reads and prints sizes and counts for people. Sizes go in
// powers of 1024 and are spelt as in postgresql.conf.
package units

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

var names = []string{"B", "kB", "MB", "GB", "TB"}

// ParseSize reads a size such as 128kB or 1.5 gb, in bytes. A bare number
// counts units of bare bytes.
func ParseSize(text string, bare int64) (int64, error) {
	trimmed := strings.TrimSpace(text)
	digits := strings.TrimRightFunc(trimmed, unicode.IsLetter)
	name := trimmed[len(digits):]
	power := slices.IndexFunc(names, func(n string) bool {
		return strings.EqualFold(name, n) || strings.EqualFold(name, n[:1]) || strings.EqualFold(name, n[:1]+"iB")
	})
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	if err != nil || n < 0 || power < 0 && name != "" {
		return 0, fmt.Errorf("%q is not a size: write a number and kB, MB or GB, such as 128MB", text)
	}
	if name != "" {
		bare = 1 << (10 * power)
	}
	if n *= float64(bare); n >= math.MaxInt64 {
		return 0, fmt.Errorf("the size %q is too large", text)
	}
	return int64(n), nil
}

// Size spells a number of bytes with three or four digits, such as 1.21 GB.
func Size(bytes int64) string {
	n, power := float64(bytes), 0
	for n >= 1024 && power < len(names)-1 {
		n, power = n/1024, power+1
	}
	decimals := 0
	switch {
	case n == math.Trunc(n):
	case n < 10:
		decimals = 2
	case n < 100:
		decimals = 1
	}
	return strconv.FormatFloat(n, 'f', decimals, 64) + " " + names[power]
}

// Number spells n with commas, such as 1,048,576.
func Number[N ~int | ~int64 | ~uint32 | ~uint64](n N) string { return group(fmt.Sprintf("%d", n)) }

// Decimal spells x with commas and so many decimals, such as 1,024.50.
func Decimal(x float64, decimals int) string { return group(strconv.FormatFloat(x, 'f', decimals, 64)) }

// group sets a number's thousands apart.
func group(number string) string {
	whole, _, _ := strings.Cut(number, ".")
	for i := len(whole) - 3; i > 0 && whole[i-1] != '-'; i -= 3 {
		number = number[:i] + "," + number[i:]
	}
	return number
}

// Count spells n and a noun that takes an s in the plural, such as 1,024 pages.
func Count[N ~int | ~int64 | ~uint32 | ~uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}
