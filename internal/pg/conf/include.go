package conf

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

const (
	maxDepth    = 10 // the server's own limit on nested includes
	maxFileSize = 16 << 20
)

// A reader collects the entries of a file and of those that it includes. It goes
// on after an error, so that a faulty file still tells whose it is.
type reader struct {
	entries []entry
	err     error // the first
	tooDeep bool
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) readFile(path string, depth int) {
	if r.tooDeep = r.tooDeep || depth > maxDepth; r.tooDeep {
		r.fail(fmt.Errorf("%s is included more than %d levels deep: look for a file that includes itself", path, maxDepth))
		return
	}
	data, err := readBounded(path)
	if err != nil {
		r.fail(fmt.Errorf("cannot read the configuration: %w", err))
		return
	}
	r.readText(path, data, depth)
}

func (r *reader) readText(path string, data []byte, depth int) {
	data, marked := bytes.CutPrefix(data, []byte("\ufeff"))
	if marked {
		r.fail(fmt.Errorf(`%s line 1: it starts with a byte order mark (\ufeff), which the server rejects: save the file as plain UTF-8`, path))
	}
	if bytes.IndexByte(data[:min(len(data), 4)], 0) >= 0 {
		r.fail(fmt.Errorf("%s: it is UTF-16 or not text, which the server rejects: save it as plain UTF-8", path))
		return
	}
	e := entry{file: path}
	for line := range strings.Lines(string(data)) {
		e.line++
		var err error
		if e.Setting, err = ParseLine(line); e.IsInclude() {
			err = r.include(e, depth+1)
		} else if e.Name != "" {
			r.entries = append(r.entries, e)
		} else if err != nil && strings.ContainsFunc(line, isInvisible) {
			err = fmt.Errorf("%w; the line has a character that cannot be seen, so type it again", err)
		}
		if err = cmp.Or(err, checkLineEnds(line)); err != nil {
			r.fail(fmt.Errorf("%s: %w", e.place(), err))
		}
	}
}

// checkLineEnds refuses a target that a comment has swallowed, because lines end
// in a carriage return alone. The server would replay past it without a word.
func checkLineEnds(line string) error {
	_, rest, _ := strings.Cut(line, "\r")
	for hidden := range strings.SplitSeq(rest, "\r") {
		if s, _ := ParseLine(hidden); s.IsTarget() && s.Value != "" {
			return fmt.Errorf("a carriage return ends no line, so the server would not see %s: save the file with Unix line ends", s.Name)
		}
	}
	return nil
}

// IsInclude reports whether s is a directive that reads other files.
func (s Setting) IsInclude() bool {
	name := strings.ToLower(s.Name)
	return name == "include" || name == "include_if_exists" || name == "include_dir"
}

func (r *reader) include(e entry, depth int) error {
	directive, path := strings.ToLower(e.Name), e.Value
	if strings.TrimSpace(path) == "" {
		return fmt.Errorf("%s names nothing: give it a path or remove the line", directive)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(e.file), path)
	}
	f, err := os.Open(path)
	if err != nil {
		if directive == "include_if_exists" {
			return nil // as the server does, whatever the reason
		}
		return fmt.Errorf("%w: restore it or remove the line", err)
	}
	f.Close()
	if directive != "include_dir" {
		r.readFile(path, depth)
		return nil
	}
	files, err := os.ReadDir(path) // in byte order, as the server sorts them
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") || !strings.HasSuffix(file.Name(), ".conf") {
			continue
		}
		name := filepath.Join(path, file.Name())
		if info, err := os.Stat(name); err != nil || !info.IsDir() {
			r.readFile(name, depth)
		}
	}
	return err
}

func readBounded(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MB, which no configuration file is", path, maxFileSize>>20)
	}
	return data, err
}
