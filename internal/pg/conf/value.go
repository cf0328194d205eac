package conf

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// Bool returns a Boolean parameter, or def if nothing sets it.
func (s *Settings) Bool(name string, def bool) (bool, error) {
	e, ok := s.find(name)
	if !ok {
		return def, nil
	}
	if on, ok := parseBool(e.Value); ok {
		return on, nil
	}
	return def, e.invalid("write on or off")
}

// boolWords mean true and false in turn.
var boolWords = []string{"on", "off", "true", "false", "yes", "no", "1", "0"}

// parseBool takes any unambiguous prefix of a word.
func parseBool(text string) (on, ok bool) {
	text = strings.ToLower(text)
	i := slices.IndexFunc(boolWords, func(word string) bool { return strings.HasPrefix(word, text) })
	return i%2 == 0, i >= 0 && text != "" && text != "o"
}

// Int returns an integer parameter that has no unit, or def if nothing sets it.
func (s *Settings) Int(name string, def int) (int, error) {
	e, ok := s.find(name)
	if !ok {
		return def, nil
	}
	n, ok := parseInt(e.Value, nil, 1)
	if !ok {
		return def, e.invalid("write a whole number")
	}
	return int(n), nil
}

// Duration returns a parameter that the server keeps as a whole number of the
// given unit, which is also the unit of a bare number. It is 0 if nothing sets it.
func (s *Settings) Duration(name string, unit time.Duration) (time.Duration, error) {
	e, ok := s.find(name)
	if !ok {
		return 0, nil
	}
	n, ok := parseInt(e.Value, timeUnits, float64(unit))
	if !ok || n > math.MaxInt64/int64(unit) {
		return 0, e.invalid("write a number and one of us, ms, s, min, h or d")
	}
	return time.Duration(n) * unit, nil
}

// Size returns in bytes a parameter that the server keeps as a whole number of
// the given unit, which is also the unit of a bare number. The value -1, which
// means no limit, stays -1. It returns def, as it is, if nothing sets the parameter.
func (s *Settings) Size(name string, unit, def int64) (int64, error) {
	e, ok := s.find(name)
	if !ok {
		return def, nil
	}
	n, ok := parseInt(e.Value, sizeUnits, float64(unit))
	if !ok || n < -1 {
		return def, e.invalid("write a number and one of B, kB, MB, GB or TB")
	}
	return max(n*unit, -1), nil
}

func (e entry) invalid(remedy string) error {
	return fmt.Errorf("%s: %s has the invalid value %q: %s", e.place(), e.Name, e.Value, remedy)
}

type unit struct {
	name string
	size float64
}

// timeUnits go from the smallest up, in nanoseconds.
var timeUnits = []unit{{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}}

var sizeUnits = []unit{{"B", 1}, {"kB", 1 << 10}, {"MB", 1 << 20}, {"GB", 1 << 30}, {"TB", 1 << 40}}

// quantity captures an integer as C spells it, or else a real number, and a unit.
// A server on a recent C library takes binary integers too.
var quantity = lazyre.New(`^\s*(?:([-+]?(?:0[xX][[:xdigit:]]+|0[bB][01]+|\d+))|([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))\s*([A-Za-z]*)\s*$`)

// parseInt returns a count of base units that fits 32 bits.
func parseInt(text string, units []unit, base float64) (int64, bool) {
	m := quantity.FindStringSubmatch(text)
	if m == nil {
		return 0, false
	}
	value, err := strconv.ParseFloat(m[2], 64)
	if m[1] != "" {
		var n int64
		n, err = strconv.ParseInt(m[1], 0, 64) // a leading 0 means octal, as in the server
		value = float64(n)
	}
	if m[3] != "" {
		i := slices.IndexFunc(units, func(u unit) bool { return u.name == m[3] })
		if i < 0 {
			return 0, false
		}
		value *= units[i].size
		if i > 0 { // a fraction is rounded to the next smaller unit first
			value = math.RoundToEven(value/units[i-1].size) * units[i-1].size
		}
		value /= base
	}
	value = math.RoundToEven(value)
	return int64(value), err == nil && value >= math.MinInt32 && value <= math.MaxInt32
}
