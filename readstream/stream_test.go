package readstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/bufpool"
)

const pageSize = 4096

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A table is a file of random pages in segments.
type table struct {
	path    string
	segment Block
	content []byte
}

func newTable(t testing.TB, blocks, segment int) table {
	tb := table{filepath.Join(t.TempDir(), "table"), Block(segment), make([]byte, blocks*pageSize)}
	rand.NewChaCha8([32]byte{}).Read(tb.content)
	for n, part := range slices.Collect(slices.Chunk(tb.content, segment*pageSize)) {
		must(0, os.WriteFile(fmt.Sprint(tb.path, "-", n), part, 0o600))
	}
	return tb
}

func (tb table) blocks() Block { return Block(len(tb.content) / pageSize) }

func (tb table) holds(b *bufpool.Buffer) bool {
	return bytes.Equal(b.Bytes(), tb.content[b.Block()*pageSize:][:pageSize])
}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Cleanup(func())
	Error(...any)
}

// open opens the table in a new pool. Its clean-up fails the test if a pin has leaked.
func (tb table) open(t tester, c aio.Config, buffers int, verify func(Block, []byte) error) *bufpool.File {
	e := must(aio.New(c))
	pool := must(bufpool.New(e, bufpool.Config{Size: buffers * pageSize, PageSize: pageSize}))
	f := must(pool.Open(tb.path, bufpool.FileOptions{
		SegmentBlocks: tb.segment,
		SegmentPath:   func(path string, n int64) string { return fmt.Sprint(path, "-", n) },
		Verify:        verify,
	}))
	t.Cleanup(func() {
		if err := errors.Join(f.Close(), pool.Close(), e.Close()); err != nil {
			t.Error(err)
		}
	})
	return f
}

// scan reads blocks through a stream and checks every page.
func (tb table) scan(t *testing.T, f *bufpool.File, blocks []Block, options Options) Stats {
	s := New(t.Context(), f, List(blocks), options)
	defer s.Close()
	n := 0
	for item, err := range s.All() {
		if err != nil || item.Data != n || item.Block != blocks[n] || !tb.holds(item.Buffer) {
			t.Errorf("item %d is block %d with data %d, or its page is wrong: %v", n, item.Block, item.Data, err)
			break
		}
		n++
	}
	if n != len(blocks) {
		t.Errorf("got %d of %d blocks", n, len(blocks))
	}
	return s.Stats()
}

// jittered visits n blocks as an index does a table that is nearly in its order.
func jittered(n int) (blocks []Block) {
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 4 * n {
		blocks = append(blocks, Block(min(max(i+rng.IntN(9)-4, 0)/4, n-1)))
	}
	return slices.Compact(blocks)
}

func TestJitteredScansCombineInBothDirections(t *testing.T) {
	tb := newTable(t, 2048, 1000)
	blocks := jittered(2048)
	for _, method := range []aio.Method{aio.Auto, aio.Sync, aio.Worker} {
		for _, limit := range []int{2, 16, 32, 128} {
			slices.Reverse(blocks)
			f := tb.open(t, aio.Config{Method: method, Direct: aio.DirectOn, CombineLimit: limit * pageSize}, 1024, nil)
			s := tb.scan(t, f, blocks, Options{})
			if most := int64(2048/limit*5/4 + 12); s.Reads > 2048 || s.IOs > most || s.IOs != f.Pool().Engine().Stats().Reads {
				t.Errorf("%v, limit %d: %+v; want at most %d I/Os", method, limit, s, most)
			}
			if s.Blocks != int64(len(blocks)) || s.Hits != s.Blocks-s.Reads+s.Bridged || s.MaxDistance > s.Capacity {
				t.Errorf("%v, limit %d: the figures disagree: %+v", method, limit, s)
			}
		}
	}
}

