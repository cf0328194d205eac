package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/pgahead/pgahead/internal/sys/quote"
)

// result prints a command's result: value under --json, else what text writes.
func (a *app) result(value any, text func(w io.Writer)) error {
	if a.json {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	}
	w := bufio.NewWriter(a.stdout)
	text(w)
	return w.Flush()
}

// verdict is result for a check, which ends with status 1 if it found anything.
func (a *app) verdict(value any, text func(w io.Writer), found int) error {
	if err := a.result(value, text); err != nil || found == 0 {
		return err
	}
	return errFound
}

// notef tells the user something on standard error, unless --quiet is set. Like
// warnf, it may be called from any goroutine, and while a bar is showing.
func (a *app) notef(format string, args ...any) {
	if !a.quiet {
		a.say(plain, "", format, args...)
	}
}

// step notes what a benchmark or tune is doing.
func (a *app) step(text string) { a.notef("%s", quote.Printable(text)) }

// warn is warnf for a package that hands over whole messages.
func (a *app) warn(message string) { a.warnf("%s", message) }

// warnf prints a warning on standard error, even under --quiet.
func (a *app) warnf(format string, args ...any) { a.say(yellow, "warning", format, args...) }

func (a *app) say(c color, label, format string, args ...any) {
	if label != "" {
		label = c.paint(a.stderr, label+":") + " "
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	fmt.Fprintf(a.messages, "pgahead: %s%s\n", label, fmt.Sprintf(format, args...))
}

// color is a terminal's code for a text color.
type color string

const (
	plain  color = ""
	red    color = "1;31"
	yellow color = "1;33"
)

// paint colors text that is bound for w, if w is a terminal and NO_COLOR is not set.
func (c color) paint(w io.Writer, text string) string {
	if c == plain || os.Getenv("NO_COLOR") != "" || !isTerminal(w) {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[0m"
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}
