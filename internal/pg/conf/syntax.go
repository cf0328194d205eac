package conf

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// The patterns see each byte outside ASCII as a letter, whatever the encoding.
const (
	letter     = `[A-Za-z_[:^ascii:]]`
	identifier = letter + `[\w[:^ascii:]]*`
)

var (
	// token matches the longest word, number or quoted text at the start.
	token = lazyre.Longest(`^(?:` + letter + `[-.:/\w[:^ascii:]]*` +
		`|[-+]?(?:\d+|0x[[:xdigit:]]+)[A-Za-z]*` +
		`|[-+]?\d*\.\d*(?:[Ee][-+]?\d+)?` +
		`|'(?:[^'\\]|\\.|'')*')`)
	validName  = lazyre.New(`^` + identifier + `(?:\.` + identifier + `)?$`)
	escapeCode = lazyre.New(`''|\\[0-7]{1,3}|\\.`)
)

// ParseLine reads one line of a file. It returns a Setting with no name for a blank line or a comment.
func ParseLine(line string) (Setting, error) {
	rest := skipBlank(strings.TrimSuffix(line, "\n"))
	if rest == "" {
		return Setting{}, nil
	}
	name := token.FindString(rest)
	if !validName.MatchString(name) {
		return Setting{}, fmt.Errorf("%.40q does not start with a parameter's name: correct the line or put # before it", Mask(rest))
	}
	rest = skipBlank(strings.TrimPrefix(skipBlank(rest[len(name):]), "="))
	if rest == "" {
		return Setting{}, fmt.Errorf("%s has no value: write '' for an empty one", visible(name))
	}
	value := token.FindString(rest)
	// A word with one dot in it reads as a name, which is no value.
	if value == "" || skipBlank(rest[len(value):]) != "" || strings.Contains(value, ".") && validName.MatchString(value) {
		return Setting{}, fmt.Errorf("%s has the malformed value %.80q: put it in single quotes on one line, and double each quote inside it",
			visible(name), Mask(strings.TrimRight(rest, " \t\r")))
	}
	if value[0] == '\'' {
		value = unquote(value)
	}
	return Setting{name, value}, nil
}

// visible spells out all that is not plain ASCII, which no built-in name has.
func visible(name string) string {
	if quoted := strconv.QuoteToASCII(name); quoted != `"`+name+`"` {
		return quoted
	}
	return name
}

var quoter = strings.NewReplacer(`'`, `''`, `\`, `\\`, "\n", `\n`, "\r", `\r`)

// Line spells s as a line of a configuration file, without the line end.
func (s Setting) Line() string { return s.Name + " = '" + quoter.Replace(s.Value) + "'" }

// skipBlank drops white space from the start of s, and then a comment.
func skipBlank(s string) string {
	if s = strings.TrimLeft(s, " \t\r"); strings.HasPrefix(s, "#") {
		return ""
	}
	return s
}

func unquote(quoted string) string {
	text := escapeCode.ReplaceAllStringFunc(quoted[1:len(quoted)-1], func(code string) string {
		if n, err := strconv.ParseUint(code[1:], 8, 16); err == nil {
			return string([]byte{byte(n)})
		}
		if i := strings.IndexByte("bfnrt", code[1]); i >= 0 {
			return "\b\f\n\r\t"[i : i+1]
		}
		return code[1:]
	})
	text, _, _ = strings.Cut(text, "\x00") // where the server's string ends
	return text
}
