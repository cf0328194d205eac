// Package conf reads a server's configuration files as the server does, and
// amends postgresql.auto.conf.
//
// A file holds one setting a line:
//
//	name [=] value [# comment]
//
// Names are in any letter case. A value is a word, a number with an optional
// unit, or text in single quotes. The directives include, include_if_exists and
// include_dir read other files in place, and postgresql.auto.conf in the data
// directory is read last. The last value of a name wins.
//
// Names are not checked against any version's list of parameters, and options
// on the server's command line cannot be seen.
package conf

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The names of the two files that the server reads without being told to.
const (
	MainFile = "postgresql.conf"
	AutoFile = "postgresql.auto.conf"
)

// Setting is a parameter's name and its value, without quotes.
type Setting struct{ Name, Value string }

// Settings is a server's configuration. A nil *Settings sets nothing.
type Settings struct {
	entries []entry // in the order read
	major   int
}

type entry struct {
	Setting
	file string
	line int
}

// Load reads file, or the data directory's postgresql.conf if file is empty
// and there is one, and then postgresql.auto.conf if there is one.
func Load(dataDir, file string) (*Settings, error) {
	if file == "" {
		file = defaultFile(dataDir)
	}
	s := new(Settings)
	version, _ := os.ReadFile(filepath.Join(dataDir, "PG_VERSION"))
	s.major, _ = strconv.Atoi(strings.TrimSpace(string(version)))
	if file != "" {
		if err := s.readFile(file, 0); err != nil {
			return nil, err
		}
	}
	if auto := filepath.Join(dataDir, AutoFile); exists(auto) {
		if err := s.readFile(auto, 0); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Major returns the major version of the server that the settings are for, or
// 0 if the data directory does not say.
func (s *Settings) Major() int {
	if s == nil {
		return 0
	}
	return s.major
}

// String returns a parameter's value, or "" if no file sets it.
func (s *Settings) String(name string) string {
	e, _ := s.find(name)
	return e.Value
}

// Place returns the file and line that give a parameter its value, or "".
func (s *Settings) Place(name string) string {
	if e, ok := s.find(name); ok {
		return e.place()
	}
	return ""
}

// Spellings returns each way in which the files spell a name. The server skips
// an overridden line only if the later one has the same letter case; otherwise
// it applies both in turn, which matters for the recovery targets.
func (s *Settings) Spellings(name string) []string {
	if s == nil {
		return nil
	}
	var names []string
	for _, e := range s.entries {
		if strings.EqualFold(e.Name, name) && !slices.Contains(names, e.Name) {
			names = append(names, e.Name)
		}
	}
	return names
}

func (s *Settings) find(name string) (entry, bool) {
	if s != nil {
		for _, e := range slices.Backward(s.entries) {
			if strings.EqualFold(e.Name, name) {
				return e, true
			}
		}
	}
	return entry{}, false
}

func (e entry) place() string { return fmt.Sprintf("%s line %d", e.file, e.line) }
