package conf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// parametersOf returns the kind of each parameter of a major version, and
// nothing for an unknown one.
func parametersOf(major int) map[string]string {
	known := map[string]string{}
	for versions, list := range parameters {
		if versions[0] <= major && major <= versions[1] {
			for word := range strings.FieldsSeq(list) {
				name, kind, _ := strings.Cut(word, ":")
				known[name] = kind
			}
		}
	}
	return known
}

// retired says what replaces the names that older servers had for recovery.
var retired = map[string]string{
	"standby_mode":             "remove the line and create standby.signal",
	"trigger_file":             "remove the line and promote with pg_ctl promote",
	"promote_trigger_file":     "remove the line and promote with pg_ctl promote",
	"pause_at_recovery_target": "write recovery_target_action instead",
}

// steering matches the names, real or imagined, of what steers recovery or
// archiving. A misspelt include hides a whole file, so it counts too.
var steering = lazyre.New(`^(?:recover|restor|archiv|standby|primary_|hot_standby|target_|pitr|include)|recovery_target|apply_delay`)

// unknown explains a name that is not among the known ones.
func (e entry) unknown(known map[string]string, major int) Problem {
	plain := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return -1
		}
		return unicode.ToLower(r)
	}, e.Name)
	meant := nearest(plain, append(slices.Sorted(maps.Keys(known)), "include", "include_dir", "include_if_exists"))
	remedy := "correct the name or remove the line"
	switch {
	case retired[plain] != "":
		remedy = retired[plain]
	case meant != "" && len(plain) != len(e.Name):
		remedy = "it has a character that is invisible or not ASCII, so type " + meant + " again"
	case meant != "":
		remedy = "write " + meant + " if you meant that, or remove the line"
	}
	return Problem{
		Err:      fmt.Errorf("%s: PostgreSQL %d has no parameter %s, and would not start: %s", e.place(), major, visible(e.Name), remedy),
		Recovery: retired[plain] != "" || steering.MatchString(plain) || steering.MatchString(meant),
	}
}

// nearest returns the name that a wrong one is likely to stand for, or "".
func nearest(wrong string, names []string) string {
	if len(wrong) > 100 {
		return ""
	}
	distance := func(name string) int {
		d := 2 * levenshtein.ComputeDistance(wrong, name)
		if d > 0 && strings.HasPrefix(wrong, name) {
			d-- // recovery_target_timestamp is as far from _time as from _timeline
		}
		return d
	}
	best := slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	if distance(best) > max(4, len(wrong)/2) { // two edits, or one in four letters
		return ""
	}
	return best
}

// lowerASCII folds case as the server does, which leaves other alphabets alone.
func lowerASCII(name string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, name)
}

func isInvisible(r rune) bool { return r > unicode.MaxASCII && !unicode.IsPrint(r) }
