package aio

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// stalled submits a read of a pipe, which stays in the ring until release is called.
func stalled(t *testing.T, e *Engine) (op *Op, release func()) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(0, unix.Mkfifo(path, 0o600))
	f, w := must(e.Open(path, os.O_RDWR, 0)), must(os.OpenFile(path, os.O_WRONLY, 0))
	t.Cleanup(func() { w.Close(); f.Close() })
	op = &Op{File: f, Buffers: [][]byte{make([]byte, 1)}}
	if e.Submit(t.Context(), op); !op.inRing.Load() {
		t.Fatalf("the read is not in the ring: %v", op.err)
	}
	return op, func() { must(w.WriteString("x")) }
}

// until waits for the ring to have that many sleepers, and a leader or none.
func (r *ring) until(leading bool, sleepers int) {
	for reached := false; !reached; time.Sleep(time.Millisecond) {
		r.waiting.Lock()
		reached = r.leading == leading && r.sleepers == sleepers
		r.waiting.Unlock()
	}
}

// inBackground starts f, and returns a function that waits for it.
func inBackground(f func()) (wait func()) {
	var group sync.WaitGroup
	group.Go(f)
	return group.Wait
}

// Each case would hang if nobody collected the completion.
func TestNobodySleepsOnAMutedRing(t *testing.T) {
	await := func(op *Op) func() { return inBackground(func() { must(op.Wait()) }) }
	for name, test := range map[string]func(*testing.T, *Engine){
		"a waiter outlasts the leader": func(t *testing.T, e *Engine) {
			first, releaseFirst := stalled(t, e)
			second, releaseSecond := stalled(t, e)
			leader := await(first)
			e.ring.until(true, 0)
			other := await(second)
			e.ring.until(true, 1)
			releaseFirst()
			leader()
			releaseSecond()
			other()
		},
		"the leader outlasts a waiter": func(t *testing.T, e *Engine) {
			first, releaseFirst := stalled(t, e)
			second, releaseSecond := stalled(t, e)
			leader := await(first)
			e.ring.until(true, 0)
			other := await(second)
			releaseSecond()
			other()
			releaseFirst()
			leader()
		},
		"closing a file after its read has ended unheard": func(t *testing.T, e *Engine) {
			op, release := stalled(t, e)
			release()
			must(0, op.File.Close())
		},
		"closing the engine": func(t *testing.T, e *Engine) {
			_, release := stalled(t, e)
			closing := inBackground(func() { must(0, e.Close()) })
			e.ring.until(false, 1)
			release()
			closing()
		},
		"a buffered write behind a direct one": func(t *testing.T, e *Engine) {
			f := create(t, e, nil)
			direct := &Op{Kind: Write, File: f, Buffers: [][]byte{memory(t, block)}}
			e.Submit(t.Context(), direct)
			must(f.WriteAt(t.Context(), []byte("x"), block))
			must(direct.Wait())
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := start(t, Config{Method: IOUring, Direct: DirectOn})
			op, release := stalled(t, e)
			leader := await(op)
			e.ring.until(true, 0)
			release()
			if leader(); !e.ring.muted {
				t.Fatal("a lone waiter has not muted the ring")
			}
			test(t, e)
		})
	}
}

// Few goroutines often find themselves alone, and many seldom.
func TestWaitersComeAndGo(t *testing.T) {
	const blocks = 64
	e, want := start(t, Config{Method: IOUring, Direct: DirectOn}), noise(16, blocks*block)
	f := create(t, e, want)
	for _, goroutines := range []int{2, 3, 48} {
		var group sync.WaitGroup
		for range goroutines {
			op := &Op{File: f, Buffers: [][]byte{memory(t, block)}}
			group.Go(func() {
				for range 3000 / goroutines {
					op.Offset = rand.Int64N(blocks) * block
					if e.Submit(t.Context(), op); rand.IntN(4) == 0 {
						op.Done()
					}
					if _, err := op.Wait(); err != nil || !bytes.Equal(op.Buffers[0], want[op.Offset:][:block]) {
						t.Errorf("wrong bytes at %d, or %v", op.Offset, err)
						return
					}
				}
			})
		}
		group.Wait()
	}
}
