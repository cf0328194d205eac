package recoverybench

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgahead/pgahead/aio"
	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/command/bench/disk"
	"github.com/pgahead/pgahead/internal/command/bench/report"
	"github.com/pgahead/pgahead/page"
)

// speed is the most that a device can do in a second.
type speed struct {
	read, write float64 // bytes
	iops        float64 // +Inf if there is no cap
}

// The probe keeps so many large direct requests in flight.
const (
	probeRequest = 1 << 20
	probeDepth   = 8
	probeLargest = 1 << 30
	probePasses  = 3
)

// deviceSpeed returns the volume's caps, or else the best of a few passes over
// a scratch file of about the given size.
func deviceSpeed(ctx context.Context, lab *bench.Lab, size int64) (s speed, err error) {
	if v := lab.Volume; v != nil {
		return speed{float64(v.Limits.BytesPerSecond), float64(v.Limits.BytesPerSecond), float64(v.Limits.IOPS)}, nil
	}
	lab.Stepf("measuring the device")
	size = min(size/probeRequest+1, probeLargest/probeRequest) * probeRequest
	engine, err := aio.New(aio.Config{Direct: aio.DirectOn, CombineLimit: probeRequest})
	if err != nil {
		return s, err
	}
	defer engine.Close()
	arena, err := aio.NewArena(probeRequest * probeDepth)
	if err != nil {
		return s, err
	}
	defer arena.Close()
	_, _ = rand.NewChaCha8([32]byte{}).Read(arena.Bytes()) // zeros might be compressed away
	file, err := engine.Open(filepath.Join(lab.Dir, "probe"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	if err := file.Extend(size); err != nil {
		return s, err
	}
	s.iops = math.Inf(1)
	for range probePasses {
		for _, kind := range []aio.Kind{aio.Write, aio.Read} {
			rate, err := probe(ctx, engine, file, kind, arena.Bytes(), size)
			if err != nil {
				return s, err
			} else if kind == aio.Write {
				s.write = max(s.write, rate)
			} else {
				s.read = max(s.read, rate)
			}
		}
	}
	return s, nil
}

// probe reads or writes a whole file and returns the bytes a second.
func probe(ctx context.Context, engine *aio.Engine, file *aio.File, kind aio.Kind, memory []byte, size int64) (float64, error) {
	var next atomic.Int64
	var group errgroup.Group
	start := time.Now()
	for buffer := range slices.Chunk(memory, probeRequest) {
		group.Go(func() (err error) {
			op := aio.Op{Kind: kind, File: file, Buffers: [][]byte{buffer}}
			for err == nil {
				if op.Offset = next.Add(probeRequest) - probeRequest; op.Offset >= size {
					break
				}
				_, err = engine.Do(ctx, &op)
			}
			return err
		})
	}
	err := errors.Join(group.Wait(), file.Sync(ctx))
	return float64(size) / time.Since(start).Seconds(), err
}

// limit returns the seconds that the device needs to read the WAL and then
// write each page that it touches once.
func (h heat) limit() float64 {
	seconds := float64(h.pristine.Pages) * page.Size / h.speed.write
	if h.cache == disk.Cold {
		seconds += float64(h.pristine.WALBytes) / h.speed.read
	}
	return seconds
}

// oneBudget returns the seconds that a trial's traffic needs on a volume whose reads and
// writes share their caps, as gp3's do. The capped volume gives each its own.
func (h heat) oneBudget(t trial) float64 {
	if h.lab.Volume == nil {
		return unknown
	}
	return max((t.bytesRead+t.bytesWritten)/h.speed.write, (t.reads+t.writes)/h.speed.iops)
}

// segmentSize is initdb's default, which the workloads keep.
const segmentSize = 16 << 20

// bound names the resource that was busy for the largest share of a contender's
// time. If none was for long, it was waiting for one request after another.
func (h heat) bound(e entry) string {
	mean := func(field func(trial) float64) float64 { return report.SummarizeBy(e.trials, field).Mean }
	cores, fetching := 1.0, h.RestoreDelay.Seconds()*float64(h.pristine.WALBytes)/segmentSize
	cpu := "one core"
	if e.kind.recovers() {
		cpu, cores, fetching = "all cores", float64(runtime.GOMAXPROCS(0)), 0
	}
	name, busiest := "latency", 0.6*mean(func(t trial) float64 { return t.ready })
	for candidate, seconds := range map[string]float64{
		cpu:               mean(func(t trial) float64 { return t.cpu / cores }),
		"bandwidth":       mean(func(t trial) float64 { return t.bytesRead/h.speed.read + t.bytesWritten/h.speed.write }),
		"IOPS":            mean(func(t trial) float64 { return (t.reads + t.writes) / h.speed.iops }),
		"restore_command": fetching,
	} {
		if seconds > busiest && (candidate != "restore_command" || h.archive != "") {
			name, busiest = candidate, seconds
		}
	}
	return name
}
