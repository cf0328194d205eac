package readstream

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
)

func TestMain(m *testing.M) {
	// The command line, parsed later, can choose another seed or more checks.
	flag.Set("rapid.seed", "1")
	flag.Set("rapid.checks", "200")
	os.Exit(m.Run())
}

var errRejected = errors.New("rejected")

// A badDisk has unreadable blocks and blocks that fail verification. It also
// delays reads, shortens them, and fails combined ones for no lasting reason.
type badDisk struct {
	table
	unreadable, rejected []Block

	mu  sync.Mutex
	rng *rand.Rand
}

func (d *badDisk) roll(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rng.IntN(n)
}

func (d *badDisk) intercept(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
	if c.Kind != aio.Read {
		return next(c)
	}
	switch d.roll(12) {
	case 0:
		time.Sleep(time.Duration(d.roll(200)) * time.Microsecond)
	case 1, 2:
		runtime.Gosched()
	case 3, 4:
		c.Length = 1 + d.roll(c.Length)
	case 5:
		if c.Length > pageSize {
			return 0, syscall.ETIMEDOUT
		}
	}
	var segment Block
	must(fmt.Sscan(c.Path[len(d.path)+1:], &segment))
	first := segment*d.segment + Block(c.Offset/pageSize)
	last := segment*d.segment + Block((c.Offset+int64(c.Length)-1)/pageSize)
	if slices.ContainsFunc(d.unreadable, func(b Block) bool { return first <= b && b <= last }) {
		return 0, syscall.EIO
	}
	return next(c)
}

func (d *badDisk) verify(block Block, _ []byte) error {
	if slices.Contains(d.rejected, block) {
		return errRejected
	}
	return nil
}

// outcome is the error that a plain read of one block gives.
func (d *badDisk) outcome(block Block) error {
	switch {
	case block/d.segment > d.blocks()/d.segment:
		return fs.ErrNotExist
	case block >= d.blocks():
		return bufpool.ErrBeyondEnd
	case slices.Contains(d.unreadable, block):
		return syscall.EIO
	}
	return d.verify(block, nil)
}

// pattern draws stretches of ascending, descending, strided, jittered and scattered blocks.
func pattern(t *rapid.T, end Block) (blocks []Block) {
	rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "pattern"), 0))
	for range rapid.IntRange(0, 8).Draw(t, "stretches") {
		at, step := rng.IntN(int(end)), rapid.SampledFrom([]int{1, -1, 0, 2, -3}).Draw(t, "step")
		jitter := rapid.SampledFrom([]int{1, 3, 9, int(end)}).Draw(t, "jitter")
		for i := range rng.IntN(80) {
			blocks = append(blocks, (Block(at+i*step+rng.IntN(jitter))+10*end)%end)
		}
	}
	return blocks
}

func TestStreamEqualsPlainReads(t *testing.T) {
	tb := newTable(t, 190, 50)
	rapid.Check(t, func(t *rapid.T) {
		someBlocks := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, 189), func(n int) Block { return Block(n) }), 0, 5)
		disk := &badDisk{table: tb, unreadable: someBlocks.Draw(t, "unreadable"), rejected: someBlocks.Draw(t, "rejected"),
			rng: rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "faults"), 0))}
		buffers := rapid.SampledFrom([]int{256, 40, 8, 3, 1}).Draw(t, "buffers")
		f := tb.open(t, aio.Config{
			Method:         rapid.SampledFrom([]aio.Method{aio.Auto, aio.Worker, aio.Sync}).Draw(t, "method"),
			Direct:         rapid.SampledFrom([]aio.Direct{aio.DirectAuto, aio.DirectOn}).Draw(t, "direct"),
			CombineLimit:   pageSize * rapid.SampledFrom([]int{16, 2, 32, 128}).Draw(t, "limit"),
			Concurrency:    rapid.SampledFrom([]int{16, 2, 1, aio.Synchronous}).Draw(t, "concurrency"),
			FinishInWorker: rapid.Bool().Draw(t, "inWorker"),
			Intercept:      disk.intercept,
		}, buffers, disk.verify)

		// Two streams take turns, so each meets the other's reads and pins.
		var consumers []*consumer
		for range min(buffers, rapid.IntRange(1, 2).Draw(t, "streams")) {
			c := &consumer{disk: disk, blocks: pattern(t, 205), stop: -1}
			c.stream = New(t.Context(), f, c.source, Options{
				Once:    rapid.Bool().Draw(t, "once"),
				Expect:  rapid.SampledFrom([]int64{0, Everything, 1, 30}).Draw(t, "expect"),
				MaxPins: rapid.SampledFrom([]int{0, 1000, 1, 5}).Draw(t, "pins"),
				MaxGap:  rapid.IntRange(NoGap, 4).Draw(t, "gap"),
			})
			defer c.stream.Close()
			consumers = append(consumers, c)
		}
		rng := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "moves"), 0))
		for len(consumers) > 0 {
			if i := rng.IntN(len(consumers)); !consumers[i].step(t, rng) {
				consumers = slices.Delete(consumers, i, i+1)
			}
		}
	})
}

// A consumer takes from a stream and now and then pauses or resets it.
type consumer struct {
	disk         *badDisk
	stream       *Stream[int]
	blocks       []Block
	named, taken int
	stop         int // where the source pretends to end
}

func (c *consumer) source() (Block, int, bool) {
	if c.named == len(c.blocks) || c.named == c.stop {
		return 0, 0, false
	}
	c.named++
	return c.blocks[c.named-1], c.named - 1, true
}

func (c *consumer) step(t *rapid.T, rng *rand.Rand) (more bool) {
	switch rng.IntN(100) {
	case 0:
		c.stream.Reset()
		c.named = c.taken
	case 1:
		c.stream.Pause()
	case 2:
		c.stop = c.named + rng.IntN(20)
	case 3:
		c.stream.Expect(rng.Int64N(40))
	}
	item, err := c.stream.Next()
	if err == io.EOF {
		if c.taken != c.named {
			t.Fatalf("the stream ended after %d of %d blocks", c.taken, c.named)
		}
		c.stop = -1
		c.stream.Resume()
		return c.taken < len(c.blocks)
	}
	if item.Data != c.taken || item.Block != c.blocks[c.taken] {
		t.Fatalf("got entry %d, block %d; want entry %d, block %d", item.Data, item.Block, c.taken, c.blocks[c.taken])
	}
	want := c.disk.outcome(item.Block)
	if !errors.Is(err, want) || (item.Buffer == nil) != (err != nil) || err == nil && (item.Buffer.Block() != item.Block || !c.disk.holds(item.Buffer)) {
		t.Fatalf("block %d: got %v, want %v; or its page is wrong", item.Block, err, want)
	}
	if s := c.stream.Stats(); s.MaxDistance > s.Capacity {
		t.Fatalf("the pin limit was passed: %+v", s)
	}
	c.taken++
	return true
}
