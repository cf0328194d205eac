// Package blocksize measures read throughput by the size of a read, its order,
// where the data is, and queue depth.
package blocksize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"time"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
)

// Options choose what is measured. Each zero value stands for the full experiment.
type Options struct {
	bench.Options
	FileBytes  int64
	Duration   time.Duration // of one trial
	Sizes      []int64       // read one at a time
	Caches     []disk.Cache
	Orders     []disk.Order
	Depths     []int   // for direct reads
	DepthSizes []int64 // read at each depth
	HugePages  bool
	Fio        bool // have fio repeat each direct load
}

func (o *Options) fillIn() {
	o.FileBytes, o.Duration = cmp.Or(o.FileBytes, 1<<30), cmp.Or(o.Duration, 200*time.Millisecond)
	if o.Sizes == nil {
		for size := int64(4 << 10); size <= disk.LargestRead; size *= 2 {
			o.Sizes = append(o.Sizes, size)
		}
	}
	if o.Caches == nil {
		o.Caches = []disk.Cache{disk.Cached, disk.Cold, disk.Direct}
	}
	if o.Orders == nil {
		o.Orders = []disk.Order{disk.Forward, disk.Backward, disk.Random}
	}
	if o.Depths == nil {
		o.Depths = []int{1, 2, 4, 8, 16, 32, 64}
	}
	if o.DepthSizes == nil {
		o.DepthSizes = []int64{8 << 10, 128 << 10}
	}
}

func (o *Options) check() error {
	for _, size := range slices.Concat(o.Sizes, o.DepthSizes) {
		if size <= 0 || size%aio.Alignment != 0 || size > disk.LargestRead {
			return bench.Refusef("cannot measure reads of %d bytes: use multiples of 4kB up to 8MB", size)
		}
	}
	if _, err := exec.LookPath("fio"); o.Fio && err != nil {
		return bench.Refusef("--fio needs the program fio on the PATH")
	}
	switch largest := slices.Max(o.DepthSizes); {
	case largest > aio.LargestCombineLimit || largest*int64(slices.Max(o.Depths)) > disk.MostInFlight:
		return bench.Refusef("by queue depth, a read can be at most 1MB and all in flight at most 256MB")
	case o.FileBytes < disk.LargestRead:
		return bench.Refusef("the file must be at least 8MB")
	case o.Duration < time.Millisecond:
		return bench.Refusef("a trial must last at least 1ms")
	case slices.Contains(o.Caches, disk.Cached):
		return bench.CheckCacheable(o.FileBytes, "--size")
	}
	return nil
}

// Run does the experiment.
func Run(ctx context.Context, o Options) (_ *report.Report, err error) {
	o.fillIn()
	if err := o.check(); err != nil {
		return nil, err
	}
	lab, err := bench.Open(ctx, o.Options, bench.Needs{Bytes: o.FileBytes})
	if err != nil {
		return nil, err
	}
	defer func() { err = lab.Finish(ctx, err) }()
	r := lab.Report("Read throughput by block size")
	// A file takes the kernel's read-ahead when it is opened, so each setting gets a new one.
	err = lab.EachReadAhead(func(kB int) error { return (&experiment{Options: o, lab: lab, report: r, readAheadKB: kB}).run(ctx) })
	if err != nil {
		return nil, err
	}
	return r, nil
}

type experiment struct {
	Options
	lab         *bench.Lab
	report      *report.Report
	readAheadKB int
	file        *disk.File
}

