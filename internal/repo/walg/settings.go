package walg

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/subosito/gotenv"
	"go.yaml.in/yaml/v3"
)

// settings are the variables, laid over a configuration file. They hold secrets.
type settings struct {
	path string            // of the file, or ""
	file map[string]string // by names in capitals; nil if the file does not count
	// moved says that the repository is not the one that the settings name.
	moved bool
}

// get takes an empty variable for an unset one, as WAL-G does.
func (s settings) get(name string) string { return cmp.Or(os.Getenv(name), s.file[name]) }

// option returns a setting that may have WAL-G's prefix or WAL-E's, and the name that it has.
func (s settings) option(name string) (value, fullName string) {
	for _, prefix := range []string{"WALG_", "WALE_"} {
		if value := s.get(prefix + name); value != "" {
			return value, prefix + name
		}
	}
	return "", ""
}

// home is where WAL-G looks, which is not $HOME. Tests change it.
var home = func() string {
	if u, err := user.LookupId(strconv.Itoa(os.Geteuid())); err == nil {
		return u.HomeDir
	}
	return os.Getenv("HOME")
}

// configSuffixes are in the order in which WAL-G tries them.
var configSuffixes = []string{".json", ".toml", ".yaml", ".yml", ".properties", ".props", ".prop", ".hcl", ".tfvars", ".dotenv", ".env", ".ini"}

// loadSettings gives the variables alone along with an error.
func loadSettings() (s settings, err error) {
	if s.path = cmp.Or(os.Getenv("WALG_CONFIG_PATH"), usualConfig()); s.path == "" {
		return s, nil
	}
	data, err := readSmallFile(s.path)
	if err == nil {
		s.file, err = parseConfig(filepath.Ext(s.path), data)
	}
	if err == nil {
		s.path, err = filepath.Abs(s.path)
	}
	if err != nil {
		return s, fmt.Errorf("cannot read WAL-G's configuration %s: %v", s.path, err)
	}
	return s, nil
}

func usualConfig() string {
	dir := home()
	for _, suffix := range configSuffixes {
		// A home that cannot be entered hides the file from WAL-G too.
		path := filepath.Join(dir, ".walg"+suffix)
		if info, err := os.Stat(path); dir != "" && err == nil && info.Mode()&fs.ModeDir == 0 {
			return path
		}
	}
	return ""
}

// parseConfig does not pass on its parsers' errors, which quote the text and so its secrets.
func parseConfig(suffix string, data []byte) (map[string]string, error) {
	values := map[string]any{}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	var err error
	switch suffix {
	case ".json":
		err = json.Unmarshal(data, &values)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d is not JSON", 1+bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n")))
		}
	case ".yaml", ".yml":
		err = yaml.Unmarshal(data, &values)
	case ".env", ".dotenv":
		var env gotenv.Env
		env, err = gotenv.StrictParse(bytes.NewReader(data))
		for name, value := range env {
			values[name] = value
		}
	default:
		return nil, errors.New("pgahead reads only .json, .yaml and .env files, so give the settings as variables")
	}
	if err != nil {
		return nil, fmt.Errorf("it is not a list of settings in the form %s", suffix)
	}
	file := map[string]string{}
	for name, value := range values {
		name = strings.ToUpper(name)
		if _, again := file[name]; again {
			return nil, fmt.Errorf("it sets %q in two spellings", name)
		}
		switch value := value.(type) {
		case nil:
			file[name] = ""
		case float64:
			file[name] = strconv.FormatFloat(value, 'f', -1, 64)
		default:
			file[name] = fmt.Sprint(value)
		}
	}
	return file, nil
}
