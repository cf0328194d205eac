// Package copyfmt frames values as COPY TO does with its default options, in
// the text and CSV formats.
//
// A caller appends a value's text to its own buffer and then has it framed in
// place, so a value that needs no escaping is written once and never moved.
package copyfmt

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/pg/datum"
)

// Format is one of COPY's formats. The zero value is text.
type Format struct {
	CSV bool
	// GuardFormulas puts an apostrophe before a CSV cell that a spreadsheet
	// would take for a formula. COPY has no such option.
	GuardFormulas bool
}

// Delimiter is the byte between two cells.
func (f Format) Delimiter() byte {
	if f.CSV {
		return ','
	}
	return '\t'
}

// AppendNull appends the cell of a null.
func (f Format) AppendNull(b []byte) []byte {
	if f.CSV {
		return b
	}
	return append(b, `\N`...)
}

// AppendHeader appends the line of column names.
func (f Format) AppendHeader(b []byte, names []string) []byte {
	for i, name := range names {
		if i > 0 {
			b = append(b, f.Delimiter())
		}
		b = f.Frame(append(b, name...), len(b), len(names) == 1)
	}
	return append(b, '\n')
}

// Frames reports whether Frame can change the text of a value of type t.
// Numbers are never guarded: a spreadsheet should read them as numbers.
func (f Format) Frames(t *datum.Type) bool {
	return !t.IsBare() || f.GuardFormulas && !t.IsNumber()
}

var csvQuoting = datum.NewQuoting(",\n\r", `""`)

// Frame turns b[start:] into a cell. alone says that it is its row's only one.
func (f Format) Frame(b []byte, start int, alone bool) []byte {
	if !f.CSV {
		return escape(b, start)
	}
	if f.GuardFormulas && looksLikeFormula(b[start:]) {
		b = slices.Insert(b, start, '\'')
	}
	// A line of just \. would end the data.
	return csvQuoting.Apply(b, start, alone && string(b[start:]) == `\.`)
}

// looksLikeFormula allows for importers that trim a cell before they read it.
func looksLikeFormula(cell []byte) bool {
	for _, c := range cell {
		if c != ' ' {
			return strings.IndexByte("=+-@\t\r\n", c) >= 0
		}
	}
	return false
}

// escapes has the letter that stands for a byte after a backslash.
var escapes = [256]byte{'\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't', '\v': 'v', '\\': '\\'}

func escape(b []byte, start int) []byte {
	extra := 0
	for rest := b[start:]; len(rest) > 0; {
		if len(rest) >= 8 && !mayEscape(binary.LittleEndian.Uint64(rest)) {
			rest = rest[8:]
			continue
		}
		n := min(len(rest), 8)
		for _, c := range rest[:n] {
			if escapes[c] != 0 {
				extra++
			}
		}
		rest = rest[n:]
	}
	if extra == 0 {
		return b
	}
	from := len(b)
	b = slices.Grow(b, extra)[:from+extra]
	for extra > 0 {
		// Move a run of ordinary bytes, then expand the one before it.
		end := from
		for escapes[b[from-1]] == 0 {
			from--
		}
		copy(b[from+extra:], b[from:end])
		from, extra = from-1, extra-1
		b[from+extra], b[from+extra+1] = '\\', escapes[b[from]]
	}
	return b
}

// mayEscape reports whether any of eight bytes is a backslash or below 14.
func mayEscape(word uint64) bool {
	const ones = 0x0101010101010101
	slashes := word ^ ones*'\\'
	return ((word-ones*14)&^word|(slashes-ones)&^slashes)&(ones*0x80) != 0
}