func (x *experiment) run(ctx context.Context) (err error) {
	if x.file, err = disk.Create(x.lab.Dir, x.HugePages); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, x.file.Close()) }()
	x.lab.Stepf("writing %s", report.Bytes.Text(x.FileBytes))
	if err := x.lab.Volume.Uncapped(func() error { return x.file.Fill(ctx, x.FileBytes, 0) }); err != nil {
		return err
	}
	for _, cache := range x.Caches {
		if cache == disk.Direct && !x.file.HasDirect() {
			x.report.Notef("The file system refuses direct I/O, so that was not measured.")
			continue
		}
		if err := x.bySize(ctx, cache); err != nil {
			return err
		}
		if cache == disk.Direct {
			if err := x.byDepth(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (x *experiment) bySize(ctx context.Context, cache disk.Cache) error {
	var loads []disk.Load
	for _, order := range x.Orders {
		for _, size := range x.Sizes {
			loads = append(loads, disk.Load{Cache: cache, Order: order, Size: int(size), Depth: 1})
		}
	}
	if cache == disk.Cached {
		if err := x.lab.Volume.Uncapped(func() error { return x.file.Warm(ctx) }); err != nil {
			return err
		}
	}
	title := fmt.Sprintf("One read at a time, %s", cache)
	return x.measure(ctx, title, "results", loads, report.Chart{X: "read_bytes", Y: "bytes_per_second", Series: "order", Lines: true})
}

func (x *experiment) byDepth(ctx context.Context) error {
	if why := x.file.RingFailure(); why != nil {
		x.report.Notef("Queue depth was made by workers, which reach fewer IOPS: %v.", why)
	}
	for _, size := range x.DepthSizes {
		var loads []disk.Load
		for _, order := range x.Orders {
			for _, depth := range x.Depths {
				loads = append(loads, disk.Load{Cache: disk.Direct, Order: order, Size: int(size), Depth: depth, Driver: disk.Async})
			}
		}
		title := fmt.Sprintf("Direct reads of %s by queue depth", report.Bytes.Text(size))
		if err := x.measure(ctx, title, "by_depth", loads, report.Chart{X: "depth", Y: "bytes_per_second", Series: "order", Lines: true}); err != nil {
			return err
		}
	}
	return nil
}

// measure adds a table with a row for each load.
func (x *experiment) measure(ctx context.Context, title, key string, loads []disk.Load, chart report.Chart) error {
	if x.lab.Volume != nil {
		title += fmt.Sprintf(", read_ahead_kb %d", x.readAheadKB)
	}
	samples := make([]struct{ bytes, reads, cpu, fio []float64 }, len(loads))
	withFio := x.Fio && loads[0].Cache == disk.Direct
	err := x.lab.Rounds(ctx, []string{title}, func(_ int, counted bool) error {
		duration := x.Duration
		if !counted {
			duration /= 4
		}
		for _, i := range rand.Perm(len(loads)) { // so that drift favours none
			var result disk.Result
			var fio float64
			var err error
			if counted && withFio {
				result, fio, err = x.file.MeasureWithFio(ctx, loads[i], duration/8, duration)
			} else {
				result, err = x.file.Measure(ctx, loads[i], duration/8, duration)
			}
			if err != nil {
				return err
			}
			if s := &samples[i]; counted {
				s.bytes, s.reads = append(s.bytes, result.BytesPerSecond), append(s.reads, result.ReadsPerSecond)
				s.cpu, s.fio = append(s.cpu, result.CPU), append(s.fio, fio)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	t := x.report.AddTable(title,
		report.Column{Key: "cache"}, report.Column{Key: "read_ahead_kb"},
		report.Column{Key: "order", Title: "Order"},
		report.Column{Key: "read_bytes", Title: "Read size", Format: report.Bytes},
		report.Column{Key: "depth", Title: "Depth"},
		report.Column{Key: "bytes_per_second", Title: "Throughput", Format: report.Rate},
		report.Column{Key: "reads_per_second", Title: "Reads/s", Brief: true},
		report.Column{Key: "cpu_share", Title: "CPU", Format: report.Percent, Brief: true})
	t.Key, t.Charts = key, []report.Chart{chart}
	if withFio {
		t.Columns = append(t.Columns, report.Column{Key: "fio_bytes_per_second", Title: "fio", Format: report.Rate},
			report.Column{Key: "ratio_to_fio", Title: "Ratio", Format: report.Factor})
	}
	for i, l := range loads {
		s := samples[i]
		ours, fio := report.Summarize(s.bytes), report.Summarize(s.fio)
		row := []any{string(l.Cache), x.readAheadKB, string(l.Order), l.Size, l.Depth, ours, report.Summarize(s.reads), report.Summarize(s.cpu)}
		if withFio {
			row = append(row, fio, report.Ratio(ours, fio))
		}
		t.Add(row...)
	}
	return nil
}
