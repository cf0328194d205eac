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

// released reports whether a test that needs only one server may take i.
func released(i Install) bool { return i.Prerelease == "" || os.Getenv("PGAHEAD_PRERELEASE") != "" }

// Newest returns the newest install of a release. A release candidate is only among
// [Majors], unless PGAHEAD_PRERELEASE is set.
func Newest(t testing.TB) Install {
	t.Helper()
	return Find(t, "15 to 19", released)
}

// Major returns the newest install of one major version.
func Major(t testing.TB, major int) Install {
	t.Helper()
	return Find(t, strconv.Itoa(major), func(i Install) bool { return i.Major == major })
}

// Compressing returns the newest install of a release that was built with lz4 and zstd.
func Compressing(t testing.TB) Install {
	t.Helper()
	return Find(t, "with lz4 and zstd", func(i Install) bool { return i.LZ4 && i.Zstd && released(i) })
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

// Sample returns the one of installs that [Seed] picks, or all of them in the
// soak. It is for a costly test whose result hardly depends on the release.
func Sample(t testing.TB, installs []Install) []Install {
	t.Helper()
	if Soak() || len(installs) == 0 {
		return installs
	}
	return installs[Seed(t)%uint64(len(installs)):][:1]
}

// NewestAndSample returns the first of [Majors] and a [Sample] of the others.
func NewestAndSample(t testing.TB) []Install {
	t.Helper()
	majors := Majors(t)
	return slices.Concat(majors[:1], Sample(t, majors[1:]))
}

func sameMajor(a, b Install) bool { return a.Major == b.Major }

// Each runs f as a subtest, named by the version, for each install. With none
// it does not pass: see [Lacks].
func Each(t *testing.T, installs []Install, f func(*testing.T, Install)) {
	t.Helper()
	if len(installs) == 0 && testing.Short() {
		t.Skip("-short uses only the newest PostgreSQL")
	} else if len(installs) == 0 {
		Lacks(t, `more releases of PostgreSQL; install micromamba and run "make postgres"`)
	}
	for _, i := range installs {
		t.Run(i.String(), func(t *testing.T) { f(t, i) })
	}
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
