package readstream

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
)

// TestPolicy replays testdata/policy. Each "scan" lists blocks, with ranges such
// as 9-0 and a * after those in the pool, and gets back every read that the policy
// starts and every wait. A read takes latency blocks' time; the consumer takes one a block.
func TestPolicy(t *testing.T) {
	datadriven.RunTest(t, "testdata/policy", func(t *testing.T, d *datadriven.TestData) string {
		args := map[string]int{"pins": 64, "ios": 4, "combine": 8, "gap": 0, "latency": 0, "expect": 0, "take": 1 << 30}
		for name, value := range args {
			d.MaybeScanArgs(t, name, &value)
			args[name] = value
		}
		m := model{
			policy:  newPolicy(newLimits(args["pins"], args["ios"], args["combine"], args["gap"], d.HasArg("synchronous"))),
			latency: args["latency"], readyAt: map[Block]int{},
		}
		m.parse(t, d.Input)
		m.expect(int64(args["expect"]))
		m.scan(min(args["take"], len(m.blocks)))
		return m.out.String()
	})
}

// A model is a source, a device and a consumer around a policy.
type model struct {
	policy
	blocks       []Block
	readyAt      map[Block]int
	completions  []int
	now, latency int
	out          strings.Builder
}

func (m *model) parse(t *testing.T, input string) {
	for word := range strings.FieldsSeq(input) {
		word, cached := strings.CutSuffix(word, "*")
		var ends []Block
		for number := range strings.SplitSeq(word, "-") {
			n, err := strconv.Atoi(number)
			if err != nil {
				t.Fatal(err)
			}
			ends = append(ends, Block(n))
		}
		start := len(m.blocks)
		for block := slices.Min(ends); block <= slices.Max(ends); block++ {
			m.blocks = append(m.blocks, block)
			if cached {
				m.readyAt[block] = 0
			}
		}
		if ends[0] > ends[len(ends)-1] {
			slices.Reverse(m.blocks[start:])
		}
	}
}

func (m *model) scan(take int) {
	fast := 0
	for _, block := range m.blocks[:take] {
		m.now++
		if at, hit := m.readyAt[block]; hit && at <= m.now && m.cached() {
			m.pass()
			fast++
			continue
		}
		m.startReads(block, m.lookAhead())
		waited := m.readyAt[block] > m.now
		m.now = max(m.now, m.readyAt[block])
		m.take(block, waited)
		if waited {
			fmt.Fprintf(&m.out, "at %d: wait, distance %d\n", block, m.distance)
		}
	}
	fmt.Fprintf(&m.out, "end: distance %d, combine %d, %d on the fast path\n", m.distance, m.combine, fast)
}

func (m *model) lookAhead() supply {
	for m.wantsMore() {
		if int(m.added) == len(m.blocks) {
			return dry
		}
		_, hit := m.readyAt[m.blocks[m.added]]
		m.add(m.blocks[m.added], hit)
	}
	return flowing
}

func (m *model) startReads(at Block, s supply) {
	for len(m.completions) > 0 && m.completions[0] <= m.now {
		m.completions = m.completions[1:]
		m.finished()
	}
	var reads []string
	for run := m.plan(s); run != nil; run = m.plan(s) {
		first, last := run[0], run[len(run)-1]
		read := fmt.Sprint(first)
		if last > first {
			read += fmt.Sprint("-", last)
		}
		if bridged := int(last-first) + 1 - len(run); bridged > 0 {
			read += fmt.Sprintf(" (%d bridged)", bridged)
		}
		reads = append(reads, read)
		for block := first; block <= last; block++ {
			m.readyAt[block] = m.now + m.latency
		}
		m.completions = append(m.completions, m.now+m.latency)
		m.started(run, true)
	}
	if len(reads) > 0 {
		fmt.Fprintf(&m.out, "at %d: read %s\n", at, strings.Join(reads, ", "))
	}
}
