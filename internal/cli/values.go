package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/units"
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
