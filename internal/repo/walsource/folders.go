package walsource

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// parseScript returns an empty script for text that it does not understand.
func parseScript(text string) *syntax.File {
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return &syntax.File{}
	}
	return file
}

// scope resolves a script's words as far as is possible without running it.
type scope struct {
	dir  string // "" if unknown
	vars []string
}

func newScope(dataDir string) *scope {
	return &scope{dataDir, append(os.Environ(), "PGDATA="+dataDir, "PWD="+dataDir)}
}

// unresolved stands for a word that only running the script would resolve.
const unresolved = "\x00"

func (s *scope) resolve(word *syntax.Word) string {
	fields, err := expand.Fields(s.config(), word)
	if err != nil || len(fields) != 1 {
		return unresolved
	}
	return fields[0]
}

// assign sets a variable, and returns its value.
func (s *scope) assign(a *syntax.Assign) string {
	value, err := expand.Literal(s.config(), a.Value)
	if err != nil {
		value = unresolved
	}
	s.vars = append(s.vars, a.Name.Value+"="+value)
	return value
}

func (s *scope) config() *expand.Config {
	noProcess := func(*syntax.ProcSubst) (string, error) { return unresolved, nil }
	return &expand.Config{Env: expand.ListEnviron(s.vars...), NoUnset: true, ProcSubst: noProcess}
}

func (s *scope) words(call *syntax.CallExpr) (words []string) {
	for _, arg := range call.Args {
		words = append(words, s.resolve(arg))
	}
	return words
}

// runs returns the place among a call's words of one of some programs, or -1.
func runs(words []string, programs ...string) int {
	return slices.IndexFunc(words, func(word string) bool { return slices.Contains(programs, filepath.Base(word)) })
}

// folderFinder collects the directories in a script's words that hold %f.
type folderFinder struct {
	*scope
	read, written []string
}

// foldersOf leaves out a directory in which the command only stages the file.
func foldersOf(command, dataDir string) (folders []string) {
	f := folderFinder{scope: newScope(dataDir)}
	f.walk(strings.NewReplacer("%%", "%", "%f", fileMark, "%p", otherMark, "%r", otherMark).Replace(command))
	for _, dir := range f.read {
		if !slices.Contains(f.written, dir) && !slices.Contains(folders, dir) {
			folders = append(folders, dir)
		}
	}
	return folders
}

// What the placeholders become, so that %%f is not taken for one.
const (
	fileMark  = "\uE000"
	otherMark = "\uE001"
)

func (f *folderFinder) walk(script string) {
	syntax.Walk(parseScript(script), func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.Assign:
			if node.Name != nil {
				f.note(f.assign(node), false)
			}
		case *syntax.Redirect:
			f.note(f.resolve(node.Word), node.Op != syntax.RdrIn)
		case *syntax.CallExpr:
			f.call(f.words(node))
		}
		return true
	})
}

func (f *folderFinder) call(words []string) {
	if len(words) < 2 || runs(words, "ssh", "rsh", "sftp", "lftp", "smbclient", "docker", "podman", "kubectl", "oc", "lxc", "nsenter", "chroot", "hdfs", "mc") >= 0 {
		return
	}
	last := len(words) - 1
	switch filepath.Base(words[0]) {
	case "echo", "printf", "logger":
		return
	case "cd":
		f.dir = f.absolute(words[last])
		return
	}
	copies := runs(words, "cp", "mv", "ln", "scp", "rsync", "wal-fetch", "archive-get", "barman-wal-restore", "barman-cloud-wal-restore") >= 0
	creates := runs(words[:1], "touch", "mkdir", "tee") == 0
	for i := 1; i <= last; i++ {
		if word := words[i]; words[i-1] == "-c" && runs(words[:i], "sh", "bash", "dash", "su", "flock") >= 0 {
			f.walk(word)
		} else {
			f.note(word, creates || copies && i == last || words[i-1] == "-o" || strings.HasPrefix(word, "of="))
		}
	}
}

var (
	optionPrefix = lazyre.New(`^([-\w]+=)?(file://(localhost)?)?`)
	remotePath   = lazyre.New(`^[^/]*:`)
)

func (f *folderFinder) note(word string, written bool) {
	before, _, ok := strings.Cut(optionPrefix.ReplaceAllString(word, ""), fileMark)
	if !ok || remotePath.MatchString(before) {
		return
	}
	dir := f.absolute(before[:strings.LastIndex(before, "/")+1])
	if dir == "" || !strings.Contains(before, "/") && slices.Contains(f.vars, "PGDATA="+dir) {
		return // a bare %f is a name to look up, not a file in the data directory
	}
	dirs := []string{dir}
	if _, err := os.Stat(dir); err != nil && strings.ContainsAny(dir, "*?[") {
		dirs, _ = filepath.Glob(dir)
	}
	if written {
		f.written = append(f.written, dirs...)
	} else {
		f.read = append(f.read, dirs...)
	}
}

// absolute returns "" for a path that cannot be resolved.
func (s *scope) absolute(path string) string {
	switch {
	case strings.ContainsAny(path, unresolved+otherMark), !filepath.IsAbs(path) && s.dir == "":
		return ""
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	}
	return filepath.Join(s.dir, path)
}
