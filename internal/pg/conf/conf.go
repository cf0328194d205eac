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
	"errors"
	"fmt"
	"io/fs"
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

// Locate finds the data directory and the main configuration file from the -D
// and --config-file options, either of which may be empty. Both results are
// absolute; file is empty if the directory has no postgresql.conf.
//
// It departs from the server twice. A data directory is found even if its
// configuration is unreadable, which Load then reports. And a data directory
// whose configuration points to another one, as a copy's does, is refused.
func Locate(pgdata, configFile string) (dataDir, file string, err error) {
	if pgdata == "" && configFile == "" {
		return "", "", errors.New("no data directory is named: pass -D or set PGDATA")
	}
	if dataDir, err = absolute(pgdata); err != nil {
		return "", "", err
	}
	if file, err = absolute(configFile); err != nil {
		return "", "", err
	}
	if file == "" {
		if file = defaultFile(dataDir); file == "" {
			return dataDir, "", nil
		}
	}
	holdsData := dataDir != "" && exists(filepath.Join(dataDir, "global", "pg_control"))
	var s Settings
	if err := s.readFile(file, 0); err != nil {
		if holdsData && configFile == "" {
			return dataDir, file, nil
		}
		return "", "", err
	}
	// The server looks for this one name in lower case only.
	var named entry
	for _, e := range s.entries {
		if e.Name == "data_directory" {
			named = e
		}
	}
	switch {
	case named.Value == "" && dataDir == "":
		return "", "", fmt.Errorf("%s does not set data_directory: name the data directory with -D", file)
	case named.Value == "":
		return dataDir, file, nil
	case holdsData && !sameFile(dataDir, named.Value):
		return "", "", fmt.Errorf("%s is a data directory, but %s sets data_directory to %s, which the server would use instead: correct that line, or pass the other directory to -D",
			dataDir, named.place(), named.Value)
	}
	dataDir, err = absolute(named.Value)
	return dataDir, file, err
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

func defaultFile(dataDir string) string {
	if file := filepath.Join(dataDir, MainFile); exists(file) {
		return file
	}
	return ""
}

func absolute(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	return filepath.Abs(path)
}

// exists counts a file that cannot be examined as present, so that reading it
// reports why.
func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
