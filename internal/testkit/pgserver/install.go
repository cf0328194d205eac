// Package pgserver runs real PostgreSQL servers for benchmarks and tests.
//
// An [Install] is a directory of PostgreSQL's programs. A [Cluster] is a data
// directory that one install serves. A server listens only on a Unix socket in
// a private directory, and on Linux it ends when this process does. PostgreSQL
// will not run as root, so when this process is root every program runs as
// another user: see [Command] and [Give].
package pgserver

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The major versions that pgahead supports.
const (
	OldestMajor = 15
	NewestMajor = 19
)

// An Install is one build of PostgreSQL.
type Install struct {
	Bin          string // the directory that holds postgres, initdb and the rest
	Major, Minor int
	Prerelease   string // such as "rc1"; empty for a release

	// Optional parts of the build. Both are false if pg_config is missing.
	LZ4, Zstd bool
}

// String returns the version, such as "18.6" or "19rc1".
func (i Install) String() string {
	if i.Prerelease != "" {
		return fmt.Sprint(i.Major, i.Prerelease)
	}
	return fmt.Sprintf("%d.%d", i.Major, i.Minor)
}

// Program returns the path of one of the install's programs.
func (i Install) Program(name string) string { return filepath.Join(i.Bin, name) }

var versionPattern = regexp.MustCompile(`\(PostgreSQL\) (\d+)(?:\.(\d+)|([a-z]+\d*))?`)

// Open describes the install whose programs are in bin.
func Open(bin string) (Install, error) {
	bin, err := filepath.Abs(bin)
	if err != nil {
		return Install{}, err
	}
	i := Install{Bin: bin}
	out, err := exec.Command(i.Program("postgres"), "--version").Output()
	if err != nil {
		return Install{}, fmt.Errorf("no PostgreSQL server in %s: %w; name the directory that holds postgres and initdb", bin, err)
	}
	m := versionPattern.FindStringSubmatch(string(out))
	if m == nil {
		return Install{}, fmt.Errorf("%s is not a PostgreSQL server: it gives its version as %q", i.Program("postgres"), out)
	}
	i.Major, _ = strconv.Atoi(m[1])
	i.Minor, _ = strconv.Atoi(m[2]) // a development build has none
	i.Prerelease = m[3]
	if out, err := exec.Command(i.Program("pg_config"), "--libs", "--configure").Output(); err == nil {
		i.LZ4 = strings.Contains(string(out), "-llz4")
		i.Zstd = strings.Contains(string(out), "-lzstd")
	}
	return i, nil
}

// InstallRoot returns the directory in which "make test" keeps the versions
// that it installs: $PGAHEAD_POSTGRES, or a default under /var/tmp.
func InstallRoot() string {
	return cmp.Or(os.Getenv("PGAHEAD_POSTGRES"), "/var/tmp/pgahead-postgres")
}

// ToolDir returns the directory in which "make test" keeps current releases of backup tools.
func ToolDir() string { return filepath.Join(InstallRoot(), "tools", "bin") }

// ExtendedFolder is where, in [InstallRoot], "make test" keeps an install with pgvector
// and PostGIS. [Find] passes over it.
const ExtendedFolder = "extended"

// Find returns the supported installs under [InstallRoot], in the usual places
// of system packages and on PATH, newest first.
func Find() []Install {
	var installs []Install
	seen := map[string]bool{}
	for _, path := range serverPaths() {
		path, err := filepath.EvalSymlinks(path)
		if err != nil || seen[path] {
			continue
		}
		seen[path] = true
		if i, err := Open(filepath.Dir(path)); err == nil && i.Major >= OldestMajor && i.Major <= NewestMajor {
			installs = append(installs, i)
		}
	}
	slices.SortStableFunc(installs, func(a, b Install) int {
		return cmp.Or(cmp.Compare(b.Major, a.Major), cmp.Compare(b.Minor, a.Minor), cmp.Compare(len(a.Prerelease), len(b.Prerelease)))
	})
	return installs
}

func serverPaths() []string {
	var paths []string
	for _, prefix := range []string{
		"/usr/lib/postgresql/*",
		filepath.Join(InstallRoot(), "[0-9]*"),
		"/usr/pgsql-*",
		"/usr/local/pgsql",
		"/opt/homebrew/opt/postgresql@*",
		"/usr/local/opt/postgresql@*",
	} {
		matches, _ := filepath.Glob(filepath.Join(prefix, "bin", "postgres"))
		paths = append(paths, matches...)
	}
	if path, err := exec.LookPath("postgres"); err == nil {
		paths = append(paths, path)
	}
	return paths
}

// Newest returns the newest install that [Find] knows, preferring a release.
func Newest() (Install, error) {
	if installs := Find(); len(installs) > 0 {
		return installs[max(0, slices.IndexFunc(installs, func(i Install) bool { return i.Prerelease == "" }))], nil
	}
	return Install{}, fmt.Errorf("no PostgreSQL server of version %d to %d was found", OldestMajor, NewestMajor)
}
