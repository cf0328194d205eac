package pgbackrest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/pgahead/pgahead/internal/repo"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

const variablePrefix = "PGBACKREST_"

// Where pgBackRest looks by default. Tests look elsewhere.
var defaultConfigPath, oldConfigFile, defaultRepoPath = "/etc/pgbackrest", "/etc/pgbackrest.conf", "/var/lib/pgbackrest"

func variableName(option string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(option, "-", "_"))
}

func variable(option string) string { return os.Getenv(variableName(option)) }

// An option is one of a numbered repository: repo2-path is {2, "path"}.
type option struct {
	repo int
	name string
}

func (o option) String() string { return fmt.Sprintf("repo%d-%s", o.repo, o.name) }

var (
	repoOption = lazyre.New(`^repo([1-9]\d{0,2})?-(.+)$`)
	oldNames   = map[string]string{
		"s3-ca-file": "storage-ca-file", "s3-ca-path": "storage-ca-path", "s3-host": "storage-host",
		"s3-port": "storage-port", "s3-verify-tls": "storage-verify-tls",
	}
)

func parseOption(key string) (option, bool) {
	if key == "backup-host" {
		return option{1, "host"}, true
	}
	m := repoOption.FindStringSubmatch(key)
	if m == nil {
		return option{}, false
	}
	n, _ := strconv.Atoi(m[1])
	return option{max(n, 1), cmp.Or(oldNames[m[2]], m[2])}, true
}

// A value may be a secret: only its origin belongs in a message.
type value struct {
	text, origin string
	// shared says that pgBackRest's archive-get finds it in the configuration files.
	shared bool
	again  string // where its section sets it once more
}

type options map[option]value

// config is what pgBackRest's files and variables say about repositories.
type config struct {
	variables options
	sections  map[string]options
	files     []string
}

// loadConfig returns the variables even with an error.
func loadConfig() (config, error) {
	c := config{variables: options{}, sections: map[string]options{}}
	for _, pair := range os.Environ() {
		name, text, _ := strings.Cut(pair, "=")
		key, ours := strings.CutPrefix(name, variablePrefix)
		if o, ok := parseOption(strings.ToLower(strings.ReplaceAll(key, "_", "-"))); ours && ok && text != "" {
			c.variables[o] = value{text: text, origin: name}
		}
	}
	if err := c.readFiles(); err != nil {
		// With %v, a file that is missing does not make the repository so.
		return config{variables: c.variables}, failure.Configuration.Errorf("%v", err)
	}
	return c, nil
}

// readFiles reads the main file and the included ones. A place that a variable names must exist.
func (c *config) readFiles() error {
	file, base, included := variable("config"), variable("config-path"), variable("config-include-path")
	folder := cmp.Or(base, defaultConfigPath)
	err := c.readFile(cmp.Or(file, filepath.Join(folder, "pgbackrest.conf")))
	if errors.Is(err, fs.ErrNotExist) && file == "" && base == "" {
		err = c.readFile(oldConfigFile)
	}
	if err != nil && (file != "" || !errors.Is(err, fs.ErrNotExist)) {
		return err
	} else if file != "" && base == "" && included == "" {
		return nil
	}
	folder = cmp.Or(included, filepath.Join(folder, "conf.d"))
	entries, err := os.ReadDir(folder)
	if err != nil && (included != "" || !errors.Is(err, fs.ErrNotExist)) {
		return err
	}
	for _, e := range entries {
		if name, ok := strings.CutSuffix(e.Name(), ".conf"); ok && name != "" {
			if err := c.readFile(filepath.Join(folder, e.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *config) readFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(f, repo.MaxMetadataSize+1), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return err
	} else if len(text) > repo.MaxMetadataSize {
		return fmt.Errorf("%s is larger than the limit of %d bytes for such a file", path, repo.MaxMetadataSize)
	}
	c.files = append(c.files, path)
	return c.parse(path, string(text))
}

// parse adds a file's options. As in pgBackRest, a value runs to the end of its line,
// quotes and number signs included.
func (c *config) parse(path, text string) error {
	section, n := "", 0
	for line := range strings.Lines(text) {
		n++
		line = strings.Trim(line, " \t\r\n")
		key, text, isEntry := strings.Cut(line, "=")
		origin := fmt.Sprintf("line %d of %s", n, path)
		switch {
		case strings.Contains(line, "\r"):
			return fmt.Errorf("%s has a carriage return within it: save the file with Unix line ends", origin)
		case line == "" || line[0] == '#':
		case line[0] == '[' && len(line) > 2 && line[len(line)-1] == ']':
			if section = line[1 : len(line)-1]; c.sections[section] == nil {
				c.sections[section] = options{}
			}
		case line[0] == '[' || !isEntry || key == "":
			return fmt.Errorf("%s is not [section], name=value or a comment that begins with #", origin)
		case section == "":
			return fmt.Errorf("%s comes before any [section]", origin)
		default:
			c.set(section, strings.TrimRight(key, " \t"), value{text: strings.TrimLeft(text, " \t"), origin: origin, shared: !strings.Contains(section, ":")})
		}
	}
	return nil
}

func (c *config) set(section, key string, v value) {
	if o, ok := parseOption(key); ok {
		v.again = c.sections[section][o].origin
		c.sections[section][o] = v
	}
}

// stanzas lists those that have a section.
func (c config) stanzas() []string {
	names := map[string]bool{}
	for section := range c.sections {
		if name, _, _ := strings.Cut(section, ":"); name != "global" && isStanzaName(name) {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// repositories returns the settings of each that a restore of a stanza would have, by number.
func (c config) repositories(stanza string) []settings {
	var all []settings
	merged := options{}
	for _, layer := range []options{c.sections["global"], c.sections["global:restore"], c.sections[stanza], c.sections[stanza+":restore"], c.variables} {
		maps.Copy(merged, layer)
	}
	for o, v := range merged {
		i := slices.IndexFunc(all, func(s settings) bool { return s.number == o.repo })
		if i < 0 {
			i, all = len(all), append(all, settings{number: o.repo, values: map[string]value{}, usesFiles: len(c.files) > 0})
		}
		all[i].values[o.name] = v
	}
	slices.SortFunc(all, func(a, b settings) int { return a.number - b.number })
	return all
}
