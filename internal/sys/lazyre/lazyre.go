// Package lazyre has regular expressions for package variables. Each is compiled when
// it is first used: compiling them all would take a tenth of a short command's time.
package lazyre

import (
	"os"
	"regexp"
	"strings"
	"sync"
)

// A Regexp has methods of a [regexp.Regexp], which documents them.
type Regexp struct{ compiled func() *regexp.Regexp }

// New is [regexp.MustCompile].
func New(expression string) *Regexp {
	return lazily(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// Longest is New for an expression that prefers the longest match to the first.
func Longest(expression string) *Regexp {
	return lazily(func() *regexp.Regexp {
		re := regexp.MustCompile(expression)
		re.Longest()
		return re
	})
}

func lazily(compile func() *regexp.Regexp) *Regexp {
	r := &Regexp{sync.OnceValue(compile)}
	if len(os.Args) > 0 && strings.HasSuffix(os.Args[0], ".test") {
		r.compiled() // so that any test finds a mistake in any expression
	}
	return r
}

func (r *Regexp) MatchString(s string) bool            { return r.compiled().MatchString(s) }
func (r *Regexp) FindString(s string) string           { return r.compiled().FindString(s) }
func (r *Regexp) FindSubmatch(b []byte) [][]byte       { return r.compiled().FindSubmatch(b) }
func (r *Regexp) FindStringSubmatch(s string) []string { return r.compiled().FindStringSubmatch(s) }

func (r *Regexp) FindStringSubmatchIndex(s string) []int {
	return r.compiled().FindStringSubmatchIndex(s)
}

func (r *Regexp) FindAllString(s string, n int) []string { return r.compiled().FindAllString(s, n) }

func (r *Regexp) FindAllSubmatch(b []byte, n int) [][][]byte {
	return r.compiled().FindAllSubmatch(b, n)
}

func (r *Regexp) FindAllStringSubmatch(s string, n int) [][]string {
	return r.compiled().FindAllStringSubmatch(s, n)
}

func (r *Regexp) ReplaceAllString(s, with string) string {
	return r.compiled().ReplaceAllString(s, with)
}

func (r *Regexp) ReplaceAllStringFunc(s string, with func(string) string) string {
	return r.compiled().ReplaceAllStringFunc(s, with)
}
