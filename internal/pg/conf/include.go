package conf

import (
	"bytes"
	"errors"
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

func (s *Settings) readFile(path string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%s is included more than %d levels deep: look for a file that includes itself", path, maxDepth)
	}
	text, err := readText(path)
	if err != nil {
		return err
	}
	e := entry{file: path}
	for line := range strings.Lines(text) {
		e.line++
		if e.Setting, err = parseLine(line); err != nil {
			return fmt.Errorf("%s: %w", e.place(), err)
		}
		switch directive := strings.ToLower(e.Name); directive {
		case "":
		case "include", "include_if_exists", "include_dir":
			if err := s.include(directive, e, depth+1); err != nil {
				return err
			}
		default:
			s.entries = append(s.entries, e)
		}
	}
	return nil
}

func (s *Settings) include(directive string, e entry, depth int) error {
	path := e.Value
	if strings.TrimSpace(path) == "" {
		return fmt.Errorf("%s: %s names nothing: give it a path or remove the line", e.place(), directive)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(e.file), path)
	}
	f, err := os.Open(path)
	if err != nil {
		if directive == "include_if_exists" {
			return nil // as the server does, whatever the reason
		}
		return fmt.Errorf("%s: %w: restore it or remove the line", e.place(), err)
	}
	f.Close()
	if directive != "include_dir" {
		return s.readFile(path, depth)
	}
	files, err := os.ReadDir(path) // in byte order, as the server sorts them
	if err != nil {
		return fmt.Errorf("%s: %w", e.place(), err)
	}
	for _, file := range files {
		if strings.HasPrefix(file.Name(), ".") || !strings.HasSuffix(file.Name(), ".conf") {
			continue
		}
		name := filepath.Join(path, file.Name())
		if info, err := os.Stat(name); err == nil && info.IsDir() {
			continue
		}
		if err := s.readFile(name, depth); err != nil {
			return err
		}
	}
	return nil
}

// readText refuses the encodings that the server refuses, but says why.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the configuration: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read the configuration: %w", err)
	case len(data) > maxFileSize:
		err = fmt.Errorf("it is larger than %d MB, which no configuration file is", maxFileSize>>20)
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		err = errors.New("it starts with a byte order mark, which the server rejects: save it as plain UTF-8")
	case bytes.IndexByte(data[:min(len(data), 4)], 0) >= 0:
		err = errors.New("it is UTF-16 or not text, which the server rejects: save it as plain UTF-8")
	default:
		return string(data), nil
	}
	return "", fmt.Errorf("%s: %w", path, err)
}
