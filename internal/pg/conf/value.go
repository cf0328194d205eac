package conf

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Bool returns a Boolean parameter, or def if no file sets it.
func (s *Settings) Bool(name string, def bool) (bool, error) {
	e, ok := s.find(name)
	if !ok {
		return def, nil
	}
	// Any unambiguous prefix of a word will do.
	if v := strings.ToLower(e.Value); v != "" && v != "o" {
		for i, word := range []string{"on", "off", "true", "false", "yes", "no", "1", "0"} {
			if strings.HasPrefix(word, v) {
				return i%2 == 0, nil
			}
		}
	}
	return def, e.invalid("write on or off")
}

// Int returns an integer parameter that has no unit, or def if no file sets it.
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
// given unit, which is also the unit of a bare number. It is 0 if no file sets it.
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

func (e entry) invalid(remedy string) error {
	return fmt.Errorf("%s: %s has the invalid value %q: %s", e.place(), e.Name, e.Value, remedy)
}

type unit struct {
	name string
	size float64
}

// timeUnits go from the smallest up, in nanoseconds.
var timeUnits = []unit{{"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 60e9}, {"h", 3600e9}, {"d", 86400e9}}

// quantity captures an integer as C spells it, or else a real number, and a unit.
var quantity = regexp.MustCompile(`^\s*(?:([-+]?(?:0[xX][[:xdigit:]]+|\d+))|([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?))\s*([A-Za-z]*)\s*$`)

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
