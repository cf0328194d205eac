// Package pgtest gives tests real PostgreSQL servers.
//
// Every function fails the test instead of returning an error, and a missing
// PostgreSQL is a failure, never a skip. Processes, shared memory and files are
// cleaned up when the test ends; if it failed, the servers' logs are printed.
// Set PGAHEAD_KEEP=1 to keep a failed test's directories.
//
// A typical comparison:
//
//	pgtest.Each(t, pgtest.Majors(t), func(t *testing.T, pg pgtest.Install) {
//		ours := pgtest.Start(t, pg)
//		ours.Exec("create table t as select generate_series(1, 1000) n")
//		ours.Crash()
//		theirs := ours.Copy()
//		// ... recover ours.Dir ...
//		ours.Open()
//		theirs.Open()
//		// ... compare ours.Dir with theirs.Dir ...
//	})
package pgtest

import (
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// Install is one build of PostgreSQL.
type Install = pgserver.Install

var installed = sync.OnceValue(pgserver.Find)

// Find returns the newest install that satisfies want, which is described by
// what.
func Find(t testing.TB, what string, want func(Install) bool) Install {
	t.Helper()
	installs := installed()
	i := slices.IndexFunc(installs, want)
	if i < 0 {
		t.Fatalf("this test needs PostgreSQL %s and found %v; run \"make postgres\"", what, installs)
	}
	return installs[i]
}

// Newest returns the newest install.
func Newest(t testing.TB) Install {
	t.Helper()
	return Find(t, "15 to 18", func(Install) bool { return true })
}

// Major returns the newest install of one major version.
func Major(t testing.TB, major int) Install {
	t.Helper()
	return Find(t, strconv.Itoa(major), func(i Install) bool { return i.Major == major })
}

// Compressing returns the newest install that was built with lz4 and zstd.
func Compressing(t testing.TB) Install {
	t.Helper()
	return Find(t, "with lz4 and zstd", func(i Install) bool { return i.LZ4 && i.Zstd })
}

// Majors returns the newest install of each major version present, newest
// first. Of two builds of one release the system's comes first, which is the
// one with lz4 and zstd. Under -short it returns only [Newest].
func Majors(t testing.TB) []Install {
	t.Helper()
	if newest := Newest(t); testing.Short() {
		return []Install{newest}
	}
	return slices.CompactFunc(slices.Clone(installed()), sameMajor)
}

// OldestMinors returns the oldest install of each major version of which there
// are two releases, newest first. Under -short it returns none.
func OldestMinors(t testing.TB) []Install {
	t.Helper()
	var oldest []Install
	for _, newest := range Majors(t) {
		for _, i := range slices.Backward(installed()) {
			if !testing.Short() && sameMajor(i, newest) && i.Minor < newest.Minor {
				oldest = append(oldest, i)
				break
			}
		}
	}
	return oldest
}

// All returns [Majors] and then [OldestMinors].
func All(t testing.TB) []Install {
	t.Helper()
	return append(Majors(t), OldestMinors(t)...)
}

func sameMajor(a, b Install) bool { return a.Major == b.Major }

// Each runs f as a subtest, named by the version, for each install.
func Each(t *testing.T, installs []Install, f func(*testing.T, Install)) {
	t.Helper()
	for _, i := range installs {
		t.Run(i.String(), func(t *testing.T) { f(t, i) })
	}
}

// Dir returns an empty directory that the server's user owns and can reach,
// which is not so of t.TempDir when tests run as root.
func Dir(t testing.TB) string {
	t.Helper()
	return dirIn(t, "")
}

func dirIn(t testing.TB, parent string) string {
	t.Helper()
	dir, err := pgserver.MkdirTemp(parent, "pgahead-test-")
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() && os.Getenv("PGAHEAD_KEEP") != "" {
			t.Logf("kept %s", dir)
		} else if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// Give hands path and all below it to the server's user, after a test that
// runs as root has written there.
func Give(t testing.TB, path string) {
	t.Helper()
	check(t, pgserver.Give(path))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
