package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgahead/pgahead/internal/sys/units"
	"github.com/pgahead/pgahead/wal"
)

// value is a flag whose text a function takes in. Use it with Flags().Var.
type value struct {
	kind, text string // text starts as the default that help shows
	parse      func(string) error
}

func (v *value) String() string { return v.text }
func (v *value) Type() string   { return v.kind }

func (v *value) Set(text string) error {
	v.text = text
	return v.parse(text)
}

// sizeValue takes a size of at least least bytes. A bare number counts bytes.
func sizeValue(to *int64, least int64) *value {
	return &value{kind: "size", parse: func(text string) (err error) {
		if *to, err = units.ParseSize(text, 1); err == nil && *to < least {
			err = fmt.Errorf("it must be at least %s", units.Size(least))
		}
		return err
	}}
}

// countValue takes a whole number in a range.
func countValue(to *int, least, most int) *value {
	return &value{kind: "count", parse: func(text string) (err error) {
		switch *to, err = strconv.Atoi(text); {
		case err == nil && *to >= least && *to <= most:
			return nil
		case most == math.MaxInt:
			return fmt.Errorf("it must be a whole number from %d up", least)
		}
		return fmt.Errorf("it must be a whole number from %d to %d", least, most)
	}}
}

// choiceValue takes one of some names, in any letter case, and stores the
// value in the same place.
func choiceValue[T comparable](to *T, names []string, values ...T) *value {
	v := &value{kind: strings.Join(names, "|"), parse: func(text string) error {
		i := slices.Index(names, strings.ToLower(text))
		if i < 0 {
			return fmt.Errorf("it must be one of %s", strings.Join(names, ", "))
		}
		*to = values[i]
		return nil
	}}
	if i := slices.Index(values, *to); i >= 0 {
		v.text = names[i]
	}
	return v
}

// durationValue takes a time with its unit.
func durationValue(to *time.Duration) *value {
	v := &value{kind: "duration", parse: func(text string) (err error) {
		if number, ok := strings.CutSuffix(text, "d"); ok {
			if days, err := strconv.ParseUint(number, 10, 16); err == nil {
				text = fmt.Sprint(24*days, "h")
			}
		}
		if *to, err = time.ParseDuration(text); err != nil {
			return errors.New("it must be a number and a unit, such as 200ms, 30s or 5m")
		}
		return nil
	}}
	if *to != 0 {
		v.text = to.String()
	}
	return v
}

// listValue takes values that are separated by commas, or given by repeating
// the flag, each as one takes it.
func listValue[T any](to *[]T, one func(*T) *value) *value {
	given := false
	return &value{kind: "list", parse: func(text string) error {
		if !given {
			given, *to = true, nil
		}
		for item := range strings.SplitSeq(text, ",") {
			var v T
			if err := one(&v).parse(strings.TrimSpace(item)); err != nil {
				return err
			}
			*to = append(*to, v)
		}
		return nil
	}}
}

// namesValue takes a list of some of the names.
func namesValue[T ~string](to *[]T, all ...T) *value {
	names := make([]string, len(all))
	for i, name := range all {
		names[i] = string(name)
	}
	return listValue(to, func(one *T) *value { return choiceValue(one, names, all...) })
}

// countsValue takes a list of whole numbers in a range.
func countsValue(to *[]int, least, most int) *value {
	return listValue(to, func(one *int) *value { return countValue(one, least, most) })
}

// lsnValue takes a position in the WAL.
func lsnValue(to *wal.LSN) *value {
	return &value{kind: "LSN", parse: func(text string) error { return to.UnmarshalText([]byte(text)) }}
}
