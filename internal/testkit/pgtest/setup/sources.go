package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A source installs something in one way.
type source func() error

// errNotHere is what a source returns on a machine without its package manager.
var errNotHere = errors.New("no package manager here offers it")

// Each package manager does one thing at a time.
var condaBusy, systemBusy sync.Mutex

// conda creates an environment in a folder under the install root.
func conda(folder string, packages ...string) source {
	return func() error {
		if !onPath("micromamba") {
			return errNotHere
		}
		condaBusy.Lock()
		defer condaBusy.Unlock()
		return run("micromamba", append([]string{"create", "--yes", "--quiet", "--prefix", filepath.Join(pgserver.InstallRoot(), folder),
			"--override-channels", "--channel", "conda-forge"}, packages...)...)
	}
}

// system runs install, which uses the system's package manager and needs root.
func system(manager string, packages []string, install func() error) source {
	return func() error {
		if !onPath(manager) {
			return errNotHere
		}
		if os.Geteuid() != 0 {
			return fmt.Errorf("run \"sudo %s install %s\"", manager, strings.Join(packages, " "))
		}
		systemBusy.Lock()
		defer systemBusy.Unlock()
		return install()
	}
}

var aptUpdate = sync.OnceValue(func() error { return run("apt-get", "update", "-qq") })

func apt(packages ...string) source {
	return system("apt-get", packages, func() error {
		if err := aptUpdate(); err != nil {
			return err
		}
		return run("apt-get", append([]string{"install", "-qq", "--yes", "--no-install-recommends"}, packages...)...)
	})
}

// aptService leaves the packages' systemd unit off, now and at boot: tests start their own.
func aptService(unit string, packages ...string) source {
	return func() error {
		if err := apt(packages...)(); err != nil || !onPath("systemctl") {
			return err
		}
		return run("systemctl", "disable", unit)
	}
}

func dnf(packages ...string) source {
	return system("dnf", packages, func() error { return run("dnf", append([]string{"install", "--assumeyes"}, packages...)...) })
}

func brew(formula string) source {
	return func() error {
		if !onPath("brew") {
			return errNotHere
		}
		systemBusy.Lock()
		defer systemBusy.Unlock()
		return run("brew", "install", formula)
	}
}
