package datum

import "slices"

// Quoting is one syntax for putting a value between double quotes.
type Quoting struct {
	forces [256]bool // bytes that make quotes necessary
	escape [256]byte // what goes before a byte between quotes, or 0
}

// NewQuoting returns the syntax that quotes empty values and those with a byte
// of special. Each pair in escapes is a byte to put first and the byte that it
// protects.
func NewQuoting(special string, escapes ...string) *Quoting {
	q := new(Quoting)
	for _, c := range []byte(special) {
		q.forces[c] = true
	}
	for _, pair := range escapes {
		q.forces[pair[1]], q.escape[pair[1]] = true, pair[0]
	}
	return q
}

const spaces = " \t\n\r\v\f"

var (
	arrayQuoting     = NewQuoting("{},"+spaces, `\"`, `\\`)
	commaFreeQuoting = NewQuoting("{}"+spaces, `\"`, `\\`) // in an array with another delimiter
	compositeQuoting = NewQuoting("(),"+spaces, `""`, `\\`)
	rangeQuoting     = NewQuoting("()[],"+spaces, `""`, `\\`)
)

// Apply quotes b[start:] in place if it needs quotes or force is set.
func (q *Quoting) Apply(b []byte, start int, force bool) []byte {
	end, first := len(b), start
	for first < end && !q.forces[b[first]] {
		first++
	}
	if first == end && start < end && !force {
		return b
	}
	extra := 2
	for _, c := range b[first:] {
		if q.escape[c] != 0 {
			extra++
		}
	}
	b = slices.Grow(b, extra)[:end+extra]
	to := len(b) - 1
	b[to] = '"'
	for ; to > end+1; end-- {
		c := b[end-1]
		to--
		if b[to] = c; q.escape[c] != 0 {
			to--
			b[to] = q.escape[c]
		}
	}
	copy(b[start+1:], b[start:end])
	b[start] = '"'
	return b
}
