package main

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

const debianKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"

// A sid is a private apt state that knows Debian's sid and experimental suites
// and no installed package. The system's own state is left alone.
type sid struct {
	state    string
	unpacked []string // packages
}

// sidState is removed when setup ends.
func sidState() string { return filepath.Join(pgserver.InstallRoot(), "debian", ".apt") }

var openSid = sync.OnceValues(func() (*sid, error) {
	if _, err := os.Stat(debianKeyring); err != nil || !onPath("apt-get") {
		return nil, errNotHere
	}
	if !onPath("patchelf") {
		if err := apt("patchelf")(); err != nil {
			return nil, err
		}
	}
	mirrors, err := output("", "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)", "Identifier: Packages")
	if err != nil {
		return nil, err
	}
	mirror, err := debianMirror(mirrors)
	if err != nil {
		return nil, err
	}
	s := &sid{state: sidState()}
	if err := os.MkdirAll(filepath.Join(s.state, "lists", "partial"), 0o755); err != nil {
		return nil, err
	}
	sources := fmt.Sprintf("deb [signed-by=%s] %s sid main\ndeb [signed-by=%[1]s] %[2]s experimental main\n", debianKeyring, mirror)
	if err := os.WriteFile(filepath.Join(s.state, "sources.list"), []byte(sources), 0o644); err != nil {
		return nil, err
	}
	_, err = s.apt("apt-get", "update", "--error-on=any")
	return s, err
})

// debianMirror picks, from lines of address and suite, the address that serves
// the machine's own release of Debian.
func debianMirror(targets string) (string, error) {
	release, err := output("", "sh", "-c", `. /etc/os-release && echo "$VERSION_CODENAME"`)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(targets) {
		if f := strings.Fields(line); len(f) == 2 && slices.Contains([]string{strings.TrimSpace(release), "stable", "testing", "sid", "unstable"}, f[1]) &&
			strings.HasSuffix(f[0], "/debian/") {
			return f[0], nil
		}
	}
	return "", errors.New("apt's sources name no Debian mirror")
}

func (s *sid) apt(program string, args ...string) (string, error) {
	options := []string{"-qq"}
	for _, o := range []string{
		"Dir::Etc::sourcelist=" + filepath.Join(s.state, "sources.list"), "Dir::Etc::sourceparts=-",
		"Dir::State::lists=" + filepath.Join(s.state, "lists"), "Dir::State::status=/dev/null",
		"Dir::Cache=" + s.state, "Dir::Cache::pkgcache=pkgcache.bin", "Acquire::GzipIndexes=false", "APT::Sandbox::User=root",
		// The package lists are the only indexes needed.
		"Acquire::Languages=none", "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false",
		"Acquire::IndexTargets::deb::Contents-deb::DefaultEnabled=false",
	} {
		options = append(options, "-o", o)
	}
	return output(s.state, program, append(options, args...)...)
}

// libraries returns the shared libraries that packages need, directly or not.
func (s *sid) libraries(packages []string) ([]string, error) {
	var all []string
	for len(packages) > 0 {
		out, err := s.apt("apt-cache", append([]string{"depends", "--important", "-o", "quiet=0"}, packages...)...)
		if err != nil {
			return nil, err
		}
		packages = nil
		for line := range strings.Lines(out) {
			_, name, _ := strings.Cut(strings.TrimSpace(line), "Depends: ")
			if strings.HasPrefix(name, "lib") && !slices.Contains(all, name) {
				all, packages = append(all, name), append(packages, name)
			}
		}
	}
	return all, nil
}

// unpack unpacks packages into one tree, whose root it returns: programs with
// the libraries that they need, and others alone. The executables that match
// pattern are pointed at those libraries.
func unpack(programs, others []string, pattern string) (root string, err error) {
	s, err := openSid()
	if err != nil {
		return "", err
	}
	libraries, err := s.libraries(programs)
	if err != nil {
		return "", err
	}
	root = filepath.Dir(s.state)
	if err := s.extract(root, slices.Concat(programs, libraries, others)); err != nil || pattern == "" {
		return root, err
	}
	return root, relink(root, pattern)
}

func (s *sid) extract(root string, packages []string) error {
	packages = slices.DeleteFunc(packages, func(p string) bool { return slices.Contains(s.unpacked, p) })
	s.unpacked = append(s.unpacked, packages...)
	if i := slices.Index(packages, "libpq5"); i >= 0 {
		// The latest PostgreSQL's programs need its own libpq, from whichever suite has it.
		out, err := s.apt("apt-cache", "show", "--no-all-versions", "-o", "quiet=0", fmt.Sprint("postgresql-client-", latestMajor))
		if err != nil {
			return err
		}
		_, version, _ := strings.Cut(out, "\nVersion: ")
		version, _, _ = strings.Cut(version, "\n")
		packages[i] += "=" + version
	}
	if _, err := s.apt("apt-get", append([]string{"download"}, packages...)...); err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(s.state, "*.deb"))
	for _, file := range files {
		err = errors.Join(err, run("dpkg-deb", "--extract", file, root), os.Remove(file))
	}
	return err
}

// relink makes executables use the C library that came with them, which is newer than the system's.
func relink(root, pattern string) error {
	paths, err := filepath.Glob(filepath.Join(root, pattern))
	if err != nil {
		return err
	}
	loaders, _ := filepath.Glob(filepath.Join(root, "usr/lib/*-linux-gnu/ld-linux*.so.*"))
	if len(loaders) == 0 {
		return fmt.Errorf("no dynamic loader was unpacked into %s", root)
	}
	for _, path := range paths {
		f, err := elf.Open(path)
		if err != nil {
			continue // a script
		}
		f.Close()
		// Unlike a run path, an rpath also serves the libraries' own needs.
		if err := run("patchelf", "--set-interpreter", loaders[0], "--force-rpath", "--set-rpath", filepath.Dir(loaders[0]), path); err != nil {
			return err
		}
	}
	return nil
}
