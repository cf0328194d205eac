package conf

import (
	"slices"
	"strings"
)

// Amend returns the content of a postgresql.auto.conf that is autoConf with the
// settings in set at its end, in order. A line that gave one of them another
// value becomes a comment. Amending the result again changes nothing.
func Amend(autoConf []byte, set []Setting) []byte {
	var out []byte
	for line := range strings.Lines(string(autoConf)) {
		old, _ := ParseLine(line) // a malformed line is kept as it is
		if slices.Contains(set, old) {
			continue
		}
		// A line that agrees stays, since in another letter case it overrides other lines.
		if slices.ContainsFunc(set, func(s Setting) bool { return strings.EqualFold(s.Name, old.Name) && s.Value != old.Value }) {
			out = append(out, "# replaced by pgahead: "...)
		}
		out = append(append(out, strings.TrimSuffix(line, "\n")...), '\n')
	}
	for _, s := range set {
		out = append(append(out, s.Line()...), '\n')
	}
	return out
}
