package pgtest

import (
	"os"
	"os/exec"
	"strconv"
	"testing"
)

// Seed returns the first seed of a generated test. CI takes it from the commit.
func Seed(t testing.TB) uint64 {
	t.Helper()
	return Number(t, "PGAHEAD_SEED", 0)
}

// Soak reports whether tests are to run their whole matrix, as "make soak" asks.
func Soak() bool { return os.Getenv("PGAHEAD_SOAK") != "" }

// Number returns the value of an environment variable, if it is set.
func Number(t testing.TB, name string, otherwise uint64) uint64 {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s must be a number: %v", name, err)
	}
	return n
}

// Program returns the path of a program on PATH. Without it the test ends: see [Lacks].
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lacks(t, name+`; run "make postgres" as root, or install it with the system's package manager`)
	}
	return path
}

// Lacks ends a test that this machine cannot run. It fails if CI is set, and
// otherwise skips. need says what is missing and how to get it.
func Lacks(t testing.TB, need string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("this test needs " + need)
	}
	t.Skip("this test needs " + need)
}
