package recoverybench

import (
	"context"
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// A trial is one timed recovery. Times are in seconds, and what is not known or
// does not apply is NaN.
type trial struct {
	ready, redo, cpu float64
	readCalls        float64
	primaryCPU       float64 // of a standby's primary

	// Of the device, until the server was ready.
	reads, writes, bytesRead, bytesWritten float64

	// Of pgahead recover alone.
	ownSeconds, ownMemory, ownBytesWritten float64
}

var unknown = math.NaN()

// time takes the cluster through recovery and stops it. ready starts its server with
// some settings, and waits for it.
func (h heat) time(ctx context.Context, c contender, cluster *pgserver.Cluster, ready func(context.Context, ...string) error) (t trial, err error) {
	t.ownSeconds, t.ownMemory, t.ownBytesWritten = unknown, unknown, unknown
	device := bench.DeviceOf(cluster.Dir)
	before, counted := device.Traffic()
	cpu, start := bench.ChildrenCPU(), time.Now()

	if c.kind.recovers() {
		if err := h.recover(ctx, c, cluster, &t); err != nil {
			return t, err
		}
		t.ownSeconds = time.Since(start).Seconds()
	}
	calls := bench.ChildrenReadCalls()
	stopPrefetch := func() error { return nil }
	if c.kind == Prefetch {
		if stopPrefetch, err = h.prefetch(ctx, c, cluster); err != nil {
			return t, err
		}
	}
	// Without hot standby, a server is ready only once it has promoted.
	err = ready(ctx, slices.Concat(pgserver.Undisturbed(), c.settings)...)
	t.ready = time.Since(start).Seconds()
	after, _ := device.Traffic()
	if err := errors.Join(err, stopPrefetch()); err != nil {
		return t, err
	}
	if err := cluster.Stop(ctx); err != nil {
		return t, err
	}

	// A process's use of resources comes to its parent when it has ended.
	t.cpu = (bench.ChildrenCPU() - cpu).Seconds()
	t.readCalls += bench.ChildrenReadCalls() - calls
	t.redo += loggedRedoSeconds(cluster.Log())
	t.reads, t.writes, t.bytesRead, t.bytesWritten = unknown, unknown, unknown, unknown
	if d := after.Sub(before); counted {
		t.reads, t.writes, t.bytesRead, t.bytesWritten = float64(d.Reads), float64(d.Writes), float64(d.BytesRead), float64(d.BytesWritten)
	}
	return t, nil
}

var redoDone = regexp.MustCompile(`redo done at .* elapsed: ([0-9.]+) s`)

// loggedRedoSeconds is 0 if the server found nothing to redo.
func loggedRedoSeconds(log string) (seconds float64) {
	if m := redoDone.FindStringSubmatch(log); m != nil {
		seconds, _ = strconv.ParseFloat(m[1], 64)
	}
	return seconds
}

func (h heat) child(ctx context.Context, command string, cluster *pgserver.Cluster, flags []string) *bench.Child {
	return h.lab.Child(ctx, command, append([]string{"-D", cluster.Dir, "--json"}, flags...)...)
}

func (h heat) recover(ctx context.Context, c contender, cluster *pgserver.Cluster, t *trial) (err error) {
	flags := c.flags
	if c.kind == InPlace {
		flags = append([]string{"--archive", h.archive}, flags...)
	}
	var result struct {
		Seconds float64
		IO      struct {
			Reads        float64
			BytesWritten float64 `json:"bytes_written"`
		}
	}
	if t.ownMemory, err = h.child(ctx, "recover", cluster, flags).Measure(&result); err != nil {
		return err
	}
	// The kernel does not count reads through io_uring as calls.
	t.redo, t.readCalls, t.ownBytesWritten = result.Seconds, result.IO.Reads, result.IO.BytesWritten
	return nil
}

func (h heat) prefetch(ctx context.Context, c contender, cluster *pgserver.Cluster) (stop func() error, err error) {
	process := h.child(ctx, "prefetch", cluster, c.flags)
	return func() error {
		_ = process.Terminate() // it may have seen the server open, and left
		return process.Wait()
	}, process.Start()
}
