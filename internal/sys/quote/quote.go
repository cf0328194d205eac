// Package quote keeps users' text from being taken for anything else, by a
// terminal or by a shell.
package quote

import (
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// Printable quotes text that would break a line or drive a terminal, and
// returns any other as it is.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

var bareWord = lazyre.New(`^[\w./,=:+-]+$`)

// Shell returns a word of a command that a shell turns into exactly text.
func Shell(text string) string {
	if bareWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// CommandWord makes text one word of a restore_command.
func CommandWord(text string) string { return strings.ReplaceAll(Shell(text), "%", "%%") }
