package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgahead/pgahead/internal/sys/uring"
)

// driveRing reads directly as fio and PostgreSQL do with io_uring: one thread
// replaces each read that completes, and waits for the next in the kernel.
func (f *File) driveRing(ctx context.Context, t *trial) (err error) {
	runtime.LockOSThread() // the kernel completes a read in the thread that started it
	defer runtime.UnlockOSThread()
	ring, err := uring.New(1, max(t.Depth, 2))
	if err != nil {
		return err
	}
	ring.Mute(true)
	defer func() { err = errors.Join(err, ring.Close()) }()
	fd, vectors, inFlight := int(f.direct.Fd()), make([]unix.Iovec, t.Depth), 0
	defer runtime.KeepAlive(vectors)
	start := func(slot uint64) {
		offset, ok := t.next()
		if !ok || err != nil || ctx.Err() != nil {
			return
		}
		ring.Stage(uring.Request{Op: uring.Readv, FD: fd, Vectors: vectors[slot:][:1], Offset: offset, Tag: slot})
		if inFlight++; len(ring.Submit()) > 0 {
			inFlight, err = inFlight-1, errors.New("io_uring refused a read")
		}
	}
	for slot := range vectors {
		vectors[slot].Base = &t.memory[slot*t.Size]
		vectors[slot].SetLen(t.Size)
		start(uint64(slot))
	}
	for inFlight > 0 {
		c, ok := ring.Next()
		if !ok {
			err = cmp.Or(err, ring.Await())
			continue
		}
		inFlight--
		if n, failure := c.Result(); failure != nil {
			err = fmt.Errorf("reading the scratch file: %w", failure)
		} else if n < t.Size {
			err = fmt.Errorf("reading the scratch file: %w", io.ErrUnexpectedEOF)
		}
		t.done()
		start(c.Tag)
	}
	return err
}

// BenchmarkAioAgainstRing gives aio's rate of small direct reads as a share of
// that of a ring that one thread drives.
func BenchmarkAioAgainstRing(b *testing.B) {
	f := filled(b, 1<<30)
	for name, depth := range map[string]int{"depth=4": 4, "depth=32": 32} {
		b.Run(name, func(b *testing.B) {
			var reads [2]int64
			for b.Loop() {
				for i, drive := range []func(context.Context, *trial) error{f.driveEngine, f.driveRing} {
					l := Load{Direct, Random, 8192, depth, Async}
					t := f.newTrial(l, f.memory.place(l), 0, 200*time.Millisecond)
					if err := drive(b.Context(), t); err != nil {
						b.Fatal(err)
					}
					reads[i] += t.counted.Load()
				}
			}
			b.ReportMetric(float64(reads[0])/float64(reads[1]), "aio/ring")
		})
	}
}
