// Setup installs the PostgreSQL versions and the programs that the tests want and
// this machine lacks, and prints the versions that the tests will cover. "make postgres" runs it.
//
// It uses micromamba where present, else the system's package manager, else it
// says what to install. It fails if there is no PostgreSQL at all, or with -all
// if anything is missing.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// oldestMinor is the first release of each major version that conda-forge can install.
var oldestMinor = map[int]int{15: 1, 16: 0, 17: 0, 18: 0}

// A need is something that tests use, with the ways of getting it.
type need struct {
	name  string
	met   func([]pgserver.Install) bool
	conda string // a version of conda-forge's postgresql
	apt   []string
	unit  string // a systemd unit that the apt packages enable
	brew  string
	dnf   []string
}

// program returns the need for a program that a package of one name holds everywhere.
func program(name, pkg string) need {
	return need{name: name, met: finds(name), apt: []string{pkg}, brew: pkg, dnf: []string{pkg}}
}

func finds(program string) func([]pgserver.Install) bool {
	return func([]pgserver.Install) bool { return onPath(program) }
}

func needs() []need {
	some := func(f func(pgserver.Install) bool) func([]pgserver.Install) bool {
		return func(installs []pgserver.Install) bool { return slices.ContainsFunc(installs, f) }
	}
	list := []need{{
		name: "PostgreSQL 15 with lz4 and zstd", apt: []string{"postgresql-15"},
		met: some(func(i pgserver.Install) bool { return i.Major == 15 && i.LZ4 && i.Zstd }),
	}, {
		name: "fincore", apt: []string{"util-linux-extra"}, dnf: []string{"util-linux"},
		met: func([]pgserver.Install) bool { return runtime.GOOS != "linux" || onPath("fincore") },
	},
		program("pgbackrest", "pgbackrest"), program("barman", "barman"),
		program("lz4", "lz4"), program("zstd", "zstd"), program("bzip2", "bzip2"),
		{name: "xz", met: finds("xz"), apt: []string{"xz-utils"}, brew: "xz", dnf: []string{"xz"}},
		{name: "barman-cli", met: finds("barman-wal-restore"), apt: []string{"barman-cli"}, dnf: []string{"barman-cli"}},
		{name: "etcd", met: finds("etcd"), apt: []string{"etcd-server"}, unit: "etcd", brew: "etcd", dnf: []string{"etcd"}},
		{name: "Patroni", met: finds("patroni"), apt: []string{"patroni", "python3-etcd"}, unit: "patroni", dnf: []string{"patroni", "patroni-etcd"}},
		{name: "pg_ctlcluster", met: finds("pg_ctlcluster"), apt: []string{"postgresql-common"}},
	}
	for major := pgserver.NewestMajor; major >= pgserver.OldestMajor; major-- {
		m, oldest := strconv.Itoa(major), fmt.Sprintf("%d.%d", major, oldestMinor[major])
		list = append(list, need{
			name: "PostgreSQL " + m, conda: m, apt: []string{"postgresql-" + m}, brew: "postgresql@" + m,
			dnf: []string{"postgresql" + m + "-server", "postgresql" + m + "-contrib"},
			met: some(func(i pgserver.Install) bool { return i.Major == major && i.Minor > oldestMinor[major] }),
		}, need{
			name: "PostgreSQL " + oldest, conda: oldest,
			met: some(func(i pgserver.Install) bool { return i.String() == oldest }),
		})
	}
	return list
}

func main() {
	all := flag.Bool("all", false, "fail if anything is missing")
	flag.Parse()
	log.SetFlags(0)

	installs := pgserver.Find()
	var missing []string
	for _, n := range needs() {
		if n.met(installs) {
			continue
		}
		log.Printf("installing %s", n.name)
		if err := n.install(); err != nil {
			log.Printf("could not install %s: %v", n.name, err)
		}
		if installs = pgserver.Find(); !n.met(installs) {
			missing = append(missing, n.name)
		}
	}
	for _, i := range installs {
		fmt.Printf("PostgreSQL %-6s %s\n", i, i.Bin)
	}
	if len(missing) > 0 {
		log.Printf("missing: %s\nInstall micromamba and run this again, or install these with the system's package manager.", strings.Join(missing, ", "))
	}
	if len(installs) == 0 || *all && len(missing) > 0 {
		os.Exit(1)
	}
}

func (n need) install() error {
	root := os.Geteuid() == 0
	switch {
	case n.conda != "" && onPath("micromamba"):
		prefix := filepath.Join(pgserver.InstallRoot(), n.conda)
		return run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", "postgresql="+n.conda)
	case n.apt != nil && onPath("apt-get"):
		if !root {
			return fmt.Errorf("run \"sudo apt-get install %s\"", strings.Join(n.apt, " "))
		}
		return n.aptInstall()
	case n.dnf != nil && onPath("dnf"):
		if !root {
			return fmt.Errorf("run \"sudo dnf install %s\"", strings.Join(n.dnf, " "))
		}
		return run("dnf", append([]string{"install", "--assumeyes"}, n.dnf...)...)
	case n.brew != "" && onPath("brew"):
		return run("brew", "install", n.brew)
	}
	return errors.New("no package manager here offers it")
}

var aptUpdate = sync.OnceValue(func() error { return run("apt-get", "update", "-qq") })

// aptInstall leaves the package's service off, now and at boot: tests start their own.
func (n need) aptInstall() error {
	if err := aptUpdate(); err != nil {
		return err
	}
	err := run("apt-get", append([]string{"install", "-qq", "--yes", "--no-install-recommends"}, n.apt...)...)
	if err != nil || n.unit == "" || !onPath("systemctl") {
		return err
	}
	return run("systemctl", "disable", n.unit)
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func run(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	// Offline, systemctl starts nothing that a package's scripts ask it to.
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive", "SYSTEMD_OFFLINE=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
