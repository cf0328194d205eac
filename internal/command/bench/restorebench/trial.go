package restorebench

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgahead/pgahead/internal/command/bench"
	"github.com/pgahead/pgahead/internal/testkit/pgserver"
)

// figures are those of one trial. Times are in seconds, and what is not known or does
// not apply is NaN.
type figures struct {
	ready        float64
	server       float64 // from its start
	bytesWritten float64 // to the device
	space        float64 // the most that its directory was seen to take

	// Of pgahead alone.
	ownCPU, ownMemory float64
}

// A trial is one timed run of a contender.
type trial struct {
	*heat
	figures
	dir     string            // for all that it writes, on the storage under test
	cluster *pgserver.Cluster // in dir; absent at first
	printed []byte            // the rows, if the case is a table
}

func (h *heat) newTrial() (t *trial, err error) {
	unknown := math.NaN()
	t = &trial{heat: h, figures: figures{unknown, unknown, unknown, unknown, unknown, unknown}}
	if t.dir, err = pgserver.MkdirTemp(h.lab.Dir, "trial-"); err != nil {
		return nil, err
	}
	t.cluster, err = h.lab.Installs[0].Cluster(filepath.Join(t.dir, "data"))
	return t, err
}

// remove syncs too, so that the next trial does not pay for it.
func (t *trial) remove() error {
	return errors.Join(t.cluster.Close(), os.RemoveAll(t.dir), bench.Sync(t.lab.Dir))
}

func (t *trial) time(ctx context.Context, run func(context.Context, *trial) error) error {
	if err := errors.Join(bench.Cold(t.stored), bench.Sync(t.dir)); err != nil {
		return err
	}
	device := bench.DeviceOf(t.dir)
	before, counted := device.Traffic()
	peak := func() float64 { return t.space }
	if t.goal == DroppedTable {
		peak = watchSpace(t.dir)
	}
	start := time.Now()
	err := run(ctx, t)
	t.ready = time.Since(start).Seconds()
	if t.space = peak(); err != nil {
		return err
	}
	// What a contender has left in the page cache counts as written.
	err = t.lab.Volume.Uncapped(func() error { return bench.Sync(t.dir) })
	if after, _ := device.Traffic(); counted {
		t.bytesWritten = float64(after.Sub(before).BytesWritten)
	}
	return err
}

// pgahead runs one of its commands on the repository.
func (t *trial) pgahead(ctx context.Context, command string, args ...string) (err error) {
	location, env := t.repository.folder(), []string{"TMPDIR=" + t.dir}
	if t.s3 != nil { // by HTTPS, as the peer
		location = t.s3.URL(s3Prefix)
		env = slices.Concat(env, t.s3.Env(), []string{"AWS_ENDPOINT_URL=" + t.s3.TLSEndpoint, "AWS_ENDPOINT_URL_S3=" + t.s3.TLSEndpoint})
	}
	child := t.lab.Child(ctx, command, slices.Concat([]string{"--repo", location}, args, t.flags())...)
	child.Env = append(child.Env, env...)
	if t.ownMemory, err = child.Measure(nil); err != nil {
		return err
	}
	t.ownCPU, t.printed = (child.ProcessState.UserTime() + child.ProcessState.SystemTime()).Seconds(), child.Output.Bytes()
	return nil
}

// startServer returns when the server accepts writes: without hot standby, it is ready
// only once it has promoted.
func (t *trial) startServer(ctx context.Context) error {
	start := time.Now()
	err := t.cluster.Start(ctx, slices.Concat(pgserver.Undisturbed(), bench.Tuned(true), t.Settings)...)
	t.server = time.Since(start).Seconds()
	return err
}
