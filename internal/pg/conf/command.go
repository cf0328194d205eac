package conf

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/lazyre"
)

// optsFile holds the server's last command line: the program, and each argument
// between double quotes, with no escapes.
//
//	/usr/bin/postgres "-D" "/data" "-c" "restore_command=cp "/a/%f" "%p""
const optsFile = "postmaster.opts"

// The server's options, with and without an argument.
const (
	valueFlags = "BCcDdfhkNprStW-"
	plainFlags = "bEeFijlnOPsT"
)

// shorthands holds what an option sets. One with an argument has it for the value.
var shorthands = map[byte]Setting{
	'B': {Name: "shared_buffers"}, 'h': {Name: "listen_addresses"}, 'k': {Name: "unix_socket_directories"},
	'N': {Name: "max_connections"}, 'p': {Name: "port"}, 'S': {Name: "work_mem"}, 'W': {Name: "post_auth_delay"},

	'E': {"log_statement", "all"}, 'e': {"datestyle", "euro"}, 'F': {"fsync", "false"}, 'i': {"listen_addresses", "*"},
	'l': {"ssl", "true"}, 'O': {"allow_system_table_mods", "true"}, 'P': {"ignore_system_indexes", "true"},
	's': {"log_statement_stats", "true"},
}

type commandLine struct {
	options []option
	entries []entry
	dir     string // of -D
	err     error  // why the file was not understood; there are no options then
}

type option struct {
	flag    byte // 'c' also for --name=value
	value   string
	Setting // no name if it sets only what is logged or planned, or nothing
}

func readCommandLine(dataDir string) (c commandLine) {
	path := filepath.Join(dataDir, optsFile)
	data, err := readBounded(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c
	}
	if err == nil {
		c.options, err = parseOptions(string(data))
	}
	if err != nil {
		return commandLine{err: fmt.Errorf("cannot tell the server's command line from %s: %w: put its settings in the configuration and remove that file", path, err)}
	}
	// Only pg_upgrade passes -b, and no later start repeats its options.
	if slices.ContainsFunc(c.options, func(o option) bool { return o.flag == 'b' }) {
		return commandLine{}
	}
	for _, o := range c.options {
		if o.flag == 'D' {
			c.dir = o.value
		} else if o.Name != "" {
			c.entries = append(c.entries, entry{Setting: o.Setting, file: optsFile})
		}
	}
	return c
}

func (c commandLine) value(name string) string {
	e, _ := lastOf(c.entries, name)
	return e.Value
}

const separator = `" "`

func parseOptions(text string) ([]option, error) {
	text, whole := strings.CutSuffix(text, "\n")
	program, rest, hasArguments := strings.Cut(strings.TrimSuffix(text, "\r"), ` "`)
	rest, closed := strings.CutSuffix(rest, `"`)
	switch {
	case program == "" || !whole && !closed || hasArguments && !closed:
		return nil, errors.New("it is empty or cut short")
	case strings.ContainsAny(program, "\x00\n") || strings.Contains(program, " -"):
		return nil, errors.New("it is not as the server writes it")
	case !hasArguments:
		return nil, nil
	}
	var options []option
	for args := strings.Split(rest, separator); len(args) > 0; {
		word := args[0]
		if args = args[1:]; word == "--" && len(args) == 0 {
			break
		}
		if !optionLike.MatchString(word) {
			return nil, fmt.Errorf("%.40q is no option of the server's", Mask(word))
		}
		for word = word[1:]; word != "" && strings.Contains(plainFlags, word[:1]); word = word[1:] {
			options = append(options, option{flag: word[0], Setting: shorthands[word[0]]})
		}
		if word == "" {
			continue
		}
		if len(word) > 1 {
			args = slices.Insert(args, 0, word[1:])
		}
		o, used, err := parseValued(word[0], args)
		if err != nil {
			return nil, err
		}
		options, args = append(options, o), args[used:]
	}
	return options, nil
}

var (
	optionLike  = lazyre.New(`^-(?:[` + plainFlags + `]+$|[` + plainFlags + `]*[` + valueFlags + `])`)
	settingLike = lazyre.New(`^(?:-c$|-[-c][-\w.]+=)`)
)

// parseValued reads an option whose argument starts args, and says how many of
// them it took: a setting's own quotes can look like the end of the argument.
func parseValued(flag byte, args []string) (o option, used int, err error) {
	if len(args) == 0 {
		return o, 0, fmt.Errorf("-%c has no value", flag)
	}
	o, used = option{flag: flag, value: args[0], Setting: Setting{shorthands[flag].Name, args[0]}}, 1
	if flag != 'c' && flag != '-' {
		return o, used, nil
	}
	for ; used < len(args) && !optionLike.MatchString(args[used]); used++ {
		o.value += separator + args[used]
	}
	name, value, ok := strings.Cut(o.value, "=")
	switch unpaired := strings.Count(value, `"`)%2 == 1; {
	case !ok || name == "":
		return o, 0, fmt.Errorf("%.40q is not name=value", Mask(o.value))
	case used > 1 && (unpaired || !strings.Contains(args[0], `"`)), unpaired && used < len(args) && !settingLike.MatchString(args[used]):
		return o, 0, fmt.Errorf("the quotes leave open where the value of %s ends", visible(name))
	}
	o.flag, o.Setting = 'c', Setting{strings.ReplaceAll(name, "-", "_"), value}
	return o, used, nil
}
