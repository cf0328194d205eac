package pgbackrest

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pgahead/pgahead/internal/repo/blob"
	"github.com/pgahead/pgahead/internal/sys/failure"
	"github.com/pgahead/pgahead/internal/sys/quote"
)

// settings are the options of one numbered repository.
type settings struct {
	number    int
	values    map[string]value // by the name after "repoN-"
	usesFiles bool             // the configuration files describe this repository
	unread    error            // why they could not be asked
}

func (s settings) get(name string) value       { return s.values[name] }
func (s settings) option(name string) string   { return option{s.number, name}.String() }
func (s settings) variable(name string) string { return variableName(s.option(name)) }
func (s settings) kind() string                { return cmp.Or(s.get("type").text, "posix") }

// location returns the repository's path or URL, or "" if pgahead cannot reach it.
func (s settings) location() string {
	root := path.Clean(cmp.Or(s.get("path").text, defaultRepoPath))
	switch {
	case s.get("host").text != "":
	case s.kind() == "posix", s.kind() == "cifs":
		return root
	case s.kind() == "s3":
		return s3Scheme + path.Join(s.get("s3-bucket").text, root)
	}
	return ""
}

// names reports whether the repository is the one at place.
func (s settings) names(place string) bool {
	location := s.location()
	if strings.HasPrefix(location, s3Scheme) || strings.HasPrefix(place, s3Scheme) {
		return location == strings.TrimRight(place, "/") && !s.elsewhere()
	}
	ours, err := os.Stat(location)
	theirs, theirErr := os.Stat(place)
	return err == nil && theirErr == nil && os.SameFile(ours, theirs)
}

// check refuses what pgBackRest would, among the options that pgahead goes by.
func (s settings) check() error {
	for _, name := range slices.Concat(publicOptions, secretOptions) {
		if v := s.get(name); v.again != "" {
			return failure.Configuration.Errorf("%s is set on %s and again on %s: remove one", s.option(name), v.again, v.origin)
		} else if v.origin != "" && v.text == "" {
			return failure.Configuration.Errorf("%s has no value on %s", s.option(name), v.origin)
		}
	}
	if v := s.get("path"); v.text != "" && !path.IsAbs(v.text) {
		return failure.Configuration.Errorf("%s in %s must begin with a slash, and takes no quotes", s.option("path"), v.origin)
	}
	if v := s.get("target-time"); v.text != "" {
		return failure.Unsupported.Errorf("%s in %s asks for older versions of the repository's objects, which pgahead does not read: unset it, or restore with pgBackRest", s.option("target-time"), v.origin)
	}
	return nil
}

// settingsFor returns the settings for a repository that the user has named: those of a
// configuration for that same place, or else only what the variables hold. Without a
// stanza, any stanza's will do.
func settingsFor(place, stanza string) settings {
	c, unread := loadConfig()
	stanzas := []string{stanza}
	if stanza == "" {
		stanzas = append(c.stanzas(), "")
	}
	for _, stanza := range stanzas {
		for _, s := range c.repositories(stanza) {
			if s.names(place) {
				s.unread = unread
				return s
			}
		}
	}
	s := settings{number: 1, values: map[string]value{}}
	candidates, chosen := config{variables: c.variables}.repositories(""), variable("repo")
	if i := slices.IndexFunc(candidates, func(s settings) bool { return chosen == "" || chosen == fmt.Sprint(s.number) }); i >= 0 {
		s = candidates[i]
	}
	s.unread = unread
	s.moveTo(place)
	return s
}

// moveTo keeps what still holds for a repository at another place.
func (s settings) moveTo(place string) {
	rest, isS3 := strings.CutPrefix(place, s3Scheme)
	sameServer, hasAWSKeys := isS3 && !s.elsewhere(), blob.S3ConfigFromEnv().AccessKey != ""
	maps.DeleteFunc(s.values, func(name string, _ value) bool {
		ofServer := strings.HasPrefix(name, "s3-") || strings.HasPrefix(name, "storage-")
		return name == "host" || ofServer && (!sameServer || hasAWSKeys && slices.Contains(secretOptions, name))
	})
	s.values["type"], s.values["path"] = value{text: "posix"}, value{text: place}
	if isS3 {
		bucket, prefix, _ := strings.Cut(rest, "/")
		s.values["type"], s.values["s3-bucket"], s.values["path"] = value{text: "s3"}, value{text: bucket}, value{text: path.Clean("/" + prefix)}
	}
}

func (s settings) noPassphrase(place string) error {
	next := "set " + s.variable("cipher-pass") + " to its passphrase"
	if s.unread != nil {
		next += fmt.Sprintf(", or let pgahead read pgBackRest's configuration (%v)", s.unread)
	}
	return failure.Configuration.Errorf("%s is encrypted: %s", place, next)
}

// The options that say how to reach and open a repository.
var (
	publicOptions = []string{
		"type", "path", "cipher-type", "s3-bucket", "s3-endpoint", "s3-region", "s3-uri-style", "s3-key-type", "s3-role",
		"storage-host", "storage-port", "storage-ca-file", "storage-ca-path", "storage-verify-tls",
	}
	secretOptions = []string{"cipher-pass", "s3-key", "s3-key-secret", "s3-token"}
)

func (r *repository) RestoreCommand() string {
	s := r.settings
	args := []string{"--stanza=" + r.stanza}
	if !s.usesFiles {
		// They may describe another repository under the same number.
		args = append(args, "--config="+os.DevNull)
	}
	for _, name := range []string{"config", "config-path", "config-include-path"} {
		if file, err := filepath.Abs(variable(name)); s.usesFiles && variable(name) != "" && err == nil {
			args = append(args, "--"+name+"="+file)
		}
	}
	args = append(args, fmt.Sprint("--repo=", s.number))
	for _, name := range publicOptions {
		v := s.get(name)
		v.text = cmp.Or(v.text, s.s3Defaults()[name])
		if name == "cipher-type" && v.text == "" && r.encrypted() {
			v.text = "aes-256-cbc"
		}
		switch {
		case v.shared || v.text == "":
		case name == "storage-verify-tls" && v.text == "n":
			args = append(args, "--no-"+s.option(name))
		case name != "storage-verify-tls":
			args = append(args, "--"+s.option(name)+"="+v.text)
		}
	}
	for i, arg := range args {
		args[i] = quote.CommandWord(arg)
	}
	// pgBackRest insists that pg1-path is where the server runs the command.
	return "pgbackrest " + strings.Join(args, " ") + ` --pg1-path="$PWD" archive-get %f "%p"`
}

func (r *repository) encrypted() bool { return cmp.Or(r.archiveInfo, r.backupInfo).keys != nil }
