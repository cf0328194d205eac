package proof

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/durable"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// A fault fails one call: the one with the given number among those of its
// class that errno can befall. A write gets half way first.
type fault struct {
	errno  syscall.Errno
	names  bool // its class is the renames, links, mkdirs and removals, or else all the rest
	number int

	mu       sync.Mutex
	seen     int
	hit      string // the call that failed
	call     aio.Call
	repeated bool // the same call came again
}

func (f *fault) intercept(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
	needsNoSpace := c.Kind == aio.Read || c.Kind == durable.RemoveCall || c.Kind == aio.Open && c.Flag&os.O_CREATE == 0
	if f.errno == syscall.ENOSPC && needsNoSpace || f.names != (durable.ChangedNames(c) != nil) || !f.isNow(c) {
		return next(c)
	}
	if c.Length = c.Length / 2 &^ 4095; c.Kind == aio.Write && c.Length > 0 {
		n, err := next(c)
		return n, errors.Join(err, f.errno)
	}
	return 0, f.errno
}

func (f *fault) isNow(c aio.Call) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.repeated = f.repeated || c.Kind == f.call.Kind && c.Path == f.call.Path && c.Offset == f.call.Offset
	if f.seen++; f.seen == f.number {
		f.call = c
		f.hit = fmt.Sprintf("%v in call %d, the %v of %s at %d", f.errno, f.number, durable.CallName(c.Kind), c.Path, c.Offset)
	}
	return f.seen == f.number
}

// mayPass reports whether a run may succeed in spite of the fault. What was read
// ahead may not be needed, and a copy does for a link. The rescue of a consumed
// file is tried twice, but a second sync proves nothing.
func (f *fault) mayPass(p *crashFixture) bool {
	kind := f.call.Kind
	return kind == aio.Read || kind == aio.Open || kind == durable.LinkCall || p.consumes && f.repeated && kind != aio.Fsync
}

// inject recovers from the start with one fault, and checks what is left.
func (p *crashFixture) inject(t *testing.T, f *fault) {
	t.Helper()
	p.reset(t, p.before)
	err := p.recoverThrough(t, f.intercept)
	switch {
	case f.hit == "":
		must(t, err)
	case err == nil && !f.mayPass(p):
		t.Errorf("%s went unreported", f.hit)
	case err != nil && !errors.Is(err, f.errno):
		t.Errorf("%s was reported as: %v", f.hit, err)
	}
	p.checkRecovers(t, p.read(t), f.hit)
}

// count returns how many calls of a whole run the fault could befall.
func (p *crashFixture) count(t *testing.T, errno syscall.Errno, names bool) int {
	f := &fault{errno: errno, names: names}
	p.reset(t, p.before)
	must(t, p.recoverThrough(t, f.intercept))
	return f.seen
}

func TestEachIOFailsInTurn(t *testing.T) { eachSmall(t, failInTurn) }

// After a command has moved a file, no failure may lose that only copy.
func TestFaultsLoseNoFetchedFile(t *testing.T) {
	seed := pgtest.Seed(t)
	failInTurn(t, smallRestored(t, pgtest.Newest(t), fromMove, seed%2 == 1), rand.New(rand.NewPCG(seed, 0)))
}

func failInTurn(t *testing.T, p *crashFixture, random *rand.Rand) {
	for _, class := range []struct {
		errno       syscall.Errno
		names       bool
		least, some int
	}{{syscall.EIO, true, 3, 7}, {syscall.EIO, false, 20, 8}, {syscall.ENOSPC, true, 1, 2}, {syscall.ENOSPC, false, 20, 4}} {
		calls := p.count(t, class.errno, class.names)
		if calls < class.least {
			t.Errorf("%+v: only %d calls went through the interceptor", class, calls)
		}
		for _, n := range sample(random, calls, class.some) {
			p.inject(t, &fault{errno: class.errno, names: class.names, number: 1 + n})
		}
		t.Logf("%+v: %d calls, and %d different directories so far", class, calls, len(p.checked))
	}
}

func (p *crashFixture) fillDiskAtRandom(t *testing.T, random *rand.Rand, trials int) {
	calls := p.count(t, syscall.ENOSPC, false)
	for range trials {
		p.inject(t, &fault{errno: syscall.ENOSPC, number: 1 + random.IntN(calls)})
	}
}
