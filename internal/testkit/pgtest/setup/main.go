// Setup installs the PostgreSQL versions and the programs that the tests want and
// this machine lacks, and prints the versions that the tests will cover. "make postgres" runs it.
//
// It uses micromamba where present, else the system's package manager, else it
// says what to install. What is too new for either is unpacked from Debian's
// development suites, without installing it. Setup fails if there is no
// PostgreSQL at all, or with -all if anything is missing.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

func main() {
	all := flag.Bool("all", false, "fail if anything is missing")
	flag.Parse()
	log.SetFlags(0)

	// The lists mostly draw on different sources, so their downloads overlap.
	lists := [][]need{servers(), programs(), newest()}
	unmet := make([][]string, len(lists))
	var wg sync.WaitGroup
	for i, list := range lists {
		wg.Go(func() { unmet[i] = meet(list) })
	}
	wg.Wait()
	if err := os.RemoveAll(sidState()); err != nil {
		log.Print(err)
	}

	installs, missing := pgserver.Find(), slices.Concat(unmet...)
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

// meet installs what is missing of needs, in order, and names what it could not get.
func meet(needs []need) (missing []string) {
	for _, n := range needs {
		if n.met() {
			continue
		}
		log.Printf("installing %s", n.name)
		if err := n.install(); err != nil {
			log.Printf("could not install %s: %v", n.name, err)
			missing = append(missing, n.name)
		}
	}
	return missing
}

// install tries the need's sources until one meets it.
func (n need) install() error {
	var failures []error
	for _, from := range n.sources {
		err := from()
		if err == nil && n.met() {
			return nil
		}
		if err == nil {
			err = errors.New("the package does not provide it")
		}
		if err != errNotHere {
			failures = append(failures, err)
		}
	}
	if failures == nil {
		return errNotHere
	}
	return errors.Join(failures...)
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func run(program string, args ...string) error {
	_, err := output("", program, args...)
	return err
}

// output runs a program in dir and returns what it prints.
func output(dir, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	// Offline, systemctl starts nothing that a package's scripts ask it to.
	cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive", "SYSTEMD_OFFLINE=1", "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, out, &stderr)
	}
	return string(out), nil
}
