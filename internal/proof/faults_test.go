package proof

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/pgtest"
)

// A fault fails one call: the one with the given number among those that
// errno can befall. A write gets half way first.
type fault struct {
	errno  syscall.Errno
	number int

	mu   sync.Mutex
	seen int
	hit  string // the call that failed
}

func (f *fault) intercept(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
	needsNoSpace := c.Kind == aio.Read || c.Kind == aio.Open && c.Flag&os.O_CREATE == 0
	if f.errno == syscall.ENOSPC && needsNoSpace || !f.isNow(c) {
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
	if f.seen++; f.seen == f.number {
		f.hit = fmt.Sprintf("%v in call %d, the %v of %s at %d", f.errno, f.number, c.Kind, c.Path, c.Offset)
	}
	return f.seen == f.number
}

// suffer recovers from the start with one fault, and judges what is left.
func (p *patient) suffer(t *testing.T, f *fault) {
	t.Helper()
	p.become(t, p.before)
	err := p.recoverThrough(t, f.intercept)
	switch {
	case f.hit == "":
		noError(t, err)
	case err == nil && !strings.Contains(f.hit, "the read of") && !strings.Contains(f.hit, "the open of"):
		// Only what was read ahead and then not needed may fail unnoticed.
		t.Errorf("%s went unreported", f.hit)
	case err != nil && !errors.Is(err, f.errno):
		t.Errorf("%s was reported as: %v", f.hit, err)
	}
	p.judge(t, p.read(t), f.hit)
}

func TestEachIOFailsInTurn(t *testing.T) {
	pgtest.Each(t, smallInstalls(t), func(t *testing.T, pg pgtest.Install) {
		smallCrashed(t, pg).failInTurn(t)
		if _, soak := soakTrials(t); soak {
			smallPromoted(t, pg).failInTurn(t)
		}
	})
}

func (p *patient) failInTurn(t *testing.T) {
	step := 1
	if testing.Short() {
		step = 23
	}
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ENOSPC} {
		f := &fault{hit: "none yet"}
		for n := 1; f.hit != ""; n += step {
			f = &fault{errno: errno, number: n}
			p.suffer(t, f)
		}
		t.Logf("%v: %d calls, and %d different directories so far", errno, f.seen, len(p.judged))
		if f.seen < 20 {
			t.Errorf("only %d calls went through the engine", f.seen)
		}
	}
}

func (p *patient) fillDiskAtRandom(t *testing.T, random *rand.Rand, trials int) {
	count := &fault{errno: syscall.ENOSPC}
	p.become(t, p.before)
	noError(t, p.recoverThrough(t, count.intercept))
	for range trials {
		p.suffer(t, &fault{errno: syscall.ENOSPC, number: 1 + random.IntN(count.seen)})
	}
}
