package proof

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/durable"
)

// A moment is a kind of call at which the power may go. They are sampled apart,
// since those that matter most are few.
type moment int

const (
	controlSync moment = iota
	nameChange
	otherSync
	relationSync
	moments
)

func momentOf(c aio.Call, name string) (m moment, ok bool) {
	switch {
	case durable.ChangedNames(c) != nil:
		return nameChange, true
	case c.Kind != aio.Fsync:
		return 0, false
	case strings.HasSuffix(name, "pg_control"):
		return controlSync, true
	case strings.HasPrefix(name, "/base"):
		return relationSync, true
	}
	return otherSync, true
}

// A powerLoss follows one run, and collects what a loss of power would have left.
type powerLoss struct {
	*simulatedDisk
	random *rand.Rand
	chosen [moments][]int

	mu              sync.RWMutex // held to stop all other I/O
	seen            [moments]int
	wholeFileSystem bool // the next sync is durable.FS.SyncFileSystems
	outcomes        []outcome
}

type outcome struct {
	left tree
	what string
}

func (b *powerLoss) intercept(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
	name, inside := strings.CutPrefix(c.Path, b.root)
	m, matters := momentOf(c, name)
	marks := c.Kind == aio.Open && c.Flag&syscall.O_DIRECTORY != 0
	if !inside || !matters && !marks {
		b.mu.RLock()
		defer b.mu.RUnlock()
		return next(c)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if marks {
		b.wholeFileSystem = true
		return next(c)
	}
	chosen := slices.Contains(b.chosen[m], b.seen[m])
	b.seen[m]++
	what := "the " + durable.CallName(c.Kind) + " of ." + name
	if m == nameChange {
		defer b.changeNames(durable.ChangedNames(c), chosen, what)()
	} else {
		b.syncPath(c.Path, chosen, what)
	}
	return next(c)
}

// changeNames comes before a call, and its result after. The worst that can
// follow is that this call lasts and nothing else that is unsynced.
func (b *powerLoss) changeNames(paths []string, chosen bool, what string) (after func()) {
	for _, path := range paths {
		b.notice(path)
	}
	return func() {
		if b.notice(paths...); chosen {
			b.outcomes = append(b.outcomes, outcome{b.cutAllButLast(), "all that is unsynced lost, but for " + what})
		}
	}
}

// syncPath tears what is unsynced just before a sync, and loses it just after.
func (b *powerLoss) syncPath(path string, chosen bool, what string) {
	if chosen {
		b.outcomes = append(b.outcomes, outcome{b.cut(b.random, 0.5), "writes torn before " + what})
	}
	if b.wholeFileSystem {
		b.syncAll()
	}
	b.sync(path)
	if b.wholeFileSystem = false; chosen {
		b.outcomes = append(b.outcomes, outcome{b.cut(b.random, 0), "writes lost after " + what})
	}
}

// losePower recovers once to count the moments of each kind, and once more to
// check what a loss of power would have left at those that pick picks, and at
// the end.
func (p *crashFixture) losePower(t *testing.T, random *rand.Rand, pick func(m moment, count int) []int) {
	var mu sync.Mutex
	var counts [moments]int
	p.reset(t, p.before)
	must(t, p.recoverThrough(t, func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		name, inside := strings.CutPrefix(c.Path, p.Dir)
		if m, ok := momentOf(c, name); ok && inside {
			mu.Lock()
			counts[m]++
			mu.Unlock()
		}
		return next(c)
	}))

	p.reset(t, p.before)
	b := &powerLoss{simulatedDisk: newSimulatedDisk(t, p.Dir), random: random}
	defer b.close()
	for m := range moments {
		b.chosen[m] = pick(m, counts[m])
	}
	must(t, p.recoverThrough(t, b.intercept))
	last := b.cut(random, 0)
	if control := "global/pg_control"; bytes.Equal(last[control].data, p.before[control].data) {
		t.Error("the finished run had not synced pg_control")
	}
	for _, o := range append(b.outcomes, outcome{last, "writes lost after the run"}) {
		p.checkRecovers(t, o.left, o.what)
	}
	t.Logf("%v moments, and %d different directories", counts, len(p.checked))
}

func TestPowerFailsAtEachSync(t *testing.T) {
	some := [moments]int{controlSync: 3, nameChange: 6, otherSync: 4, relationSync: 1}
	eachSmall(t, func(t *testing.T, p *crashFixture, random *rand.Rand) {
		p.losePower(t, random, func(m moment, count int) []int { return sample(random, count, some[m]) })
	})
}

// losePowerAtRandom shares its trials out among the kinds of moment.
func (p *crashFixture) losePowerAtRandom(t *testing.T, random *rand.Rand, trials int) {
	first := moment(random.IntN(int(moments)))
	p.losePower(t, random, func(m moment, count int) []int {
		share := (trials + int((m+first)%moments)) / int(moments)
		return random.Perm(count)[:min(count, share)]
	})
}
