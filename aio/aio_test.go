package aio

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

const block = 8192

// methods lists what this system offers. Without io_uring on Linux, its tests fail.
func methods() []Method {
	if runtime.GOOS == "linux" {
		return []Method{Sync, Worker, IOUring}
	}
	return []Method{Sync, Worker}
}

func eachMethod(t *testing.T, test func(*testing.T, Config)) {
	for _, m := range methods() {
		t.Run(m.String(), func(t *testing.T) { test(t, Config{Method: m}) })
	}
}

func eachConfig(t *testing.T, test func(*testing.T, Config)) {
	eachMethod(t, func(t *testing.T, c Config) {
		for _, c.Direct = range []Direct{DirectAuto, DirectOn, DirectOff} {
			t.Run("direct="+c.Direct.String(), func(t *testing.T) { test(t, c) })
		}
	})
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func start(t testing.TB, c Config) *Engine {
	t.Helper()
	e, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e
}

func memory(t testing.TB, size int) []byte {
	a := must(NewArena(size))
	t.Cleanup(func() { a.Close() })
	return a.Bytes()
}

func noise(seed byte, size int) []byte {
	b := make([]byte, size)
	rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

// create makes a file that holds content, all of it in the page cache.
func create(t testing.TB, e *Engine, content []byte) *File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "data")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	f := must(e.Open(path, os.O_RDWR, 0))
	t.Cleanup(func() { f.Close() })
	return f
}

func submit(t testing.TB, op *Op) (int, error) {
	op.File.engine.Submit(t.Context(), op)
	return op.Wait()
}

// scattered returns n blocks of aligned memory, no two of them adjacent.
func scattered(t testing.TB, n int) (buffers [][]byte) {
	m := memory(t, 2*n*block)
	for i := range n {
		buffers = append(buffers, m[2*i*block:][:block])
	}
	return buffers
}

func TestCombineLimit(t *testing.T) {
	const blocks = 256
	want := noise(1, blocks*block)
	eachConfig(t, func(t *testing.T, c Config) {
		for _, limit := range []int{1, 16, 32, 128} {
			c.CombineLimit = limit * block
			e := start(t, c)
			f := create(t, e, nil)
			out, in := scattered(t, blocks), scattered(t, blocks)
			for i, b := range out {
				copy(b, want[i*block:])
			}
			for _, op := range []*Op{{Kind: Write, File: f, Buffers: out}, {Kind: Read, File: f, Buffers: in}} {
				if n, err := submit(t, op); n != len(want) || err != nil {
					t.Fatalf("limit %d: %v = %d, %v", limit, op.Kind, n, err)
				}
			}
			if !bytes.Equal(bytes.Join(in, nil), want) || !bytes.Equal(must(os.ReadFile(f.Name())), want) {
				t.Fatalf("limit %d: wrong bytes", limit)
			}
			// A buffered read that is partly cached may take more transfers.
			s, least := e.Stats(), int64(blocks/limit)
			if runtime.GOOS == "linux" && (s.Writes != least || s.Reads < least || c.Direct == DirectOn && s.Reads != least) {
				t.Errorf("limit %d: %d writes and %d reads, want %d", limit, s.Writes, s.Reads, least)
			}
			if direct := s.DirectWrites > 0; direct != (c.Direct != DirectOff) || direct != f.Direct() {
				t.Errorf("limit %d: %d direct writes, Direct() = %v", limit, s.DirectWrites, f.Direct())
			}
		}
	})
}

func TestMoreBuffersThanIOVMax(t *testing.T) {
	want := noise(2, 5000*3)
	eachMethod(t, func(t *testing.T, c Config) {
		f := create(t, start(t, c), nil)
		op := &Op{Kind: Write, File: f}
		for i := 0; i < len(want); i += 3 {
			op.Buffers = append(op.Buffers, append(make([]byte, 0, 16), want[i:i+3]...), nil)
		}
		if _, err := submit(t, op); err != nil || !bytes.Equal(must(os.ReadFile(f.Name())), want) {
			t.Fatalf("wrong bytes, or %v", err)
		}
	})
}

func TestEndOfFile(t *testing.T) {
	want := noise(3, 3*block+100)
	eachConfig(t, func(t *testing.T, c Config) {
		c.CombineLimit = 2 * block
		f := create(t, start(t, c), want)
		b := memory(t, 16*block)
		for _, off := range []int{0, 1, block, 3 * block, len(want), 100 * block} {
			rest := want[min(off, len(want)):]
			for _, read := range []func() (int, error){
				func() (int, error) { return f.ReadAt(t.Context(), b, int64(off)) },
				func() (int, error) { return submit(t, &Op{File: f, Offset: int64(off), Buffers: [][]byte{b}}) },
			} {
				clear(b)
				if n, err := read(); err != io.EOF || !bytes.Equal(b[:n], rest) {
					t.Errorf("at %d: read %d bytes, %v; want %d, EOF", off, n, err, len(rest))
				}
			}
		}
	})
}

// Goroutines mix aligned, unaligned, cached and direct I/O on their own parts of one file.
func TestConcurrentMixedIO(t *testing.T) {
	const goroutines, part = 6, 16 * block
	eachConfig(t, func(t *testing.T, c Config) {
		c.CombineLimit, c.Workers, c.QueueSize = 4*block, 2, 2
		model := noise(4, goroutines*part)
		f := create(t, start(t, c), model)
		var wg sync.WaitGroup
		for g := range goroutines {
			m := memory(t, part)
			wg.Go(func() {
				if err := exercise(t, f, g, m, model[g*part:][:part]); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		if err := f.Sync(t.Context()); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(must(os.ReadFile(f.Name())), model) {
			t.Error("the file differs from the model")
		}
	})
}

func exercise(t *testing.T, f *File, g int, m, model []byte) error {
	source := rand.NewChaCha8([32]byte{byte(g)})
	rng := rand.New(source)
	op := &Op{File: f}
	for step := range 100 {
		unit := []int{1, Alignment, Alignment}[rng.IntN(3)]
		from := rng.IntN(len(m)/unit) * unit
		to := from + (1+rng.IntN((len(m)-from)/unit))*unit
		op.Kind, op.Cache = Kind(rng.IntN(2)), rng.IntN(3) == 0
		op.Offset, op.Buffers = int64(g*len(m)+from), [][]byte{m[from:to]}
		source.Read(m[from:to])
		if op.Kind == Write {
			copy(model[from:], m[from:to])
		}
		if n, err := submit(t, op); err != nil || n != to-from || !bytes.Equal(m[from:to], model[from:to]) {
			return fmt.Errorf("goroutine %d step %d: %v of [%d,%d) went wrong: %d, %v", g, step, op.Kind, from, to, n, err)
		}
	}
	return nil
}
