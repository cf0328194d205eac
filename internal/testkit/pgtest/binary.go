package pgtest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Binary returns the path of pgahead, built from this checkout, in a place
// where the server's user can run it.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	check(t, err)
	return path
}

// startDir is inside the module even if a test has since changed directory.
var startDir, _ = os.Getwd()

var build = sync.OnceValues(func() (string, error) {
	list := exec.Command("go", "list", "-m", "-f", "{{.Dir}}")
	list.Dir = startDir
	out, err := list.Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	module := strings.TrimSpace(string(out))
	dir, err := cached("bin", module, func(dir string) error {
		cmd := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(dir, "pgahead"), "./cmd/pgahead")
		cmd.Dir, cmd.Env = module, append(os.Environ(), "CGO_ENABLED=0") // also under the race detector
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("building pgahead: %w\n%s", err, out)
		}
		return nil
	})
	return filepath.Join(dir, "pgahead"), err
})

// Command prepares a run of [Binary] as the server's user. To run it as the
// test's own user, set SysProcAttr to nil.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return pgserver.Command(t.Context(), Binary(t), args...)
}

// Output is what a finished command printed and returned.
type Output struct {
	Stdout, Stderr string
	Status         int // -1 if a signal ended it
}

// Pgahead runs [Command] to its end. No exit status fails the test.
func Pgahead(t testing.TB, args ...string) Output {
	t.Helper()
	return Capture(t, Command(t, args...))
}

// Capture runs cmd to its end. No exit status fails the test.
func Capture(t testing.TB, cmd *exec.Cmd) Output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		check(t, err)
	}
	return Output{Stdout: stdout.String(), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}
