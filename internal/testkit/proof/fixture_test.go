package proof

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/diff"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
	"github.com/pgahead/pgahead/internal/testkit/workload"
	"github.com/pgahead/pgahead/recovery"
)

// A crashFixture is a cluster that needs recovery, and that a test interrupts the
// recovery of over and over.
type crashFixture struct {
	*pgtest.Cluster
	workDir
	before    tree
	reference string           // PostgreSQL's own recovery of before
	prepared  []string         // the prepared transactions that it found
	options   recovery.Options // its source, which a test that runs as root has to name itself, and its ending
	consumes  bool             // as its source does

	seed    maphash.Seed
	checked map[uint64]bool
}

func newFixture(t *testing.T, c *pgtest.Cluster) *crashFixture {
	reference := c.Copy()
	reference.Open()
	pgtest.ResetLostSequences(t, reference)
	p := &crashFixture{Cluster: c, workDir: workDir{dir: c.Dir}, reference: reference.Dir, seed: maphash.MakeSeed(), checked: map[uint64]bool{}}
	p.before, p.prepared = p.read(t), preparedIn(reference.Log())
	return p
}

// A small fixture has a little of everything that recovery writes, in few
// enough operations that a test can spoil each in turn.
var (
	smallPast = []string{
		"create table t (id int primary key, n int); create table dropped (); select pg_replication_origin_create('o')",
		"insert into t select g, 0 from generate_series(1, 3000) g",
		"begin", "drop table dropped", "prepare transaction 'old'", "checkpoint",
	}
	smallWork = []string{
		"commit prepared 'old'", "delete from t where id > 1000", "vacuum t", "reindex index pg_class_oid_index",
		"insert into t select g, 1 from generate_series(5000, 5500) g", "select pg_replication_origin_advance('o', '1/1')",
		"begin", "select from t where id = 1 for share", "savepoint s", "update t set n = 2 where id = 1", "prepare transaction 'new'",
	}
)

func smallCrashed(t *testing.T, pg pgtest.Install) *crashFixture {
	c := pgtest.New(t, pg, pgtest.Options{Settings: []string{"track_commit_timestamp=on"}})
	c.Start()
	c.Exec(slices.Concat(smallPast, smallWork)...)
	c.Crash()
	return newFixture(t, c)
}

// A source is a way for a restore to get its WAL from an archive.
type source struct {
	name     string
	options  func(archive string) recovery.Options
	consumes bool // its archive lies within the data directory, to be put back with the rest
}

var (
	fromFolder  = source{name: "folder", options: func(archive string) recovery.Options { return recovery.Options{Archive: archive} }}
	fromCommand = source{name: "command", options: func(archive string) recovery.Options {
		return recovery.Options{RestoreCommand: pgserver.RestoreCommand(archive), Fetches: 2}
	}}
	fromMove = source{name: "mv", consumes: true, options: func(string) recovery.Options {
		return recovery.Options{RestoreCommand: "mv staged/%f %p"}
	}}
	// A plain cp is not run, unless Fetches is set.
	fromPlainCopy = source{name: "cp", options: func(archive string) recovery.Options {
		return recovery.Options{RestoreCommand: pgserver.RestoreCommand(archive)}
	}}
)

// smallRestored is a base backup with several segments and a checkpoint before
// its target. Past that lies a change that must never be replayed.
func smallRestored(t *testing.T, pg pgtest.Install, from source, promote bool) *crashFixture {
	// With checksums, the server's own replay is no reference before 15.2.
	c := pgtest.New(t, pg, pgtest.Options{NoChecksums: skipsVisibleLSN(pg), Settings: []string{"track_commit_timestamp=on"}})
	archive := c.Archive()
	c.Start()
	c.Exec(smallPast...)
	base := c.Backup()
	const nextSegment = "select pg_switch_wal()"
	c.Exec(slices.Concat(smallWork, []string{
		nextSegment, "update t set n = 3 where id = 2", "checkpoint", nextSegment, "update t set n = 4 where id = 3",
		"select pg_create_restore_point('here')", "delete from t where id > 1",
	})...)
	c.SwitchWAL()
	c.Crash()
	p := newRestored(t, base, archive, from, "recovery_target_name=here")
	p.options.Promote = promote
	return p
}

