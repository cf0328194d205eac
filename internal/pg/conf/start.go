package conf

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pgahead/pgahead/internal/sys/quote"
)

// StartCommand returns a shell command that starts the server with these
// settings. It is "" if that is unknown, or would show a password.
func (s *Settings) StartCommand() string {
	if s.File() == "" || s.doubt != nil || s.command.err != nil {
		return ""
	}
	for _, o := range s.command.options {
		if Mask(o.value) != o.value {
			return ""
		}
	}
	var words, options []string
	if cluster := s.debianCluster(); cluster != "" {
		words = []string{"pg_ctlcluster", strconv.Itoa(s.major), cluster, "start"}
		// pg_ctlcluster adds these itself.
		options = s.formerOptions("hba_file", "ident_file", "external_pid_file", "unix_socket_directories")
		return shellWords(withOptions(words, options))
	}
	dir := s.startDir()
	if s.file != filepath.Join(dir, MainFile) {
		options = append(options, "-c", "config_file="+s.file)
	}
	if named, _ := dataDirectoryIn(s.file); named.Value == "" && dir != s.dataDir {
		options = append(options, "-c", "data_directory="+s.dataDir)
	}
	words = withOptions([]string{"pg_ctl", "-D", dir}, append(options, s.formerOptions()...))
	return shellWords(append(words, "start"))
}

// withOptions adds the server's options, which pg_ctl hands to a second shell.
func withOptions(words, options []string) []string {
	if len(options) == 0 {
		return words
	}
	return append(words, "-o", shellWords(options))
}

func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote.Shell(word)
	}
	return strings.Join(quoted, " ")
}

// formerOptions returns the last command line without the named settings, and
// without what chose the cluster, which in a copy is the original.
func (s *Settings) formerOptions(without ...string) (words []string) {
	for _, o := range s.command.options {
		switch name := strings.ToLower(o.Name); {
		case o.flag == 'D', name == "config_file", name == "data_directory", slices.Contains(without, name):
		case name == "hba_file", name == "ident_file":
			words = append(words, "-c", name+"="+s.command.resolve(o.Value, s.dataDir))
		case strings.IndexByte(plainFlags, o.flag) >= 0:
			words = append(words, "-"+string(o.flag))
		default:
			words = append(words, "-"+string(o.flag), o.value)
		}
	}
	return words
}

// debianCluster returns the name under which pg_ctlcluster knows the cluster, or "".
func (s *Settings) debianCluster() string {
	for _, file := range debianFiles(s.dataDir) {
		if sameFile(file, s.file) {
			return filepath.Base(filepath.Dir(file))
		}
	}
	return ""
}

// startDir returns what to give the server as -D, which is also where it looks
// for pg_hba.conf.
func (s *Settings) startDir() string {
	dir := filepath.Dir(s.file)
	if sameFile(dir, s.dataDir) || isDataDir(dir) {
		return s.dataDir
	}
	if sameFile(dir, s.command.dir) || s.debianCluster() != "" ||
		exists(filepath.Join(dir, hbaFile)) && !exists(filepath.Join(s.dataDir, hbaFile)) {
		return dir
	}
	return s.dataDir
}
