package aio

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

type nextFunc = func(Call) (int, error)

// story uses every kind of call once or more.
func story(ctx context.Context, e *Engine, path string, b []byte) error {
	f, err := e.Open(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	op := &Op{File: f, Offset: block, Buffers: [][]byte{b[:block], b[block:]}}
	transfer := func(kind Kind) error {
		op.Kind = kind
		e.Submit(ctx, op)
		_, err := op.Wait()
		return err
	}
	for _, step := range []func() error{
		func() error { return f.Extend(8 * block) },
		func() error { return transfer(Write) },
		func() error { return transfer(Fsync) },
		func() error { return transfer(Read) },
		func() error { return f.Truncate(block) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func TestInterceptSeesAndFailsEveryCall(t *testing.T) {
	want := []string{"open 0 0", "extend 65536 0", "write 8192 16384", "write 24576 8192", "fsync 8192 0", "read 8192 16384", "read 24576 8192", "truncate 8192 0"}
	eachMethod(t, func(t *testing.T, c Config) {
		c.Direct, c.CombineLimit = DirectOn, 2*block
		path := filepath.Join(t.TempDir(), "data")
		for failAt := 1; failAt <= len(want)+1; failAt++ {
			var seen []string
			c.Intercept = func(c Call, next nextFunc) (int, error) {
				seen = append(seen, fmt.Sprint(c.Kind, c.Offset, len(bytes.Join(c.Buffers, nil))))
				if len(seen) == failAt || c.Path != path {
					return 0, syscall.ENOSPC
				}
				return next(c)
			}
			err := story(t.Context(), start(t, c), path, memory(t, 3*block))
			if !slices.Equal(seen, want[:min(failAt, len(want))]) {
				t.Fatalf("failing call %d, saw %q", failAt, seen)
			}
			if failed := errors.Is(err, syscall.ENOSPC) && strings.Contains(err.Error(), path); failed != (failAt <= len(want)) {
				t.Fatalf("failing call %d gave %v", failAt, err)
			}
		}
	})
}

func TestShortTransfersAreContinued(t *testing.T) {
	want := noise(5, 10*block)
	eachConfig(t, func(t *testing.T, c Config) {
		var calls atomic.Int32
		c.Intercept = func(c Call, next nextFunc) (int, error) {
			c.Length = min(c.Length, []int{Alignment, 1000, 3096}[calls.Add(1)%3])
			return next(c)
		}
		f := create(t, start(t, c), nil)
		b := memory(t, len(want))
		copy(b, want)
		must(submit(t, &Op{Kind: Write, File: f, Buffers: [][]byte{b[:block], b[block:]}}))
		clear(b)
		must(submit(t, &Op{Kind: Read, File: f, Buffers: [][]byte{b[:3*block], b[3*block:]}}))
		if !bytes.Equal(b, want) || calls.Load() < 60 {
			t.Errorf("wrong bytes, or only %d calls", calls.Load())
		}
	})
}

func TestWriteWithoutProgressFails(t *testing.T) {
	f := create(t, start(t, Config{Intercept: func(c Call, next nextFunc) (int, error) {
		c.Length = 0
		return next(c)
	}}), nil)
	if _, err := f.WriteAt(t.Context(), []byte("x"), 0); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("got %v", err)
	}
}

func TestInterceptReorders(t *testing.T) {
	secondDone := make(chan struct{})
	e := start(t, Config{Workers: 1, Intercept: func(c Call, next nextFunc) (int, error) {
		if c.Kind == Write && c.Length == 2 {
			<-secondDone
		}
		return next(c)
	}})
	f := create(t, e, nil)
	first, second := &Op{Kind: Write, File: f, Buffers: [][]byte{[]byte("aa")}}, &Op{Kind: Write, File: f, Buffers: [][]byte{[]byte("bbb")}}
	e.Submit(t.Context(), first, second)
	must(second.Wait())
	close(secondDone)
	must(first.Wait())
	if got := string(must(os.ReadFile(f.Name()))); got != "aab" {
		t.Errorf("the file holds %q", got)
	}
}

func TestErrors(t *testing.T) {
	eachConfig(t, func(t *testing.T, c Config) {
		e := start(t, c)
		f := create(t, e, noise(6, block))
		b := [][]byte{memory(t, block)}
		readOnly, dir, closed := must(e.Open(f.Name(), os.O_RDONLY, 0)), must(e.Open(t.TempDir(), os.O_RDONLY, 0)), must(e.Open(f.Name(), os.O_RDONLY, 0))
		defer readOnly.Close()
		defer dir.Close()
		closed.Close()
		for _, c := range []struct {
			op   *Op
			want error
		}{
			{&Op{Kind: Write, File: readOnly, Buffers: b}, syscall.EBADF},
			{&Op{File: dir, Buffers: b}, syscall.EISDIR},
			{&Op{Kind: Fsync, File: dir}, nil},
			{&Op{File: closed, Buffers: b}, ErrClosed},
			{&Op{File: f, Offset: -1, Buffers: b}, fs.ErrInvalid},
			{&Op{File: f}, nil},
		} {
			_, err := submit(t, c.op)
			if !errors.Is(err, c.want) || err != nil && !strings.Contains(err.Error(), c.op.File.Name()) {
				t.Errorf("%v gave %v, want %v and the file's name", c.op.Kind, err, c.want)
			}
		}
		if _, err := e.Do(t.Context(), &Op{Buffers: b}); err == nil {
			t.Error("an Op without a file succeeded")
		}
		e.Close()
		if _, err := f.ReadAt(t.Context(), b[0], 0); !errors.Is(err, ErrClosed) {
			t.Errorf("a closed engine gave %v", err)
		}
	})
}

func TestCancellationEndsThrottling(t *testing.T) {
	eachMethod(t, func(t *testing.T, c Config) {
		c.MaxBandwidth = 1 // a block takes hours
		f := create(t, start(t, c), nil)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		defer cancel()
		op := &Op{Kind: Write, File: f, Buffers: [][]byte{memory(t, block)}}
		for range 2 { // while asleep, then before starting
			f.engine.Submit(ctx, op)
			if _, err := op.Wait(); err != context.DeadlineExceeded || must(f.Size()) != 0 {
				t.Errorf("got %v and a file of %d bytes", err, must(f.Size()))
			}
		}
	})
}

func TestCloseWaitsForOperations(t *testing.T) {
	eachMethod(t, func(t *testing.T, c Config) {
		c.QueueSize = 4
		e := start(t, c)
		f, b := create(t, e, nil), memory(t, block)
		ops := make([]*Op, 1500) // more than the queue or the ring holds
		for i := range ops {
			ops[i] = &Op{Kind: Write, File: f, Offset: int64(i) * block, Buffers: [][]byte{b}}
		}
		e.Submit(t.Context(), ops...)
		if err := errors.Join(e.Close(), f.Close()); err != nil {
			t.Fatal(err)
		}
		for i, op := range ops {
			if !op.Done() || must(op.Wait()) != block {
				t.Fatalf("write %d was not complete", i)
			}
		}
	})
}

func TestIssuerAndWaiterHelpBusyWorkers(t *testing.T) {
	e := start(t, Config{Method: Worker, Workers: 1, QueueSize: 1, FinishInWorker: true})
	f := create(t, e, noise(7, block))
	busy, release := make(chan struct{}), make(chan struct{})
	read := func(finish func(*Op) error) *Op {
		op := &Op{File: f, Buffers: [][]byte{memory(t, block)}, Finish: finish}
		e.Submit(t.Context(), op)
		return op
	}
	first := read(func(*Op) error { close(busy); <-release; return nil })
	<-busy
	// The one worker is stuck, so only the waiter can do this.
	must(submit(t, &Op{Kind: Write, File: f, Offset: block, Buffers: [][]byte{memory(t, block)}}))
	nothing := func(*Op) error { return nil }
	queued, overflowed := read(nothing), read(nothing)
	if queued.Done() || !overflowed.Done() || e.Stats().Overflows != 1 {
		t.Errorf("done: queued %v, overflowed %v; %+v", queued.Done(), overflowed.Done(), e.Stats())
	}
	close(release)
	for _, op := range []*Op{first, queued, overflowed} {
		must(op.Wait())
	}
}

func TestFinish(t *testing.T) {
	rejected := errors.New("rejected")
	eachMethod(t, func(t *testing.T, c Config) {
		for _, c.FinishInWorker = range []bool{false, true} {
			e := start(t, c)
			f := create(t, e, noise(8, 100))
			var runs, moved int
			op := &Op{File: f, Buffers: [][]byte{memory(t, block)}, Finish: func(op *Op) error {
				runs, moved = runs+1, op.Transferred()
				return rejected
			}}
			e.Submit(t.Context(), op)
			if c.Method != Sync {
				e.Close() // which waits for the I/O
			}
			if early := runs == 1; early != (c.FinishInWorker && c.Method != Sync) {
				t.Errorf("FinishInWorker %v: %d runs before Wait", c.FinishInWorker, runs)
			}
			op.Wait()
			if _, err := op.Wait(); err != rejected || runs != 1 || moved != 100 {
				t.Errorf("got %v after %d runs that saw %d bytes", err, runs, moved)
			}
		}
	})
}

func TestExtendNeverShrinks(t *testing.T) {
	f := create(t, start(t, Config{}), []byte("abc"))
	var wg sync.WaitGroup
	for _, size := range []int64{5 * block, 1, block} {
		wg.Go(func() { must(0, f.Extend(size)) })
	}
	wg.Wait()
	if want := append([]byte("abc"), make([]byte, 5*block-3)...); !bytes.Equal(must(os.ReadFile(f.Name())), want) {
		t.Errorf("wrong content, of %d bytes", must(f.Size()))
	}
}

func TestQueueKeepsOrderAndAllocatesNothing(t *testing.T) {
	const blocks = 64
	content := noise(9, blocks*block)
	eachConfig(t, func(t *testing.T, c Config) {
		e := start(t, c)
		f, m, q := create(t, e, content), memory(t, 8*block), NewQueue[int](e, 8)
		pass := func() {
			for next, want := 0, 0; want < blocks; want++ {
				for ; next < blocks && !q.Full(); next++ {
					entry := q.Next()
					entry.File, entry.Offset, entry.Value = f, int64(next)*block, next
					entry.Buffers = append(entry.Buffers[:0], m[entry.Index*block:][:block])
					q.Submit(t.Context())
				}
				if entry, _, err := q.Wait(); err != nil || entry.Value != want || !bytes.Equal(entry.Buffers[0], content[want*block:][:block]) {
					t.Fatalf("block %d came as %d, %v", want, entry.Value, err)
				}
			}
		}
		// The runtime makes a few of its own when it starts a thread.
		if allocs := testing.AllocsPerRun(10, pass); allocs >= blocks/8 && !raceEnabled {
			t.Errorf("%v allocations for %d reads", allocs, blocks)
		}
	})
}

func TestFailedSyncStaysFailed(t *testing.T) {
	eachMethod(t, func(t *testing.T, c Config) {
		var fault error
		c.Intercept = func(c Call, next nextFunc) (int, error) {
			if c.Kind == Fsync && fault != nil {
				return 0, fault
			}
			return next(c)
		}
		e := start(t, c)
		f, other := create(t, e, nil), create(t, e, nil)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if err := f.Sync(cancelled); err != context.Canceled || f.Sync(t.Context()) != nil {
			t.Errorf("a cancelled sync gave %v, or counted as a failure", err)
		}
		for _, fault = range []error{syscall.EIO, nil, syscall.ENOSPC, nil} {
			if _, err := submit(t, &Op{Kind: Fsync, File: f}); !errors.Is(err, syscall.EIO) {
				t.Errorf("with the fault %v: %v", fault, err)
			}
		}
		must(0, other.Sync(t.Context()))
	})
}
