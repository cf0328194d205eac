package disk

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench"
)

// Cache is where a load finds its data.
type Cache string

// The places.
const (
	Cached Cache = "cached" // in the page cache, after File.Warm
	Cold   Cache = "cold"   // on the device, read through the page cache, each byte at most once
	Direct Cache = "direct" // on the device, read directly
)

// Order is the order of a load's offsets.
type Order string

// The orders.
const (
	Forward  Order = "forward"
	Backward Order = "backward"
	Random   Order = "random" // a shuffle: no offset comes twice in a pass
)

// Driver is how a load keeps its reads in flight.
type Driver int

// The drivers.
const (
	Threads Driver = iota // each blocked in a plain pread, like PostgreSQL's workers
	Async                 // io_uring, or aio's workers where it cannot start
	Advice                // fadvise ahead and pread later, like PostgreSQL's sync method
)

// A Load is a way of reading.
type Load struct {
	Cache  Cache
	Order  Order
	Size   int // of a read: a multiple of 4 kB, and at most 1 MB unless the driver is Threads
	Depth  int // reads in flight
	Driver Driver
}

func (l Load) check() error {
	if l.Size <= 0 || l.Size%aio.Alignment != 0 || l.Size > LargestRead || l.Depth < 1 || l.Size*l.Depth > MostInFlight {
		return fmt.Errorf("cannot keep %d reads of %d bytes in flight", l.Depth, l.Size)
	}
	return nil
}

// A Result is what a load achieved.
type Result struct {
	ReadsPerSecond, BytesPerSecond float64
	CPU                            float64 // processor seconds a second
}

// Measure applies a load for lead and then window, and counts the reads that
// complete in the window. If a Cold load runs out of file first, or nothing
// completes in the window, all reads count.
func (f *File) Measure(ctx context.Context, l Load, lead, window time.Duration) (Result, error) {
	if err := l.check(); err != nil {
		return Result{}, err
	}
	return f.measureAt(ctx, l, f.memory.place(l), lead, window)
}

// measureAt is Measure into a given place of the pool.
func (f *File) measureAt(ctx context.Context, l Load, place int, lead, window time.Duration) (Result, error) {
	if l.Cache == Direct && !f.HasDirect() {
		l.Cache = Cold
	}
	if l.Cache != Cached {
		if err := f.evict(); err != nil {
			return Result{}, err
		}
	}
	drive := f.driveEngine
	if l.Driver == Threads {
		drive = f.driveThreads
		if l.Depth > 1 { // each holds a processor while it reads
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + l.Depth))
		}
	}
	cpu := bench.OwnCPU()
	t := f.newTrial(l, place, lead, window)
	if err := drive(ctx, t); err != nil {
		return Result{}, err
	}
	elapsed := time.Since(t.start)
	rate := float64(t.counted.Load()) / window.Seconds()
	if elapsed < t.until || rate == 0 {
		rate = float64(t.completed.Load()) / elapsed.Seconds()
	}
	return Result{rate, rate * float64(l.Size), (bench.OwnCPU() - cpu).Seconds() / elapsed.Seconds()}, ctx.Err()
}

// A trial hands out a load's offsets and counts its reads.
type trial struct {
	Load
	memory       []byte
	slots, first int64 // places for a read, and where a pass starts
	start        time.Time
	from, until  time.Duration

	issued, completed, counted atomic.Int64
	over                       atomic.Bool
}

func (f *File) newTrial(l Load, place int, lead, window time.Duration) *trial {
	slots := f.size / int64(l.Size)
	return &trial{Load: l, memory: f.memory.bytes[place:], slots: slots, first: rand.Int64N(slots), start: time.Now(), from: lead, until: lead + window}
}

func (t *trial) next() (offset int64, ok bool) {
	n := t.issued.Add(1) - 1
	if t.over.Load() || t.Cache == Cold && n >= t.slots {
		return 0, false
	}
	slot := (t.first + n) % t.slots
	switch t.Order {
	case Backward:
		slot = t.slots - 1 - slot
	case Random:
		slot = shuffle(slot, t.slots)
	}
	return slot * int64(t.Size), true
}

func (t *trial) done() {
	t.completed.Add(1)
	if now := time.Since(t.start); now >= t.until {
		t.over.Store(true)
	} else if now >= t.from {
		t.counted.Add(1)
	}
}

// shuffle maps the numbers below n to themselves, one to one and without pattern.
// Each step permutes the numbers of n's bit length, and is repeated until one is in range.
func shuffle(i, n int64) int64 {
	width := bits.Len64(uint64(n))
	x, mask := uint64(i), uint64(1)<<width-1
	for {
		for range 3 {
			x = (x*0x9E3779B97F4A7C15 + 0x632BE59BD9B4E019) & mask
			x ^= x >> ((width + 1) / 2)
		}
		if x < uint64(n) {
			return int64(x)
		}
	}
}

func (f *File) driveThreads(ctx context.Context, t *trial) error {
	file := f.buffered
	if t.Cache == Direct {
		file = f.direct
	}
	group, ctx := errgroup.WithContext(ctx)
	for i := range t.Depth {
		group.Go(func() error {
			buffer := t.memory[i*t.Size:][:t.Size]
			for offset, ok := t.next(); ok && ctx.Err() == nil; offset, ok = t.next() {
				if err := plainRead(file, buffer, offset); err != nil {
					return fmt.Errorf("reading the scratch file: %w", err)
				}
				t.done()
			}
			return nil
		})
	}
	return group.Wait()
}

// driveEngine replaces each read that completes, at once, so that the device has
// work while the others are seen to. It waits for the oldest only when none has.
func (f *File) driveEngine(ctx context.Context, t *trial) (err error) {
	key := engineKey{aio.Auto, aio.DirectOff}
	if t.Driver == Advice {
		key.method = aio.Sync
	} else if t.Cache == Direct {
		key.direct = aio.DirectOn
	}
	e := f.engines[key]
	var busy []*aio.Op // oldest first
	start := func(op *aio.Op) {
		var ok bool
		if op.Offset, ok = t.next(); ok && err == nil {
			e.Submit(ctx, op)
			busy = append(busy, op)
		}
	}
	for i := range t.Depth {
		start(&aio.Op{File: e.file, Buffers: [][]byte{t.memory[i*t.Size:][:t.Size]}})
	}
	for len(busy) > 0 {
		i := max(slices.IndexFunc(busy, (*aio.Op).Done), 0)
		op := busy[i]
		busy = slices.Delete(busy, i, i+1)
		_, failure := op.Wait()
		err = cmp.Or(err, failure)
		t.done()
		start(op)
	}
	return err
}
