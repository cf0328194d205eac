// Package workload drives a real server through every kind of change that
// PostgreSQL logs, for tests. A seed decides the cluster's settings, the sizes
// and values, and the order of the work.
//
// The work is a set of scenes, one SQL file each under scenes/, whose steps
// are shuffled together. Most tests need only Crashed. For a base backup, an
// archive or several rounds:
//
//	w := workload.New(t, pg, seed, "wal_level=replica")
//	archive := w.Archive()
//	w.Start()
//	base := w.Backup()
//	w.Play()
//	w.Interrupt()
//	w.Crash()
package workload

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// Workload is a cluster and the source of the work to do on it.
type Workload struct {
	*pgtest.Cluster

	t        testing.TB
	seed     uint64
	random   *rand.Rand
	round    int
	sessions sessions
}

// New returns a stopped cluster with the seed's settings, which are logged.
// Further settings, each "name=value", override them. One of those may be
// "data_checksums=on" or "data_checksums=off".
func New(t testing.TB, pg pgtest.Install, seed uint64, settings ...string) *Workload {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, uint64(pg.Major)))
	options := chooseOptions(random, pg, settings)
	options.Full = true
	t.Logf("workload seed %d on PostgreSQL %s: %+v", seed, pg, options)
	w := &Workload{Cluster: pgtest.New(t, pg, options), t: t, seed: seed, random: random}
	w.advanceCounters(options.SegmentMB)
	t.Cleanup(w.sessions.close)
	return w
}

// Crashed returns a cluster that has played every scene and was killed with
// work in progress.
func Crashed(t testing.TB, pg pgtest.Install, seed uint64, settings ...string) *pgtest.Cluster {
	t.Helper()
	w := New(t, pg, seed, settings...)
	w.Start()
	w.Play()
	w.Interrupt()
	w.Crash()
	return w.Cluster
}

// checkpointing names the scenes that make the server take checkpoints. The
// scene "server" also restarts it, which ends the caller's own sessions.
var checkpointing = []string{"checkpoint", "database", "server"}

// Play runs the named scenes, or all of them, on the running server, and
// leaves no transaction open. It may be called again for more of the same.
func (w *Workload) Play(scenes ...string) {
	w.t.Helper()
	if len(scenes) == 0 {
		scenes = Scenes()
	}
	w.round++

	// Each step gets a moment between 0 and 1. Checkpoints cease at some
	// moment, so that crash recovery has all the rest to replay.
	type cue struct {
		moment float64
		step
	}
	var cues []cue
	lastCheckpoint := w.random.Float64() * w.random.Float64()
	for _, name := range scenes {
		steps := w.load(name)
		moments := make([]float64, len(steps))
		for i := range moments {
			if moments[i] = w.random.Float64(); slices.Contains(checkpointing, name) {
				moments[i] *= lastCheckpoint
			}
		}
		slices.Sort(moments)
		for i, s := range steps {
			cues = append(cues, cue{moments[i], s})
		}
	}
	slices.SortStableFunc(cues, func(a, b cue) int { return cmp.Compare(a.moment, b.moment) })
	for _, c := range cues {
		w.perform(c.step)
		w.sessions.closeGuests()
	}
	w.sessions.close()
}

// Interrupt leaves transactions open, some of them prepared, for a crash to
// find. Play must not follow, since some scenes wait for open transactions.
func (w *Workload) Interrupt() {
	w.t.Helper()
	w.round++
	for _, s := range w.load(interruption) {
		w.perform(s)
	}
}
