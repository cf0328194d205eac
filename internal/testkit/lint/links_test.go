package lint

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

var (
	fenced      = regexp.MustCompile("(?ms)^```.*?^```$")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	link        = regexp.MustCompile(`\]\(([^):]+)\)`)
	mention     = regexp.MustCompile(`\b(docs/[\w/-]+\.md(#[\w-]+)?)`)
)

// leads reports whether a file exists, and has a heading with the anchor that GitHub would give it.
func leads(root fs.FS, file, anchor string) bool {
	text, err := fs.ReadFile(root, file)
	for _, m := range heading.FindAllSubmatch(fenced.ReplaceAll(text, nil), -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(string(m[1])), ""), " ", "-") == anchor {
			return true
		}
	}
	return err == nil && anchor == ""
}

// TestLinks covers the links between pages, and the pages that code names.
func TestLinks(t *testing.T) {
	root, links := os.DirFS("../../.."), 0
	err := fs.WalkDir(root, ".", func(name string, e fs.DirEntry, err error) error {
		pattern, base := link, path.Dir(name)
		switch {
		case err != nil:
			return err
		case e.IsDir() && (e.Name() == "testdata" || e.Name() == ".git" || name == "dist"):
			return fs.SkipDir
		case path.Ext(name) == ".go":
			pattern, base = mention, "."
		case path.Ext(name) != ".md":
			return nil
		}
		text, err := fs.ReadFile(root, name)
		for _, m := range pattern.FindAllSubmatch(fenced.ReplaceAll(text, nil), -1) {
			links++
			file, anchor, _ := strings.Cut(string(m[1]), "#")
			if file == "" {
				file = e.Name()
			}
			if !leads(root, path.Join(base, file), anchor) {
				t.Errorf("%s: %s leads nowhere", name, m[1])
			}
		}
		return err
	})
	if err != nil || links == 0 {
		t.Fatalf("found %d links: %v", links, err)
	}
}