func newRestored(t *testing.T, base *pgtest.Cluster, archive string, from source, settings ...string) *crashFixture {
	options := from.options(archive)
	if from.consumes {
		must(t, pgserver.CopyTree(t.Context(), archive, base.Path("staged")))
	}
	command := cmp.Or(options.RestoreCommand, pgserver.RestoreCommand(archive))
	base.Configure(append(settings, "archive_mode=off", "restore_command="+command)...)
	base.WriteFile("recovery.signal", "")
	p := newFixture(t, base)
	p.options, p.consumes = options, from.consumes
	return p
}

// eachSmall runs f on a crash, and on a restore from each source with each
// ending. The soak does so on every release. Otherwise the crash is on the
// newest, and the seed deals the releases out to the restores.
func eachSmall(t *testing.T, f func(*testing.T, *crashFixture, *rand.Rand)) {
	soak, seed, releases := pgtest.Soak(), pgtest.Seed(t), pgtest.All(t)
	run := func(name string, installs []pgtest.Install, build func(*testing.T, pgtest.Install) *crashFixture) {
		t.Run(name, func(t *testing.T) {
			pgtest.Each(t, installs, func(t *testing.T, pg pgtest.Install) { f(t, build(t, pg), rand.New(rand.NewPCG(seed, 0))) })
		})
	}
	if soak {
		run("crash", pgtest.Majors(t), smallCrashed)
	} else {
		run("crash", releases[:1], smallCrashed)
	}
	turn := seed
	for _, from := range []source{fromCommand, fromFolder} {
		for _, ending := range []string{"promote", "restartpoint"} {
			installs := releases
			if !soak {
				installs = releases[turn%uint64(len(releases)):][:1]
				turn += uint64(len(releases)+3) / 4 // spread over them, so old minor ones come up
			}
			run(from.name+"-"+ending, installs, func(t *testing.T, pg pgtest.Install) *crashFixture {
				return smallRestored(t, pg, from, ending == "promote")
			})
			if testing.Short() {
				return
			}
		}
	}
}

// sample picks some of the numbers below n. The soak takes them all.
func sample(random *rand.Rand, n, some int) []int {
	if pgtest.Soak() {
		some = n
	} else if testing.Short() {
		some = 2
	}
	return random.Perm(n)[:min(n, some)]
}

// sturdy are the settings under which every interruption must be harmless.
var sturdy = []string{"full_page_writes=on", "wal_level=replica"}

// scenesWithout leaves scenes out. The scene "server" turns full_page_writes
// off for a while.
func scenesWithout(names ...string) []string {
	return slices.DeleteFunc(workload.Scenes(), func(s string) bool { return slices.Contains(names, s) })
}

// crashedFixture was killed in the midst of the seeded workload.
func crashedFixture(t *testing.T, pg pgtest.Install, seed uint64) *crashFixture {
	w := workload.New(t, pg, seed, sturdy...)
	w.Start()
	w.Play(scenesWithout("server", "database")...)
	w.Interrupt()
	w.Crash()
	return newFixture(t, w.Cluster)
}

// restoredFixture is a base backup with the seeded workload in its archive.
func restoredFixture(t *testing.T, pg pgtest.Install, seed uint64) *crashFixture {
	w := workload.New(t, pg, seed, sturdy...)
	archive := w.Archive()
	w.Start()
	base := w.Backup()
	w.Play(scenesWithout("server")...)
	w.Interrupt()
	w.Exec("checkpoint")
	w.SwitchWAL()
	w.Crash()
	return newRestored(t, base, archive, []source{fromPlainCopy, fromCommand, fromFolder}[seed/2%3])
}

