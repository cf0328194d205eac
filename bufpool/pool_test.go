package bufpool

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/sys/lookahead"
)

const pageSize = 512

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// open makes a pool and a file whose pages end in their numbers. Its clean-up fails the test if a pin has leaked.
func open(t *testing.T, c aio.Config, buffers int, blocks Block, options FileOptions) *File {
	e := must(aio.New(c))
	p := must(New(e, Config{Size: buffers * pageSize, PageSize: pageSize}))
	layout := &File{path: filepath.Join(t.TempDir(), "data"), options: options}
	segments := map[int64][]byte{}
	for block := range blocks {
		n, _ := layout.locate(block)
		segments[n] = binary.LittleEndian.AppendUint64(append(segments[n], make([]byte, pageSize-8)...), uint64(block))
	}
	for n, content := range segments {
		must(0, os.WriteFile(layout.segmentPath(n), content, 0o600))
	}
	f := must(p.Open(layout.path, options))
	t.Cleanup(func() {
		if err := errors.Join(f.Close(), p.Close(), e.Close()); err != nil {
			t.Error(err)
		}
	})
	return f
}

func touch(t *testing.T, f *File, blocks ...Block) {
	t.Helper()
	for _, block := range blocks {
		b, err := f.Get(t.Context(), block)
		if err != nil {
			t.Error(err)
			return
		}
		if got := Block(binary.LittleEndian.Uint64(b.Bytes()[pageSize-8:])); got != block || b.Block() != block {
			t.Errorf("block %d holds page %d", block, got)
		}
		b.Release()
	}
}

func TestScanDoesNotFlushHotPages(t *testing.T) {
	f := open(t, aio.Config{}, 200, 3000, FileOptions{})
	hot := func() {
		for block := range Block(100) {
			touch(t, f, block)
		}
	}
	hot()
	hot()
	for block := Block(101); block < 3000; block++ {
		touch(t, f, block, block-1, block) // as an index scan of a nearly ordered table does
	}
	before := f.pool.Stats()
	hot()
	if after := f.pool.Stats(); after.PagesRead != before.PagesRead || after.PagesRead != 3000 || after.Evictions < 2800 {
		t.Errorf("before the last pass %+v, after it %+v", before, after)
	}
}

func TestBlockInFlightIsReadAndVerifiedOnce(t *testing.T) {
	for _, inWorker := range []bool{false, true} {
		var verified atomic.Int32
		release := make(chan struct{})
		c := aio.Config{FinishInWorker: inWorker, Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
			if c.Kind == aio.Read {
				<-release
			}
			return next(c)
		}}
		f := open(t, c, 16, 8, FileOptions{Verify: func(Block, []byte) error { verified.Add(1); return nil }})
		read := f.LookAhead(lookahead.Key{}) // which never comes back to its read
		read.Prepare([]Block{2, 3, 4})
		read.Submit(t.Context())
		var wg sync.WaitGroup
		for range 8 {
			b, hit, _ := f.Pin(3)
			if !hit || b.Ready() {
				t.Errorf("a page in flight: hit %v, ready %v", hit, b.Ready())
			}
			wg.Go(func() { defer b.Release(); touch(t, f, 3, 2) })
		}
		close(release)
		wg.Wait()
		want := map[bool]int32{false: 2, true: 3}[inWorker] // a waiter verifies only what is asked for
		if reads := f.pool.engine.Stats().Reads; reads != 1 || verified.Load() != want {
			t.Errorf("in worker %v: %d reads and %d verifications", inWorker, reads, verified.Load())
		}
	}
}

