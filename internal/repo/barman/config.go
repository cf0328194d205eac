package barman

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// configFiles are tried in turn, unless BARMAN_CONFIG_FILE names one.
var configFiles = []string{"~/.barman.conf", "/etc/barman.conf", "/etc/barman/barman.conf"}

const global = "barman"

// config is Barman's settings: Python's INI, with %(name)s for another setting.
type config struct {
	path     string
	sections map[string]map[string]string
}

// loadConfig returns nil if there is none.
func loadConfig() (*config, error) {
	c := &config{path: os.Getenv("BARMAN_CONFIG_FILE"), sections: map[string]map[string]string{}}
	for _, path := range configFiles {
		if _, err := os.Stat(expandHome(path)); c.path == "" && err == nil {
			c.path = path
		}
	}
	if c.path == "" {
		return nil, nil
	}
	c.path, _ = filepath.Abs(expandHome(c.path))
	if err := c.read(c.path); err != nil {
		return nil, err
	}
	dir, err := c.get(global, "configuration_files_directory", nil)
	home, badHome := c.get(global, "barman_home", nil)
	if err := cmp.Or(err, badHome); err != nil {
		return nil, err
	}
	more, err := confFiles(expandHome(dir))
	if err != nil {
		return nil, err
	}
	for _, path := range append(more, filepath.Join(home, ".barman.auto.conf")) {
		// Only Barman's user may look into its home, and others have no use for what is there.
		if err := c.read(path); err != nil && !errors.Is(err, fs.ErrNotExist) && (slices.Contains(more, path) || !errors.Is(err, fs.ErrPermission)) {
			return nil, err
		}
	}
	return c, nil
}

func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	return path
}

func confFiles(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasSuffix(name, ".conf") && name[0] != '.' && !entry.IsDir() {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths, err
}

func (c *config) read(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, repo.MaxMetadataSize+1))
	if err != nil {
		return err
	} else if len(data) > repo.MaxMetadataSize {
		return fmt.Errorf("%s is larger than the limit of %d bytes", path, repo.MaxMetadataSize)
	}
	return c.parse(path, data)
}

func (c *config) parse(path string, data []byte) error {
	file, err := ini.LoadSources(ini.LoadOptions{InsensitiveKeys: true, IgnoreInlineComment: true, IgnoreContinuation: true, SkipUnrecognizableLines: true}, data)
	if err != nil {
		// The library's error quotes the line, which may hold a password.
		return fmt.Errorf("%s is not made of [sections] and name = value lines", path)
	}
	for _, section := range file.Sections() {
		if c.sections[section.Name()] == nil {
			c.sections[section.Name()] = map[string]string{}
		}
		for _, key := range section.Keys() {
			c.sections[section.Name()][key.Name()] = key.Value()
		}
	}
	return nil
}

// servers leaves out the models, which only hold settings for servers.
func (c *config) servers() (names []string) {
	for name, section := range c.sections {
		isModel := slices.Contains([]string{"true", "t", "yes", "y", "on", "1"}, strings.ToLower(section["model"]))
		if name != global && name != ini.DefaultSection && !isModel {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

var reference = lazyre.New(`%%|%\(\w+\)s`)

// get returns a setting, or "". In references, the known values come before the section's.
func (c *config) get(section, key string, known map[string]string) (string, error) {
	var expand func(name string) string
	budget := 100 // of references, which a loop uses up
	expand = func(name string) string {
		value := cmp.Or(c.sections[section][name], c.sections[ini.DefaultSection][name])
		return reference.ReplaceAllStringFunc(value, func(ref string) string {
			if ref == "%%" {
				return "%"
			}
			name := strings.ToLower(ref[2 : len(ref)-2])
			if budget--; budget < 0 || known[name] != "" {
				return known[name]
			}
			value := expand(name)
			if value == "" {
				budget = -1
			}
			return value
		})
	}
	switch value := expand(key); {
	case budget < 0:
		return "", fmt.Errorf("%s in Barman's section [%s] refers to a setting that is not there, or to itself", key, section)
	case value != "None":
		return value, nil
	}
	return "", nil
}

// directories returns a server's *_directory settings, with Barman's defaults.
func (c *config) directories(server string) (map[string]string, error) {
	home, err := c.get(global, "barman_home", nil)
	if err != nil {
		return nil, err
	}
	dirs := map[string]string{"name": server, "barman_home": home}
	for _, d := range []struct{ key, in, name string }{
		{"backup_directory", "barman_home", server},
		{"basebackups_directory", "backup_directory", "base"},
		{"incoming_wals_directory", "backup_directory", incoming},
		{"streaming_wals_directory", "backup_directory", streaming},
		{"wals_directory", "backup_directory", wals},
		{"xlogdb_directory", "wals_directory", ""},
	} {
		value, err := c.get(server, d.key, dirs)
		if value == "" && err == nil && d.key == "xlogdb_directory" {
			value, err = c.get(global, d.key, dirs)
		}
		if err != nil {
			return nil, err
		} else if value == "" && dirs[d.in] == "" {
			return nil, fmt.Errorf("%s sets no barman_home", c.path)
		}
		dirs[d.key] = cmp.Or(value, strings.TrimSuffix(dirs[d.in]+"/"+d.name, "/"))
	}
	return dirs, nil
}