func TestCachedStreamDoesNotLookAhead(t *testing.T) {
	tb := newTable(t, 256, 1000)
	f, blocks := tb.open(t, aio.Config{}, 1024, nil), jittered(256)
	tb.scan(t, f, blocks, Options{})
	if s := tb.scan(t, f, blocks, Options{}); s.Hits != s.Blocks || s.IOs != 0 || s.MaxDistance != 1 {
		t.Errorf("%+v", s)
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	tb := newTable(t, 1024, 1000)
	f := tb.open(t, aio.Config{CombineLimit: 8 * pageSize}, 256, nil)
	next := Block(0)
	s := New(t.Context(), f, func() (Block, int, bool) { next++; return next % 1024, 0, true }, Options{})
	defer s.Close()
	if allocs := testing.AllocsPerRun(10, func() {
		for range 1024 {
			must(s.Next())
		}
	}); allocs > 4 || s.Stats().Hits > 0 {
		t.Errorf("%v allocations for 1024 pages; %+v", allocs, s.Stats())
	}
}

func TestEarlyExitReadsLittle(t *testing.T) {
	tb := newTable(t, 256, 1000)
	for _, c := range []struct{ expect, take, reads int64 }{{0, 1, 1}, {1, 1, 1}, {20, 20, 20}} {
		s := New(t.Context(), tb.open(t, aio.Config{Direct: aio.DirectOn}, 256, nil), Range(0, 256), Options{Expect: c.expect})
		for range c.take {
			must(s.Next())
		}
		if s.Close(); s.Stats().Reads != c.reads || s.Stats().IOs != 1 {
			t.Errorf("%+v: %+v", c, s.Stats())
		}
	}
}

func TestPauseFromTheSource(t *testing.T) {
	tb := newTable(t, 16, 1000)
	var s *Stream[struct{}]
	all := Range(0, 16)
	s = New(t.Context(), tb.open(t, aio.Config{}, 64, nil), func() (Block, struct{}, bool) {
		block, data, ok := all()
		if block == 4 {
			s.Pause()
		}
		return block, data, ok
	}, Options{Expect: Everything})
	defer s.Close()
	for _, want := range []int64{5, 16} {
		for range s.All() {
		}
		if got := s.Stats(); got.Blocks != want || got.Reads != want {
			t.Errorf("want %d blocks: %+v", want, got)
		}
		s.Resume()
	}
}

func TestCancelAndClose(t *testing.T) {
	tb := newTable(t, 64, 1000)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s := New(ctx, tb.open(t, aio.Config{Direct: aio.DirectOn}, 64, nil), Range(0, 64), Options{Expect: Everything})
	var errs []error
	for _, err := range s.All() {
		errs = append(errs, err)
		cancel()
	}
	s.Close()
	if _, err := s.Next(); !slices.Equal(errs, []error{nil, context.Canceled}) || err == nil || err == io.EOF {
		t.Errorf("got %v, and after Close %v", errs, err)
	}
}

func TestEarlyStreamsLeaveRoomForLateOnes(t *testing.T) {
	tb := newTable(t, 2048, 2048)
	f := tb.open(t, aio.Config{Method: aio.Sync, Direct: aio.DirectOn, CombineLimit: 8 * pageSize}, 256, nil)
	streams := make([]*Stream[struct{}], 8)
	for i := range streams {
		streams[i] = New(t.Context(), f, Range(Block(i)*256, Block(i+1)*256), Options{})
		defer streams[i].Close()
	}
	for i, s := range streams {
		for range 150 { // and it then sits on its look-ahead
			must(s.Next())
		}
		if size := s.Stats().MeanIOSize(); size < 6 {
			t.Errorf("stream %d read %.1f pages at a time", i, size)
		}
	}
}

func TestStreamsShareASmallPool(t *testing.T) {
	tb := newTable(t, 512, 100)
	for _, method := range []aio.Method{aio.Auto, aio.Sync, aio.Worker} {
		f := tb.open(t, aio.Config{Method: method, Direct: aio.DirectOn}, 128, nil)
		var wg sync.WaitGroup
		for i := range 16 {
			blocks := jittered(512)
			if i%2 == 1 {
				slices.Reverse(blocks)
			}
			wg.Go(func() { tb.scan(t, f, blocks, Options{}) })
		}
		wg.Wait()
	}
}

func TestPagesReadOnceShareLittleMemory(t *testing.T) {
	tb := newTable(t, 2048, 1000)
	f := tb.open(t, aio.Config{}, 4096, nil)
	s := New(t.Context(), f, Range(0, tb.blocks()), Options{Once: true, MaxPins: 32})
	defer s.Close()
	places := map[*byte]bool{}
	for item, err := range s.All() {
		if err != nil || !tb.holds(item.Buffer) {
			t.Fatalf("block %d is wrong: %v", item.Block, err)
		}
		if places[&item.Buffer.Bytes()[0]] = true; item.Block == 7 {
			defer item.Buffer.Retain().Release()
		}
	}
	if hits := tb.scan(t, f, []Block{6, 7, 2047}, Options{}).Hits; len(places) > 128 || hits != 1 {
		t.Errorf("the pages lay in %d places, and %d stayed; want only the one that was retained", len(places), hits)
	}
}