func TestReadSplits(t *testing.T) {
	for name, c := range map[string]struct {
		cached, blocks []Block
		covered, pages int
	}{
		"gaps are bridged":    {nil, []Block{1, 3, 6}, 3, 6},
		"cached block":        {[]Block{3}, []Block{1, 2, 3, 4}, 2, 2},
		"cached block in gap": {[]Block{4}, []Block{1, 2, 5}, 2, 2},
		"cached first block":  {[]Block{1}, []Block{1, 2}, 1, 0},
		"segment end":         {nil, []Block{38, 39, 40}, 2, 2},
		"combine limit":       {nil, []Block{0, 15, 16}, 2, 16},
		"missing segment":     {nil, []Block{400, 401}, 1, 0},
	} {
		f := open(t, aio.Config{CombineLimit: 16 * pageSize}, 64, 80, FileOptions{SegmentBlocks: 40})
		touch(t, f, c.cached...)
		read := f.LookAhead(lookahead.Key{})
		_, covered, pages := read.Prepare(c.blocks)
		if pages > 0 {
			read.Submit(t.Context())
			touch(t, f, c.blocks[:covered]...)
		}
		if covered != c.covered || pages != c.pages || f.pool.Stats().PagesRead != int64(len(c.cached)+pages) {
			t.Errorf("%s: covered %d with %d pages; %+v", name, covered, pages, f.pool.Stats())
		}
	}
}

func TestBackwardReadsGetAdjacentMemory(t *testing.T) {
	const run = 16
	f := open(t, aio.Config{CombineLimit: run * pageSize}, 1000, 5000, FileOptions{})
	read := f.LookAhead(lookahead.Key{})
	pieces, reads := 0, 0
	for top := Block(4999); top > run; top -= run {
		var pinned []*Buffer
		var blocks []Block
		for block := top; block > top-run; block-- {
			b, _, _ := read.PinAhead(block)
			pinned, blocks = append(pinned, b), append(blocks, block)
		}
		slices.Reverse(blocks)
		started, _, _ := read.Prepare(blocks)
		read.Submit(t.Context())
		read.Retire(started)
		reads++
		for i, b := range pinned {
			if i == run-1 || pinned[i+1].page != b.page-1 {
				pieces++
			}
			b.Release()
		}
	}
	if pieces > reads*11/10 {
		t.Errorf("%d reads had %d pieces of memory", reads, pieces)
	}
}

func TestFailuresNameThePageAndAreNotCached(t *testing.T) {
	var broken atomic.Bool
	broken.Store(true)
	rejected := errors.New("rejected")
	c := aio.Config{Intercept: func(c aio.Call, next func(aio.Call) (int, error)) (int, error) {
		if broken.Load() && strings.HasSuffix(c.Path, ".1") && c.Offset <= pageSize && c.Offset+int64(c.Length) > pageSize {
			return 0, syscall.EIO
		}
		return next(c)
	}}
	f := open(t, c, 16, 7, FileOptions{SegmentBlocks: 4, Verify: func(block Block, _ []byte) error {
		if block == 2 && broken.Load() {
			return rejected
		}
		return nil
	}})
	read := f.LookAhead(lookahead.Key{})
	read.Prepare([]Block{4, 5, 6})
	read.Submit(t.Context())
	touch(t, f, 4, 6) // the neighbours of a bad page are good
	for block, want := range map[Block]struct {
		suffix string
		cause  error
	}{2: {"", rejected}, 5: {".1", syscall.EIO}, 7: {".1", ErrBeyondEnd}, 8: {".2", fs.ErrNotExist}, -1: {"", ErrBeyondEnd}} {
		_, err := f.Get(t.Context(), block)
		if !errors.Is(err, want.cause) || !strings.HasPrefix(err.Error(), fmt.Sprintf("%s%s: block %d: ", f.path, want.suffix, block)) {
			t.Errorf("block %d gave %v", block, err)
		}
	}
	broken.Store(false)
	touch(t, f, 2, 5)
}

