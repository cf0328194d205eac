package proof

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pgahead/pgahead/internal/command/diff/difftest"
	"github.com/pgahead/pgahead/internal/testkit/pgtest"
)

// killAtRandom ends the real program with SIGKILL, at a seeded fraction of the
// time that a whole run takes. Every third time it kills the next run too.
func (p *crashFixture) killAtRandom(t *testing.T, random *rand.Rand, trials int) {
	whole, _ := p.runFor(t, time.Hour)
	for done, tries := 0, 0; done < trials; tries++ {
		if tries > 20*trials {
			t.Fatalf("only %d of %d kills found the program at work", done, tries)
		}
		p.reset(t, p.before)
		fraction := random.Float64()
		ran, killed := p.runFor(t, time.Duration(fraction*float64(whole)))
		if !killed {
			whole = ran
			continue
		}
		if done%3 == 2 {
			p.runFor(t, time.Duration(random.Float64()*float64(whole)))
		}
		if left := p.read(t); p.isChanged(left) {
			p.checkRecovers(t, left, fmt.Sprintf("a kill at %.0f%% of %v", 100*fraction, whole))
			done++
		}
	}
}

// runFor runs pgahead recover, and kills it if it outlasts the limit.
func (p *crashFixture) runFor(t *testing.T, limit time.Duration) (ran time.Duration, killed bool) {
	p.Give()
	cmd := pgtest.Command(t, "recover", "-D", p.Dir, "--memory", "32MB")
	var output strings.Builder
	cmd.Stderr, cmd.WaitDelay = &output, time.Second
	must(t, cmd.Start())
	start := time.Now()
	defer time.AfterFunc(limit, func() { cmd.Process.Kill() }).Stop()
	err := cmd.Wait()
	if killed = !cmd.ProcessState.Exited(); err != nil && !killed {
		t.Fatalf("recover: %v\n%s", err, &output)
	}
	return time.Since(start), killed
}

// isChanged reports whether a run got as far as a database's files.
func (p *crashFixture) isChanged(left tree) bool {
	for name, e := range left {
		if old, ok := p.before[name]; strings.HasPrefix(name, "base/") && !(ok && bytes.Equal(e.data, old.data)) {
			return true
		}
	}
	return false
}

func TestMoreRelationsThanDescriptors(t *testing.T) {
	relations := 1200
	if pgtest.Soak() {
		relations = 20000
	}
	c := pgtest.Start(t, pgtest.Newest(t), "synchronous_commit=off")
	c.Exec(`do $$ begin for i in 1..`+strconv.Itoa(relations)+` loop
		execute format('create table t%s as select %1$s id', i);
		commit;
	end loop; end $$`, "set synchronous_commit = on", "insert into t1 values (0)")
	c.Crash()
	reference := c.Copy()

	cmd := pgtest.Command(t, "recover", "-D", c.Dir)
	sh, err := exec.LookPath("sh")
	must(t, err)
	cmd.Path, cmd.Args = sh, append([]string{"sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh"}, cmd.Args...)
	if out := pgtest.Capture(t, cmd); out.Status != 0 {
		t.Fatalf("recover: status %d\n%s", out.Status, out.Stderr)
	}
	c.Open()
	reference.Open()
	difftest.Same(t, c.Dir, reference.Dir)
}
