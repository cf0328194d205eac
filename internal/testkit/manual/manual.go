// Package manual reads the commands out of the Markdown pages, for tests that
// run them as they are written.
package manual

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// A Page is a Markdown file.
type Page struct {
	Name   string
	Blocks []Block

	path  string
	lines []string
}

// A Block is a fenced block.
type Block struct {
	Heading  string // the nearest one above it
	Language string
	Text     string
	Commands []*Command // of the languages "sh" and "console"
}

// A Command is a line for the shell. In a "console" block it follows "$ ", and
// what it prints comes after it. A last comment "# status N" gives its status.
type Command struct {
	Line   string
	Status int
	Shown  bool // whether the block shows output
	Output []string

	from, to int // the page's lines that hold the output
}

// Read reads a page, named from the module's root.
func Read(t testing.TB, name string) *Page {
	t.Helper()
	p := &Page{Name: name, path: filepath.Join(Root(t), name)}
	text, err := os.ReadFile(p.path)
	if err != nil {
		t.Fatal(err)
	}
	p.lines = strings.Split(string(text), "\n")
	heading := ""
	for i := 0; i < len(p.lines); i++ {
		if line := p.lines[i]; strings.HasPrefix(line, "#") {
			heading = strings.TrimLeft(line, "# ")
		} else if language, ok := strings.CutPrefix(line, "```"); ok {
			n := slices.Index(p.lines[i+1:], "```")
			if n < 0 {
				t.Fatalf("%s:%d: the block has no end", name, i+1)
			}
			body := p.lines[i+1:][:n]
			p.Blocks = append(p.Blocks, Block{heading, language, strings.Join(body, "\n"), commands(language, body, i+1)})
			i += n + 1
		}
	}
	return p
}

func commands(language string, body []string, first int) []*Command {
	var list []*Command
	for i, line := range body {
		line, prompted := strings.CutPrefix(line, "$ ")
		if language == "sh" || language == "console" && prompted {
			c := &Command{Line: line, Shown: prompted, from: first + i + 1, to: first + i + 1}
			if _, status, ok := strings.Cut(line, "# status "); ok {
				c.Status, _ = strconv.Atoi(status)
			}
			list = append(list, c)
		} else if len(list) > 0 {
			c := list[len(list)-1]
			c.Output, c.to = append(c.Output, line), c.to+1
		}
	}
	return list
}

// Under returns the blocks below a heading. There must be one.
func (p *Page) Under(t testing.TB, heading string) []Block {
	t.Helper()
	blocks := slices.DeleteFunc(slices.Clone(p.Blocks), func(b Block) bool { return b.Heading != heading })
	if len(blocks) == 0 {
		t.Fatalf("%s has no block under %q", p.Name, heading)
	}
	return blocks
}

// Save writes the page back, with each command's present Output.
func (p *Page) Save(t testing.TB) {
	t.Helper()
	lines := slices.Clone(p.lines)
	for _, b := range slices.Backward(p.Blocks) {
		for _, c := range slices.Backward(b.Commands) {
			lines = slices.Replace(lines, c.from, c.to, c.Output...)
		}
	}
	if err := os.WriteFile(p.path, []byte(strings.Join(lines, "\n")), 0o644); err != nil {
		t.Fatal(err)
	}
}

// Root returns the directory that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("found no go.mod above the working directory: %v", err)
	return ""
}