func TestIssuersCancellationDoesNotFailOthers(t *testing.T) {
	f := open(t, aio.Config{}, 16, 4, FileOptions{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	read := f.LookAhead(lookahead.Key{})
	read.Prepare([]Block{1})
	read.Submit(ctx)
	touch(t, f, 1)
	if _, err := f.Get(ctx, 2); err != context.Canceled {
		t.Errorf("got %v", err)
	}
}

func TestPins(t *testing.T) {
	f := open(t, aio.Config{}, 4, 8, FileOptions{})
	pinned := []*Buffer{must(f.Get(t.Context(), 0)), must(f.Get(t.Context(), 1)), must(f.Get(t.Context(), 2))}
	if _, _, err := f.LookAhead(lookahead.Key{}).PinAhead(3); err != ErrExhausted {
		t.Errorf("look-ahead took the last buffer: %v", err)
	}
	pinned = append(pinned, must(f.Get(t.Context(), 3)), pinned[0].Retain())
	if _, err := f.Get(t.Context(), 4); !errors.Is(err, ErrExhausted) {
		t.Errorf("a full pool gave %v", err)
	}
	if err := f.pool.Close(); err == nil {
		t.Error("the pool closed with buffers pinned")
	}
	touch(t, f, 0, 1, 2, 3)
	for _, b := range pinned {
		b.Release()
	}
	defer func() {
		if recover() == nil {
			t.Error("one Release too many went unnoticed")
		}
	}()
	pinned[0].Release()
}

func TestManyGoroutinesAndSegments(t *testing.T) {
	const limit, blocks = 32, 512
	f := open(t, aio.Config{}, 32, blocks, FileOptions{SegmentBlocks: 2})
	f.pool.segments.limit = limit
	var wg sync.WaitGroup
	for g := range uint64(16) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(g, 0))
			for range 500 {
				touch(t, f, Block(rng.IntN(8)), Block(rng.IntN(blocks)))
			}
		})
	}
	wg.Wait()
	if open := len(f.pool.segments.open); open > limit {
		t.Errorf("%d segments are open", open)
	}
}

// failingAt is content with one block that cannot be read.
type failingAt struct {
	io.ReaderAt
	block Block
}

func (c failingAt) ReadAt(p []byte, offset int64) (int, error) {
	if offset == int64(c.block)*pageSize {
		return 0, syscall.EIO
	}
	return c.ReaderAt.ReadAt(p, offset)
}

func TestContentInPlaceOfAFile(t *testing.T) {
	pool := open(t, aio.Config{}, 8, 1, FileOptions{}).Pool()
	var content []byte
	for block := range 20 {
		content = binary.LittleEndian.AppendUint64(append(content, make([]byte, pageSize-8)...), uint64(block))
	}
	f := pool.OpenContent("memory", failingAt{bytes.NewReader(content), 7}, FileOptions{SegmentBlocks: 4})
	defer f.Close()
	touch(t, f, 0, 5, 19, 6, 8)
	for block, want := range map[Block]error{7: syscall.EIO, 20: ErrBeyondEnd} {
		if _, err := f.Get(t.Context(), block); !errors.Is(err, want) {
			t.Errorf("block %d: got %v, want %v", block, err, want)
		}
	}
}

func TestBlocks(t *testing.T) {
	for _, c := range []struct{ blocks, segment Block }{{9, 0}, {3, 4}, {8, 4}, {9, 4}} {
		f := open(t, aio.Config{}, 4, c.blocks, FileOptions{SegmentBlocks: c.segment})
		if n, err := f.Blocks(); n != c.blocks || err != nil {
			t.Errorf("%+v: got %d, %v", c, n, err)
		}
	}
	f := open(t, aio.Config{}, 4, 9, FileOptions{SegmentBlocks: 4})
	must(0, os.Truncate(f.segmentPath(1), 2*pageSize+1))
	if n, err := f.Blocks(); n != 6 || err != nil {
		t.Errorf("with a short segment: %d, %v", n, err)
	}
	must(0, os.Truncate(f.segmentPath(1), 5*pageSize))
	if n, err := f.Blocks(); err == nil {
		t.Errorf("with a long segment: %d", n)
	}
	if n, err := f.pool.OpenContent("sized", bytes.NewReader(make([]byte, 3*pageSize)), FileOptions{}).Blocks(); n != 3 || err != nil {
		t.Errorf("of content: %d, %v", n, err)
	}
	if _, err := f.pool.OpenContent("unsized", struct{ io.ReaderAt }{}, FileOptions{}).Blocks(); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("of content with no size: %v", err)
	}
}
