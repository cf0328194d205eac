package proof

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/redo/redotest"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
)

// TestSameBytes recovers generated workloads with pgahead and with the server.
// The seeds take turns among the installed versions.
func TestSameBytes(t *testing.T) {
	installs := pgtest.All(t)
	for i := range pgtest.Number(t, "PGAHEAD_SEEDS", uint64(len(installs))) {
		seed := pgtest.Seed(t) + i
		pg := installs[seed%uint64(len(installs))]
		t.Run(fmt.Sprintf("seed %d on %s", seed, pg), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			var settings []string
			if skipsVisibleLSN(pg) {
				settings = []string{"data_checksums=off", "wal_log_hints=off"}
			}
			crashed, rewound := playAndCrash(t, pg, seed, settings...)
			if rewound != nil {
				t.Run("from the first checkpoint", func(t *testing.T) { recoverAndCheck(t, rewound, anyFlags(random)...) })
			}
			t.Run("from the last checkpoint", func(t *testing.T) { recoverAndCheck(t, crashed, anyFlags(random)...) })
		})
	}
}

// TestSameBytesWhenMarkedShutDown leaves out the scenes with unlogged relations,
// so that the server opens the directory without any recovery of its own.
func TestSameBytesWhenMarkedShutDown(t *testing.T) {
	majors := pgtest.Majors(t)
	for i := range pgtest.Number(t, "PGAHEAD_SEEDS", min(2, uint64(len(majors)))) {
		seed := pgtest.Seed(t) + i
		pg := majors[seed%uint64(len(majors))]
		t.Run(fmt.Sprintf("seed %d on %s", seed, pg), func(t *testing.T) {
			t.Parallel()
			w := workload.New(t, pg, seed)
			w.Start()
			w.Play(scenesWithout("ddl", "sequence")...)
			w.Interrupt()
			w.Crash()
			theirs := recoverWithServer(t, w.Cluster)
			if out := pgtest.Pgahead(t, "recover", "-D", w.Dir); out.Status != 0 {
				t.Fatalf("%+v", out)
			}
			if state := w.ControlData()["Database cluster state"]; state != "shut down" {
				t.Fatalf("the state is %q", state)
			}
			difftest.Same(t, w.Dir, theirs.Dir)
			w.Open()
			difftest.Same(t, w.Dir, theirs.Dir)
			finishAndCheck(w.Cluster)
		})
	}
}

// skipsVisibleLSN is true of the releases whose replay of VISIBLE leaves the
// table page's LSN alone even when hints are logged. Their WAL is no different,
// so pgahead sets it, as the later ones do.
func skipsVisibleLSN(pg pgtest.Install) bool { return pg.Major == 15 && pg.Minor < 2 }

// TestOldWALWithNewServer covers logged hints for those releases, with a newer
// one as the reference. It has no multixacts, on which 15.18 can hang when the
// WAL is from 15.1.
func TestOldWALWithNewServer(t *testing.T) {
	old := pgtest.OldestMinors(t)
	if !testing.Short() && !slices.ContainsFunc(old, skipsVisibleLSN) {
		pgtest.Lacks(t, `PostgreSQL 15.1 and a later 15; install micromamba and run "make postgres"`)
	}
	pgtest.Each(t, old, func(t *testing.T, pg pgtest.Install) {
		t.Parallel()
		w := workload.New(t, pg, pgtest.Seed(t), "data_checksums=on")
		w.Start()
		w.Play("heap", "btree")
		w.Crash()
		visible := 0
		for rec := range redotest.Records(t, w.Dir, redotest.Control(t, w.Dir)) {
			if typeOf(rec) == "Heap2/VISIBLE" {
				visible++
			}
		}
		if visible == 0 && skipsVisibleLSN(pg) {
			t.Fatal("no page becomes all-visible in the WAL that is left to replay")
		}
		recoverBothWays(t, pgtest.At(t, pgtest.Major(t, pg.Major), w.Dir))
	})
}

// anyFlags picks options that must make no difference to the result.
func anyFlags(random *rand.Rand) []string {
	var flags []string
	for _, choices := range [][]string{
		{"--memory=1MB", "--memory=4MB", "--memory=256MB"},
		{"--jobs=1", "--jobs=3"},
		{"--io-method=auto", "--io-method=sync", "--io-method=worker"},
	} {
		flags = append(flags, choices[random.IntN(len(choices))])
	}
	return flags
}

// playAndCrash runs a workload to its crash. It also returns the directory as
// it was before the work, with all of the WAL, so that every record is still
// to be replayed. That one is nil if wal_level=minimal kept data out of WAL.
func playAndCrash(t *testing.T, pg pgtest.Install, seed uint64, settings ...string) (crashed, rewound *pgtest.Cluster) {
	w := workload.New(t, pg, seed, append(settings, "wal_keep_size=16GB")...)
	w.Start()
	if w.Value("show wal_level") != "minimal" {
		rewound = w.Copy() // the server is idle
	}
	w.Play()
	w.Interrupt()
	w.Crash()
	if rewound != nil {
		takeWAL(t, rewound, w.Cluster)
	}
	return w.Cluster, rewound
}

// takeWAL replaces c's pg_wal with a copy of another's.
func takeWAL(t *testing.T, c, from *pgtest.Cluster) {
	t.Helper()
	must(t, os.RemoveAll(c.Path("pg_wal")))
	must(t, pgserver.CopyTree(t.Context(), from.Path("pg_wal"), c.Path("pg_wal")))
}

// recoverBothWays recovers a copy of c with pgahead and returns it, after
// comparing it with what the server makes of another copy.
func recoverBothWays(t *testing.T, c *pgtest.Cluster, flags ...string) *pgtest.Cluster {
	t.Helper()
	ours := c.CopyFor(t)
	if out := pgtest.Pgahead(t, append([]string{"recover", "-D", ours.Dir}, flags...)...); out.Status != 0 {
		t.Fatalf("recover %v ended with status %d: %s", flags, out.Status, out.Stderr)
	}
	// Otherwise the server would make up for anything that was left undone.
	if left := recordsToReplay(t, ours); left != 1 {
		t.Fatalf("recover %v left %d records for the server, not just a checkpoint", flags, left)
	}
	t.Logf("recovered with %v", flags)
	ours.Open()
	difftest.Same(t, ours.Dir, recoverWithServer(t, c).Dir)
	return ours
}

func recordsToReplay(t *testing.T, c *pgtest.Cluster) (n int) {
	for range redotest.Records(t, c.Dir, redotest.Control(t, c.Dir)) {
		n++
	}
	return n
}

// recoverAndCheck also has the server use the result of an interrupted workload.
func recoverAndCheck(t *testing.T, c *pgtest.Cluster, flags ...string) {
	t.Helper()
	finishAndCheck(recoverBothWays(t, c, flags...))
}

func finishAndCheck(ours *pgtest.Cluster) {
	ours.Start()
	ours.Exec("commit prepared 'left open'", "rollback prepared 'also left open'")
	ours.Run("pg_amcheck", "--database=postgres", "--install-missing", "--heapallindexed", "--parent-check")
}