// TestInterruptedWorkload kills the recovery of the seeded workload, fills its
// disk and cuts its power. PGAHEAD_KILLS sets the number of kills, and every
// ten of them get a new seed, in turn on each version and kind of fixture.
func TestInterruptedWorkload(t *testing.T) {
	kills, majors := 4, pgtest.Majors(t)
	if testing.Short() {
		kills = 2
	}
	kills = int(pgtest.Number(t, "PGAHEAD_KILLS", uint64(kills)))
	fixtures := max(2, kills/10)
	for i := range fixtures {
		seed, kind, build := pgtest.Seed(t)+uint64(i), "crashed", crashedFixture
		if seed%2 == 0 {
			kind, build = "restored", restoredFixture
		}
		pg := majors[(seed+seed/uint64(len(majors)))%uint64(len(majors))]
		t.Run(fmt.Sprintf("%s/%s/seed%d", pg, kind, seed), func(t *testing.T) {
			p, random, share := build(t, pg, seed), rand.New(rand.NewPCG(seed, 0)), (kills+i)/fixtures
			p.killAtRandom(t, random, share)
			p.fillDiskAtRandom(t, random, max(1, share/3))
			p.losePowerAtRandom(t, random, max(1, share/3))
		})
	}
}

// recoverThrough recovers the directory as it is, with intercept between
// pgahead and the disk. Syncs stop there, since no test cuts the real power.
func (p *crashFixture) recoverThrough(t *testing.T, intercept aio.Interceptor) error {
	config := aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if c.Kind == aio.Fsync {
			next = func(aio.Call) (int, error) { return 0, nil }
		}
		if intercept == nil {
			return next(c)
		}
		return intercept(c, next)
	}}
	options := p.options
	options.DataDir, options.IO, options.Memory = p.Dir, config, 4<<20
	_, err := recovery.Run(t.Context(), options)
	return err
}

// checkRecovers holds what an interruption left to both promises: PostgreSQL alone
// recovers it to the reference's bytes, and so does a second run of pgahead.
func (p *crashFixture) checkRecovers(t *testing.T, left tree, what string) {
	t.Helper()
	key := left.fingerprint(p.seed)
	if p.checked[key] {
		return
	}
	p.checked[key] = true

	p.reset(t, left)
	p.Give()
	if err := p.Cluster.Cluster.Open(t.Context()); err == nil {
		// No record repairs a torn page of a free space map. The server
		// starts it afresh when it next needs it.
		p.compare(t, what+", then PostgreSQL alone", diff.Invalid)
	} else if !p.mayRefuse(left) {
		t.Fatalf("%s, then PostgreSQL alone: %v", what, err)
	}

	p.reset(t, left)
	if err := p.recoverThrough(t, nil); err != nil {
		t.Fatalf("%s, then a second recover: %v", what, err)
	}
	p.Open()
	p.compare(t, what+", then a second recover")
}

// mayRefuse reports whether the server's refusal to start came at one of the
// two moments when it may: in the midst of a promotion, or when pg_control has
// moved and a prepared transaction's file lacks the name that goes with it.
func (p *crashFixture) mayRefuse(left tree) bool {
	if _, promoting := left["pgahead.promotion"]; promoting && strings.Contains(p.Log(), "FATAL:") {
		return true
	}
	const control = "global/pg_control"
	return (p.Install.Major == 17 || p.Install.Major == 18) && !slices.Equal(left[control].data[32:40], p.before[control].data[32:40]) &&
		strings.Contains(p.Log(), `FATAL:  could not open file "pg_twophase/`)
}

func (p *crashFixture) compare(t *testing.T, what string, allowed ...diff.Kind) {
	t.Helper()
	// A server can have a transaction's file and yet run without it.
	if got := preparedIn(p.Log()); !slices.Equal(got, p.prepared) {
		t.Fatalf("%s: the server logged %q, want %q", what, got, p.prepared)
	}
	pgtest.ResetLostSequences(t, p.Cluster) // the server has had the last word here too
	result, err := diff.Run(t.Context(), p.Dir, p.reference, diff.Options{})
	must(t, err)
	result.Differences = slices.DeleteFunc(result.Differences, func(d diff.Difference) bool { return slices.Contains(allowed, d.Kind) })
	if err := result.Err(); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

var preparedLine = regexp.MustCompile(`recovering prepared transaction \d+`)

func preparedIn(log string) []string {
	return slices.Sorted(slices.Values(preparedLine.FindAllString(log, -1)))
}
