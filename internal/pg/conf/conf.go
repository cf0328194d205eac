// Package conf finds a server's configuration, reads it as the server does, and
// says what in it would keep the server from starting.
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
// The command line wins over all files. The next one cannot be known, so the
// last one, which the server leaves in postmaster.opts, stands for it.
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
	dataDir string
	major   int
	file    string
	doubt   error // why file may not be the one that the server will read

	entries []entry // of the files, in the order read
	inMain  int     // how many of them precede postgresql.auto.conf
	command commandLine
}

type entry struct {
	Setting
	file string
	line int // 0 on the command line
}

// Load reads file, then postgresql.auto.conf if there is one, and lays the
// server's last command line over them. If file is empty, Load looks for it.
func Load(dataDir, file string) (*Settings, error) {
	s := &Settings{dataDir: dataDir, major: majorOf(dataDir), file: file, command: readCommandLine(dataDir)}
	if file == "" {
		s.file, s.doubt = findFile(dataDir, s.command)
	}
	var r reader
	if s.file != "" {
		r.readFile(s.file, 0)
	}
	s.inMain = len(r.entries)
	if auto := filepath.Join(dataDir, AutoFile); exists(auto) {
		r.readFile(auto, 0)
	}
	if r.err != nil {
		return nil, r.err
	}
	s.entries = r.entries
	return s, nil
}

func majorOf(dataDir string) int {
	version, _ := os.ReadFile(filepath.Join(dataDir, "PG_VERSION"))
	major, _ := strconv.Atoi(strings.TrimSpace(string(version)))
	return major
}

// WithAuto returns the settings as they would be if postgresql.auto.conf held content.
func (s *Settings) WithAuto(content []byte) (*Settings, error) {
	var with Settings
	if s != nil {
		with = *s
	}
	r := reader{entries: slices.Clone(with.entries[:with.inMain])}
	if r.readText(filepath.Join(with.dataDir, AutoFile), content, 0); r.err != nil {
		return nil, r.err
	}
	with.entries = r.entries
	return &with, nil
}

// File returns the main file that was read, or "" if none was found.
func (s *Settings) File() string {
	if s == nil {
		return ""
	}
	return s.file
}

// OnCommandLine reports whether the server's last command line set a parameter,
// which no file can then override.
func (s *Settings) OnCommandLine(name string) bool {
	e, ok := s.find(name)
	return ok && e.line == 0
}

// Major returns the major version of the server that the settings are for, or
// 0 if the data directory does not say.
func (s *Settings) Major() int {
	if s == nil {
		return 0
	}
	return s.major
}

// String returns a parameter's value, or "" if nothing sets it.
func (s *Settings) String(name string) string {
	e, _ := s.find(name)
	return e.Value
}

// Place returns the file and line that give a parameter its value,
// "postmaster.opts" for the command line, or "".
func (s *Settings) Place(name string) string {
	if e, ok := s.find(name); ok {
		return e.place()
	}
	return ""
}

// Spellings returns each way of spelling a name under which the files leave it
// a value that is not empty. The server skips an overridden line only if the
// later one has the same letter case; otherwise it applies both in turn, which
// matters for the recovery targets.
func (s *Settings) Spellings(name string) []string {
	var names []string
	for _, e := range s.applied() {
		if e.line > 0 && e.Value != "" && strings.EqualFold(e.Name, name) {
			names = append(names, e.Name)
		}
	}
	return names
}

// applied returns the entries whose values the server checks, in its order.
func (s *Settings) applied() []entry {
	if s == nil {
		return nil
	}
	last := map[string]int{}
	for i, e := range s.entries {
		last[e.Name] = i
	}
	applied := slices.Clone(s.command.entries)
	for i, e := range s.entries {
		if last[e.Name] == i {
			applied = append(applied, e)
		}
	}
	return applied
}

func (s *Settings) find(name string) (entry, bool) {
	if s == nil {
		return entry{}, false
	}
	if e, ok := lastOf(s.command.entries, name); ok {
		return e, true
	}
	return lastOf(s.entries, name)
}

func lastOf(entries []entry, name string) (entry, bool) {
	for _, e := range slices.Backward(entries) {
		if strings.EqualFold(e.Name, name) {
			return e, true
		}
	}
	return entry{}, false
}

func (e entry) place() string {
	if e.line == 0 {
		return e.file
	}
	return fmt.Sprintf("%s line %d", e.file, e.line)
}
