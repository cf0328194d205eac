package aio

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Method is a way of carrying out I/O.
type Method int

// The methods.
const (
	Auto    Method = iota // IOUring if it starts, else Worker
	Sync                  // the caller does the I/O; reads are announced with fadvise
	Worker                // a pool of goroutines behind a bounded queue
	IOUring               // Linux's io_uring
)

var methodNames = []string{"auto", "sync", "worker", "io_uring"}

// String returns auto, sync, worker or io_uring.
func (m Method) String() string { return nameOf(methodNames, m) }

// MarshalText returns the name that String does.
func (m Method) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText accepts a method's name in any letter case.
func (m *Method) UnmarshalText(text []byte) error {
	return parseName(methodNames, "I/O method", text, m)
}

// Direct says when I/O bypasses the page cache.
type Direct int

// The uses of direct I/O. Under all of them, unaligned I/O and I/O on a file
// system that refuses direct I/O go through the page cache.
const (
	// DirectAuto copies cached data from the page cache and does other I/O
	// directly, unless Op.Cache is set. The Sync method reads through the page
	// cache, which is its only way to look ahead.
	DirectAuto Direct = iota
	DirectOn          // bypass the page cache
	DirectOff         // go through the page cache
)

var directNames = []string{"auto", "on", "off"}

// String returns auto, on or off.
func (d Direct) String() string { return nameOf(directNames, d) }

// MarshalText returns the name that String does.
func (d Direct) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText accepts auto, on or off in any letter case.
func (d *Direct) UnmarshalText(text []byte) error {
	return parseName(directNames, "direct I/O mode", text, d)
}

func nameOf[T ~int](names []string, v T) string {
	if v < 0 || int(v) >= len(names) {
		return fmt.Sprintf("invalid(%d)", int(v))
	}
	return names[v]
}

func parseName[T ~int](names []string, what string, text []byte, v *T) error {
	i := slices.Index(names, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("unknown %s %q: use one of %s", what, text, strings.Join(names, ", "))
	}
	*v = T(i)
	return nil
}

// Alignment is what direct I/O needs of offsets, lengths and addresses.
const Alignment = 4096

// Synchronous, as Config.Concurrency, completes each operation within Submit,
// under any method. The Sync method alone still lets the kernel read ahead.
const Synchronous = -1

// The limits of a Config.
const (
	SmallestCombineLimit = 8 << 10 // also the unit that a limit is rounded down to
	LargestCombineLimit  = 1 << 20 // also the default of Config.MaxCombineLimit
	MaxConcurrency       = 1000
	MaxWorkers           = 1024
	MaxQueueSize         = 1 << 16
)

const (
	defaultCombineLimit = 256 << 10
	defaultConcurrency  = 64
	defaultWorkers      = 32
	defaultQueueSize    = 256
)

// Config describes an Engine. The zero value is a good choice. The defaults may
// change between releases; [Engine.Config] returns those in force.
type Config struct {
	Method Method
	Direct Direct

	// CombineLimit is the largest single read or write, in bytes.
	// MaxCombineLimit silently caps it. Zero means the default.
	CombineLimit, MaxCombineLimit int

	// Concurrency is how many operations one stream should keep in flight: zero
	// for the default, or Synchronous. It is not a limit on the engine as a whole.
	Concurrency int

	// Workers bounds the pool, which grows on demand. QueueSize bounds the
	// operations waiting for it; beyond that the issuer does the I/O itself.
	// Zero means the default.
	Workers, QueueSize int

	// MaxIOPS and MaxBandwidth (bytes a second) cap reads and writes together by
	// delaying Submit. Reads served from the page cache are free. Zero is no cap.
	MaxIOPS      int
	MaxBandwidth int64

	// FinishInWorker runs Op.Finish on a worker instead of in Wait, and hands
	// over even cached reads to that end. The Sync method ignores it.
	FinishInWorker bool

	// TimeWorkers fills in Stats.WorkerCPU, by timing a sample of the operations.
	TimeWorkers bool

	// Intercept, if set, stands between the engine and the file system.
	Intercept Interceptor
}

// validate reports the first setting that is out of range.
func (c Config) validate() error {
	for _, limit := range []int{c.CombineLimit, c.MaxCombineLimit} {
		if limit != 0 && (limit < SmallestCombineLimit || limit > LargestCombineLimit) {
			return fmt.Errorf("a combine limit of %d bytes is out of range: use 8kB to 1MB", limit)
		}
	}
	switch {
	case c.Method < Auto || c.Method > IOUring:
		return fmt.Errorf("unknown I/O method %d", int(c.Method))
	case c.Direct < DirectAuto || c.Direct > DirectOff:
		return fmt.Errorf("unknown direct I/O mode %d", int(c.Direct))
	case c.Concurrency < Synchronous || c.Concurrency > MaxConcurrency:
		return fmt.Errorf("an I/O concurrency of %d is out of range: use 0 to %d", c.Concurrency, MaxConcurrency)
	case c.Workers < 0 || c.Workers > MaxWorkers:
		return fmt.Errorf("%d I/O workers is out of range: use 1 to %d", c.Workers, MaxWorkers)
	case c.QueueSize < 0 || c.QueueSize > MaxQueueSize:
		return fmt.Errorf("a worker queue size of %d is out of range: use 1 to %d", c.QueueSize, MaxQueueSize)
	case c.MaxIOPS < 0 || c.MaxBandwidth < 0:
		return errors.New("a cap on IOPS or bandwidth cannot be negative")
	}
	return nil
}

func (c Config) withDefaults() Config {
	limit := min(cmp.Or(c.CombineLimit, defaultCombineLimit), cmp.Or(c.MaxCombineLimit, LargestCombineLimit))
	c.CombineLimit = limit - limit%SmallestCombineLimit
	c.Concurrency = cmp.Or(c.Concurrency, defaultConcurrency)
	c.Workers = cmp.Or(c.Workers, defaultWorkers)
	c.QueueSize = cmp.Or(c.QueueSize, defaultQueueSize)
	return c
}
